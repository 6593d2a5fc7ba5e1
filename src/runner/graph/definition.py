"""What decides a run's results, as plain data. Fingerprints, resume, sweeps and comparisons all read this one form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runner.graph.references import task_templates, templates_in
from runner.graph.templates import Variables, is_template, references
from runner.spec.agent import AgentRef
from runner.spec.base import Manifest, digest
from runner.spec.run import RunSpec
from runner.spec.task import Check, Task, Uses

Definition = dict[str, Any]
ORDER_KEYS = ("needs", "when", "for_each", "until")
# In the definition of a scorer: the hash of each path that its `files` stand for.
OWN_FILES = "its file"
SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".R")


def run_definition(spec: RunSpec, *, settings: bool = True) -> Definition:
    """Describe a whole run. Without `settings`, leave out the limits and prices, which no task can see."""
    tasks = task_definitions(spec)
    return {
        "tasks": {name: each if settings else {**each, "settings": {}} for name, each in tasks.items()},
        **workspace_definition(spec),
        "files": {source.path: source.files for source in spec.sources},
        "knowledge": {name: base.plain() for name, base in spec.knowledge.items()},
        "budget": spec.settings.budget.plain(exclude={"sweep"}) if settings else {},
    }


def workspace_definition(spec: RunSpec) -> Definition:
    """Describe the files that every task starts with."""
    sources = {**spec.files, **({"": spec.workspace} if spec.workspace else {})}
    return {"workspace": {name: spec.in_place or digest(source.files) for name, source in sources.items()}}


def task_definitions(spec: RunSpec, names: Iterable[str] | None = None) -> dict[str, Definition]:
    """Describe these tasks, or all, and the tasks inside them, by their paths."""
    return {path: task_definition(own, name) for path, own, name in spec.walk(names)}


def task_definition(spec: RunSpec, name: str, finished: Variables | None = None) -> Definition:
    """Describe one task in four parts. With the `finished` tasks, also give the values that it reads from them.

    `work` decides a unit's result, and each of `scores` one score of that result. `order` decides which units there
    are. `settings` only bound and price the work.
    """
    task, variables = spec.pipeline.tasks[name], {"inputs": spec.inputs, "tasks": finished or {}}
    written, templates = task.plain(exclude={"checks", "scores", "description", "pipeline"}), defaultdict(list)
    if task.inner:
        written["pipeline"] = task.inner.plain(exclude={"description", "tasks"})
    for key, template in task_templates(task):
        top, *rest = key.split(".")
        part = "order" if top in ORDER_KEYS else "work"
        templates[(top, rest[0]) if top in ("checks", "scores") else part].append(template)

    def checks(group: str, found: Mapping[str, Check]) -> Definition:
        return {
            key: check.plain(exclude={"agent"})
            | _part(spec, name, check.uses, templates[group, key], variables)
            | ({"files": files} if group == "scores" and (files := score_files(spec, name, check)) else {})
            for key, check in found.items()
        }

    # An agent or a sandbox counts by what it is, not by its name.
    own = {key: value for key, value in written.items() if key not in (*task.scheduling_keys, *AgentRef.model_fields)}
    agents = spec.agents_for(name, task.all_uses)
    work = own | _part(spec, name, task.uses, templates["work"], variables) | {"checks": checks("checks", task.checks)}
    order = {key: written.get(key) for key in ORDER_KEYS if key != "until" or task.until}
    order |= _reads(templates["order"], variables) | _data(spec, task)
    if frozen := spec.frozen_files(name, of_scores=False):
        order["frozen"] = digest({key: [source.files for source in each.values()] for key, each in frozen.items()})
    if spec.settings.limit and task.for_each is not None:
        order |= {"limit": spec.settings.limit, "seed": spec.settings.seed}
    settings = {key: written.get(key) for key in task.scheduling_keys - {*ORDER_KEYS}}
    settings["limits"] = spec.teams[name].limits.plain() if name in spec.teams else None
    settings["price"] = {each.model.id: each.model.price.plain() for each in agents.values() if each.model.price}
    return {"work": work, "scores": checks("scores", task.scores), "order": order, "settings": settings}


def _part(spec: RunSpec, name: str, uses: Uses, templates: list[str], variables: Variables) -> Definition:
    """Describe what the work or one check uses and reads."""
    agents, (script, scripted) = spec.agents_for(name, [uses]), script_for(spec, name, uses)
    found: Definition = {"script": script, **_reads([*templates, *scripted], variables)}
    if uses.team:
        found["team"] = spec.teams[name].plain(exclude={"description", "limits"})
        found["members"] = {member: agent.definition for member, agent in spec.members(name).items()}
    elif agents:
        found["agent"] = agents.popitem()[1].definition
    if uses.commands:
        found["sandbox"] = spec.sandbox(name).plain()
    if uses.function:
        found["code"] = spec.code[uses.function]
    return found


def script_for(spec: RunSpec, name: str, uses: Uses) -> tuple[Definition, list[str]]:
    """Return what `model=demo` says in this part of a task, and the templates in that."""
    script = {
        key: [step.plain() for step in steps]
        for key, steps in (spec.script.items() if spec.agents_for(name, [uses]) else ())
        if key.partition(".")[0] in (name, "*") and (uses.team or key.endswith(".judge") == bool(uses.judge))
    }
    return script, [f"{{{{ {text} }}}}" if key.endswith(".when") else text for key, text in templates_in(script, "")]


def score_files(spec: RunSpec, name: str, check: Check) -> Manifest:
    """Select the starting files that belong to a score: those that it names, but for the task's outputs and data."""
    if not (named := check.named_paths):
        return {}
    task = spec.pipeline.tasks[name]
    inputs = [mount for mount, path in spec.pipeline.files.items() if is_template(str(path))]
    words = " ".join(template for key, template in task_templates(task) if not key.startswith("scores."))
    return {
        path: entry
        for path, entry in spec.starting_files.items()
        if _lies_in(path, named)
        and path not in task.outputs
        and (path.endswith(SCRIPT_SUFFIXES) or not (_lies_in(path, inputs) or path in words))
    }


