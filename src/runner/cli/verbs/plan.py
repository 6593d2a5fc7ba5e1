from argparse import ArgumentParser, Namespace

from runner.cli.format import format_cost, print_json, print_table
from runner.comparison.stopping_design import deciding_measures, stopped_fan_out
from runner.config.build import Builder
from runner.errors import UserError, error_context
from runner.graph.diagram import mermaid
from runner.graph.order import in_order
from runner.launch.command import Command
from runner.launch.estimate import Estimate, estimate
from runner.launch.study import Study
from runner.project_dir import ProjectDir
from runner.spec.agent import Agent
from runner.spec.run import RunSpec, judge_id

MAX_JOBS_SHOWN = 200
MAX_SKILLS_SHOWN = 4
COLUMNS = ["task", "kind", "needs", "model", "persona", "tools", "skills", "sandbox"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="plan a sweep")
    parser.add_argument("--mermaid", action="store_true", help="print only the graph, as Mermaid")
    parser.add_argument("--json", action="store_true", help="print the runs, their items and the estimate as JSON")
    parser.add_argument("--requests", action="store_true", help="also print each task's first request, with its size")


def main(project: ProjectDir, options: Namespace) -> int:
    if options.json and (options.mermaid or options.requests):
        raise UserError("--json goes with neither --mermaid nor --requests.")
    builder = Builder(project, dry=not options.requests)
    command = Command.of(builder, options.overrides, multirun=options.multirun)
    specs = [job.spec for job in (command.study.probes if command.study else command.jobs)]
    pipelines: dict[str, list[RunSpec]] = {}
    for spec in (spec for spec in specs if not spec.repeat):
        pipelines.setdefault(spec.name, []).append(spec)
    if options.mermaid:
        print("\n".join(mermaid(arms[0].pipeline) for arms in pipelines.values()))
    else:
        _print_plan(builder, command, specs, pipelines, as_json=options.json)
    if options.requests:
        from runner.cli.requests import print_requests  # it loads the engine

        print_requests(project, [spec for arms in pipelines.values() for spec in arms])
    return 0


def _print_plan(
    builder: Builder, command: Command, specs: list[RunSpec], pipelines: dict[str, list[RunSpec]], *, as_json: bool
) -> None:
    # Repeats share their agents, and so their counts.
    counts = {key: _item_counts(builder, spec) for key, spec in {id(spec.agents): spec for spec in specs}.items()}
    items = [counts[id(spec.agents)] for spec in specs]
    if study := command.study:
        repeats = range((study.size or 0) * specs[0].settings.repeats)
        trials = [specs[0].model_copy(update={"repeat": number}) for number in repeats]
        found = estimate(builder.project, trials, items[:1] * len(trials)) if trials else None
    else:
        found = estimate(builder.project, specs, items)
    if as_json:
        runs = [{"pipeline": s.name, "arm": s.arm, "repeat": s.repeat, "items": counts[id(s.agents)]} for s in specs]
        total = None if study else sum(sum(each.values()) for each in items)
        print_json({"runs": [] if study else runs, "items": total, "estimate": found and found.model_dump()})
        return
    for arms in pipelines.values():
        _print_tasks(arms, [counts[id(spec.agents)] for spec in arms])
    if study:
        _print_search_space(study)
    elif len(specs) > 1:
        shown = f", of which the first {MAX_JOBS_SHOWN}" if len(specs) > MAX_JOBS_SHOWN else ""
        print(f"\n{len(specs)} runs{shown}:")
        rows = [[str(number), *spec.arm.values(), str(spec.repeat + 1)] for number, spec in enumerate(specs)]
        print_table(["job", *specs[0].arm, "repeat"], rows[:MAX_JOBS_SHOWN])
    if command.sweep and (settings := specs[0].settings).stop != "never":
        measures = " and ".join(deciding_measures(specs[0].pipeline, settings))
        unit = f"the items of {task}" if (task := stopped_fan_out(specs[0].pipeline, settings)) else "repeats"
        print(f"\nstop={settings.stop}: arms end between {unit}, by {measures}. An estimate is for all the work.")
    if any(spec.agents for spec in specs):
        print(f"\n{_estimate_text(found, has_items=any(items))}")


def _item_counts(builder: Builder, spec: RunSpec) -> dict[str, int]:
    """Count the items of each fan-out that gets them from no other task."""
    counts = {}
    for name, task in spec.pipeline.tasks.items():
        with error_context(f"tasks.{name}.for_each"):
            if (items := builder.datasets.items(task, spec.inputs)) is not None:
                counts[name] = min(len(items), spec.settings.limit or len(items))
    return counts


