"""Keeps the `files` of checks from the agents."""

from pathlib import Path

from runner.errors import UserError
from runner.graph.templates import references, render
from runner.harness.access import SYSTEM
from runner.project_dir import ProjectDir
from runner.spec.run import INNER_FILES, RunSpec, Source, judge_id
from runner.spec.task import Dataset, FileText, Task
from runner.workers import run_blocking


def hidden_paths(project: ProjectDir, spec: RunSpec) -> dict[Path, str]:
    """Return what the checks' `files` come from, each with its path as written."""
    paths = []
    for name, task in spec.pipeline.all_tasks().items():
        paths += [path for key, each in spec.task_files.get(name, {}).items() if not _is_tasks(key) for path in each]
        if _has_tests_in_items(task) and isinstance(task.for_each, Dataset) and task.for_each.file:
            is_top = "/" not in name or not references(task.for_each.file)
            paths += [run_blocking(render(task.for_each.file, {"inputs": spec.inputs}))] if is_top else [*spec.data]
    return {project.locate(path).resolve(): path for path in paths}


def _has_tests_in_items(task: Task) -> bool:
    """Whether a check's `files` take their text from the item, which a task inside gets as an input."""
    for each in task.with_inner_tasks:
        entries = [entry for key, part in each.parts.items() if key for entry in part.files.values()]
        roots = {found[0] for entry in entries if isinstance(entry, FileText) for found in references(entry.text)}
        if ("item" if each is task else "inputs") in roots:
            return True
    return False


def without_hidden_files(project: ProjectDir, spec: RunSpec) -> RunSpec:
    """Take them out of the folders that tasks start with. What a task's `files` name outright stays."""
    if not (hidden := hidden_paths(project, spec)):
        return spec
    names = {*map(str, hidden)}

    def is_hidden(root: Path, name: str) -> bool:
        own = Path(name)
        return any(f"{root}/{each}" in names for each in (own, *own.parents[:-1]))

    def visible(source: Source) -> Source:
        root = project.locate(source.path).resolve()
        files = {name: entry for name, entry in source.files.items() if not (name and is_hidden(root, name))}
        return source.model_copy(update={"files": files})

    _check_sandboxes(project, spec, hidden)
    if spec.workspace and visible(spec.workspace) != spec.workspace:
        raise UserError(
            f"a check's `files` lie in the repository {spec.workspace.path}, whose history the agent can read. Keep "
            "them outside it, or in a folder that git ignores."
        )
    task_files = {
        name: {key: {p: visible(s) for p, s in each.items()} if _is_tasks(key) else each for key, each in own.items()}
        for name, own in spec.task_files.items()
    }
    files = {name: visible(source) for name, source in spec.files.items()}
    return spec.model_copy(update={"files": files, "task_files": task_files})


def _check_sandboxes(project: ProjectDir, spec: RunSpec, hidden: dict[Path, str]) -> None:
    agents = [spec.agent(key) for key in spec.agent_ids if not key.startswith(judge_id(""))]
    for sandbox in {agent.sandbox for agent in agents if agent.plugins.tools != ()}:
        opened = [*map(Path, SYSTEM), *(project.locate(path).resolve() for path in (*sandbox.read, *sandbox.write))]
        for path, written in hidden.items():
            for folder in (each for each in opened if path.is_relative_to(each) or each.is_relative_to(path)):
                if str(folder) not in SYSTEM or not path.is_relative_to(project.root):
                    raise UserError(
                        f"the sandbox lets the agent read {folder}, and so {written}, which is for a check alone. "
                        "Move it, or open a narrower folder."
                    )


def _is_tasks(key: str) -> bool:
    return key.startswith(("files.", INNER_FILES))