def _lies_in(path: str, places: list[str]) -> bool:
    return any(f"{path}/".startswith(f"{place}/") or place == "." for place in places)


def scorer_definitions(run: RunSpec) -> dict[str, list[Definition]]:
    """Describe each score as two runs must share it to be compared. What the work also depends on may differ."""
    found, inputs_read = defaultdict(list), dict[str, set[str]]()
    for task, spec, name in (each for each in run.walk() if each[1].pipeline.tasks[each[2]].scores):
        caller = task.removesuffix(name)
        shared = inputs_read[caller] = inputs_read[caller] if caller in inputs_read else work_inputs(spec)
        for score, parts in task_definition(spec, name)["scores"].items():
            own = {key: value for key, value in parts.items() if key != "sandbox" and _input_of(key) not in shared}
            if spec.scripted and "agent" in own:  # a scripted judge has the run's model
                own["agent"] = {**own["agent"], "model": None}
            entries = [
                each for key, each in spec.task_files.get(name, {}).items() if key.startswith(f"scores.{score}.")
            ]
            hashes = {path: digest(source.files) for each in entries for path, source in each.items()}
            found[score].append(own | ({OWN_FILES: hashes} if hashes else {}))
    return found


def work_inputs(spec: RunSpec) -> set[str]:
    """Name the inputs that anything but a score reads."""
    shared = spec.pipeline.workspace
    templates = [entry if isinstance(entry, str) else entry.text for entry in spec.pipeline.files.values()]
    templates += [shared.git or shared.path or ""] if shared else []
    templates += [template for _, template in templates_in(spec.pipeline.returns, "")]
    for task in spec.pipeline.tasks.values():
        templates += [template for key, template in task_templates(task) if not key.startswith("scores.")]
    paths = [reference[1:] for each in templates for reference in references(each) if reference[0] == "inputs"]
    return {path[0] for path in paths} if all(paths) else {*spec.inputs}


def _input_of(key: str) -> str | None:
    return key.split(".")[1] if key.startswith("inputs.") else None


def _reads(templates: list[str], variables: Variables) -> Definition:
    """Look up the inputs and the results of other tasks that these templates read."""
    found = {}
    for reference in (each for template in templates for each in references(template)):
        if reference[0] == "inputs" or (reference[0] == "tasks" and reference[1] in variables["tasks"]):
            value: Any = variables
            for key in reference:
                if not isinstance(value, Mapping) or key not in value:
                    break
                value = value[key]
            found[".".join(reference)] = value
    return found


def _data(spec: RunSpec, task: Task) -> Definition:
    """Hash the project's files that the task's items or attachments may come from."""
    paths = [each.file for each in task.uses.attachments if each.file]
    may_be_any = task.for_each is not None or any(map(references, paths))
    sources = (spec.data | spec.context_files) if paths else spec.data
    return {"data": digest({path: source.files for path, source in sources.items() if may_be_any or path in paths})}


def flatten_definition(definition: Definition) -> dict[tuple[str, str], Any]:
    """List a run's definition by task and dotted key. The task is '' for what belongs to the whole run."""
    found = {("", key): value for key, value in leaves({key: definition[key] for key in ("knowledge", "budget")}, "")}
    found["", "workspace"] = sorted(definition["workspace"])
    for path, files in definition["files"].items():
        found |= {("", f"file {path}/{name}".rstrip("/")): entry for name, entry in files.items()}
    for name, task in definition["tasks"].items():
        merged = {**task["work"], "scores": task["scores"], **task["order"], **task["settings"]}
        merged |= {"data": None, "frozen": None}
        found |= {(name, key): value for key, value in leaves(merged, "")}
    return found


def leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from leaves(each, f"{key}.{name}" if key else name)
    elif value is not None:
        yield key, value