def _estimate_text(found: Estimate | None, *, has_items: bool) -> str:
    if found is None:
        pilot = "Run them once with limit=20" if has_items else "Run them once, on large datasets with limit=20"
        return f"No estimate, since not all of these tasks have run here before. {pilot}, and plan again."
    ends = (found, found.low, found.high)
    parts = [
        "{:,} calls ({:,} to {:,})".format(*(each.calls for each in ends)),
        "{:,} tokens ({:,} to {:,})".format(*(each.tokens for each in ends)),
        "unpriced"
        if found.cost_usd is None
        else "{} ({} to {})".format(*(format_cost(each.cost_usd) for each in ends)),
    ]
    more = f" and {len(found.runs) - 1} more" if found.runs[1:] else ""
    basis = f"From {found.runs[0]}{more}, at list prices, with judges and with nothing from earlier runs' cache."
    rough = f"\nThe range is a guess for {', '.join(found.rough)}: too few runs had the same agent and prompt."
    return f"Estimate: {', '.join(parts)}.\n{basis}{rough if found.rough else ''}"


def _print_search_space(study: Study) -> None:
    settings = study.probes[0].spec.settings
    trials = f"{study.size:,} trials" if study.size else "Trials"
    repeats = f" of {settings.repeats} runs each" if settings.repeats > 1 else ""
    print(f"\n{trials}{repeats}, tuned for {' and '.join(settings.objective)}:")
    print_table(["key", "search space"], list(study.space.items()))


def _print_tasks(arms: list[RunSpec], items: list[dict[str, int]]) -> None:
    """Print a pipeline's tasks as a table. Where a sweep's arms differ, a cell shows each value."""
    first = arms[0]
    title = ": ".join(filter(None, [first.name, first.pipeline.description.strip()]))
    print(title + (" (scripted)" if first.scripted else ""))
    versions: dict[str, list[list[str]]] = {}
    for row in (row for spec in arms for row in _rows(spec)):
        versions.setdefault(row[0], []).append(row)
    merged = [[" | ".join(dict.fromkeys(cells)) for cells in zip(*rows, strict=True)] for rows in versions.values()]
    print_table(COLUMNS, merged)
    for name in dict.fromkeys(
        name for spec in arms for name, t in spec.pipeline.tasks.items() if t.for_each is not None
    ):
        sizes = " | ".join(dict.fromkeys(f"{each[name]:,}" for each in items if name in each))
        print(f"{name}: {sizes} items a run" if sizes else f"{name}: an earlier task decides its items")


def _rows(spec: RunSpec) -> list[list[str]]:
    """Return a row for each task in order, each team followed by its members, and then for each judge."""
    rows = []
    for name, task, needs in in_order(spec.pipeline):
        notes = [
            key for key in ("for_each", "when", "until", "session", "checks", "scores") if getattr(task, key, None)
        ]
        sandbox = spec.sandboxes[name].mode if task.uses.commands else "unconfined" if task.uses.function else "-"
        agent_cells = _agent_cells(spec.agent(name)) if name in spec.agent_ids else ["-", "-", "-", "-", sandbox]
        rows.append([name, "+".join([task.kind, *notes]), ",".join(needs) or "-", *agent_cells])
        for member, agent in spec.members(name).items():
            role = "leader" if member == spec.teams[name].leader else "member"
            rows.append([f"{name}.{member}", role, "-", *_agent_cells(agent)])
    judges = [agent_id for agent_id in spec.agent_ids if agent_id.startswith(judge_id(""))]
    return [*rows, *([agent_id, "judge", "-", *_agent_cells(spec.agent(agent_id))] for agent_id in judges)]


def _agent_cells(agent: Agent) -> list[str]:
    model = agent.names["model"] + (f" ({agent.model.id})" if agent.model.id != agent.names["model"] else "")
    listed = f" ({','.join(agent.plugins.tools)})" if agent.plugins.tools else ""
    tools = " ".join([agent.names["plugins"] + listed, *(f"mcp:{server}" for server in agent.mcp)])
    names = [skill.name for skill in agent.skills.values()]
    skills = f"{len(names)} skills" if len(names) > MAX_SKILLS_SHOWN else ",".join(names) or "-"
    return [model, agent.names["persona"], tools, skills, agent.sandbox.mode]
