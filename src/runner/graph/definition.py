"""What decides a run's results, as plain data. Fingerprints, resume, sweeps and comparisons all read this one form."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from runner.graph.references import task_templates, templates_in
from runner.graph.templates import Variables, references
from runner.spec.agent import AgentRef
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.spec.task import Check, Task, Uses

Definition = dict[str, Any]
ORDER_KEYS = ("needs", "when", "for_each")


def run_definition(spec: RunSpec, *, settings: bool = True) -> Definition:
    """Describe a whole run. Without `settings`, leave out the limits and prices, which no task can see."""
    tasks = {name: task_definition(spec, name) for name in spec.pipeline.tasks}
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


def task_definition(spec: RunSpec, name: str, finished: Variables | None = None) -> Definition:
    """Describe one task in four parts. With the `finished` tasks, also give the values that it reads from them.

    `work` decides a unit's result, and each of `scores` one score of that result. `order` decides which units there
    are. `settings` only bound and price the work.
    """
    task, variables = spec.pipeline.tasks[name], {"inputs": spec.inputs, "tasks": finished or {}}
    written, templates = task.plain(exclude={"checks", "scores", "description"}), defaultdict(list)
    for key, template in task_templates(task):
        top, *rest = key.split(".")
        part = "order" if top in ORDER_KEYS else "work"
        templates[(top, rest[0]) if top in ("checks", "scores") else part].append(template)

    def checks(group: str, found: Mapping[str, Check]) -> Definition:
        return {
            key: check.plain(exclude={"agent"}) | _part(spec, name, check.uses, templates[group, key], variables)
            for key, check in found.items()
        }

    # An agent or a sandbox counts by what it is, not by its name.
    own = {key: value for key, value in written.items() if key not in (*task.scheduling_keys, *AgentRef.model_fields)}
    agents = spec.agents_for(name, task.all_uses)
    work = own | _part(spec, name, task.uses, templates["work"], variables) | {"checks": checks("checks", task.checks)}
    order = {key: written.get(key) for key in ORDER_KEYS} | _reads(templates["order"], variables) | _data(spec, task)
    settings = {key: written.get(key) for key in task.scheduling_keys - {*ORDER_KEYS}}
    settings["limits"] = spec.teams[name].limits.plain() if name in spec.teams else None
    settings["price"] = {each.model.id: each.model.price.plain() for each in agents.values() if each.model.price}
    return {"work": work, "scores": checks("scores", task.scores), "order": order, "settings": settings}


def _part(spec: RunSpec, name: str, uses: Uses, templates: list[str], variables: Variables) -> Definition:
    """Describe what the work or one check uses and reads."""
    agents = spec.agents_for(name, [uses])
    script = {
        key: [step.plain() for step in steps]
        for key, steps in spec.script.items()
        if agents and key.partition(".")[0] in (name, "*") and (uses.team or key.endswith(".judge") == bool(uses.judge))
    }
    scripted = [f"{{{{ {text} }}}}" if key.endswith(".when") else text for key, text in templates_in(script, "")]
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
    found = {("", key): value for key, value in _leaves({key: definition[key] for key in ("knowledge", "budget")}, "")}
    found["", "workspace"] = sorted(definition["workspace"])
    for path, files in definition["files"].items():
        found |= {("", f"file {path}/{name}".rstrip("/")): entry for name, entry in files.items()}
    for name, task in definition["tasks"].items():
        merged = {**task["work"], "scores": task["scores"], **task["order"], **task["settings"], "data": None}
        found |= {(name, key): value for key, value in _leaves(merged, "")}
    return found


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, f"{key}.{name}" if key else name)
    elif value is not None:
        yield key, value
