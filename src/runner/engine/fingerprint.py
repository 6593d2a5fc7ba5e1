"""The hash of everything that decides a unit's result. Resume and the cache both go by it."""

import os
from collections.abc import Mapping
from typing import Any

from runner.engine.knowledge import outside_state
from runner.engine.unit import Unit
from runner.graph.references import task_references, templates_in
from runner.graph.templates import Reference, Variables, references, render
from runner.harness.providers import endpoint
from runner.harness.runtime import runtime_version
from runner.spec.agent import Agent
from runner.spec.base import Manifest, digest
from runner.spec.pipeline import Task
from runner.spec.run import RunSpec, judge_seat
from runner.spec.script import Script


async def fingerprint(unit: Unit) -> str:
    run = unit.run
    if unit.name not in run.task_hashes:
        read = task_references(unit.task.model_copy(update={"when": None, "for_each": None}))
        script = {key: [step.plain() for step in steps] for key, steps in _script(run.spec, unit.name).items()}
        read |= {ref for source in _sources(script) for ref in references(source) if ref[0] in ("inputs", "tasks")}
        forked = run.folder.state.results.get(unit.task.session or "")
        run.task_hashes[unit.name] = digest(
            {
                "definition": definition(run.spec, unit.name),
                "reads": {".".join(ref): _value(unit.variables, ref) for ref in read if ref[0] in ("inputs", "tasks")},
                "files": _starting_files(unit),
                "forks": forked and forked.sessions,
                "outside": await outside_state(unit),
                "script": script,
                "sample": [run.spec.repeat, run.spec.sample],
            }
        )
    own = [unit.key, unit.item, run.spec.history.get(unit.label), *await _context_files(unit)]
    return digest([run.task_hashes[unit.name], *own])


async def _context_files(unit: Unit) -> list[Manifest]:
    """Each item's own, so that an edit to one file repeats one item."""
    frozen = unit.run.spec.context_files
    paths = [await render(each.file, unit.variables) for each in unit.task.context if each.file and frozen]
    return [frozen[path].files for path in map(os.path.normpath, paths) if path in frozen]


def _starting_files(unit: Unit) -> Any:
    """A shared folder has no hash, so the work that went before stands in for one.

    In a git workspace `keepable` drops all that follows a change, which leaves only a person's answer to lapse.
    """
    run = unit.run
    files, needs = run.workspaces.fingerprint(unit.name), run.graph.needs[unit.name]
    follows_work = run.spec.in_place is not None or (run.spec.workspace and unit.task.kind == "approve")
    return [files, *(run.lineage[need] for need in needs)] if follows_work and needs else files


def definition(spec: RunSpec, name: str) -> str:
    """The part that is known before the run starts."""
    task = spec.pipeline.tasks[name]
    return digest(
        {
            "task": [name, task.deciding()],
            "agents": [agent.fingerprint for agent in agents_of(spec, name)],
            "team": spec.teams[name].plain(exclude={"description", "limits"}) if name in spec.teams else None,
            "sandbox": spec.sandboxes[name].plain() if name in spec.sandboxes else None,
            "code": [spec.code[target] for target in task.functions],
            "attached": _attached(spec, task),
            "runtime": runtime_version(),
        }
    )


def cache_key(unit: Unit, unit_fingerprint: str) -> str:
    """Another server is another model. A resume, though, keeps its results when DEEPSEEK_BASE_URL changes."""
    agents, environ = agents_of(unit.run.spec, unit.name), unit.run.services.project.environ
    return digest([unit_fingerprint, [endpoint(agent.model, environ) for agent in agents]])


def agents_of(spec: RunSpec, name: str) -> list[Agent]:
    judges = [judge_seat(check.agent) for check in spec.pipeline.tasks[name].all_checks if check.judge]
    return [*(spec.agent(seat) for seat in (name, *judges) if seat in spec.seats), *spec.members(name).values()]


def _attached(spec: RunSpec, task: Task) -> list[Any]:
    paths = [attachment.file for attachment in task.context if attachment.file]
    uses_any = any(references(path) for path in paths)
    return [source.files for path, source in spec.data.items() if uses_any or path in paths]


def _script(spec: RunSpec, name: str) -> Script:
    return {key: steps for key, steps in spec.script.items() if key.partition(".")[0] in (name, "*")}


def _sources(script: dict[str, list[dict[str, Any]]]) -> list[str]:
    return [f"{{{{ {text} }}}}" if key.endswith(".when") else text for key, text in templates_in(script, "")]


def _value(variables: Variables, reference: Reference) -> Any:
    value: Any = variables
    for key in reference:
        if not isinstance(value, Mapping) or key not in value:
            break
        value = value[key]
    return None if reference[0] == "tasks" and value is variables["tasks"] else value
