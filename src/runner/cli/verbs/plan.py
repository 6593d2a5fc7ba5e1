from argparse import ArgumentParser, Namespace

from runner.cli.format import print_table
from runner.config.build import Builder
from runner.graph.diagram import mermaid
from runner.graph.order import Graph
from runner.launch.command import Command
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
    parser.add_argument("--requests", action="store_true", help="also print each task's first request, with its size")


def main(project: ProjectDir, options: Namespace) -> int:
    command = Command.of(Builder(project, dry=not options.requests), options.overrides, multirun=options.multirun)
    specs = [job.spec for job in (command.study.probes if command.study else command.jobs)]
    pipelines: dict[str, list[RunSpec]] = {}
    for spec in (spec for spec in specs if not spec.repeat):
        pipelines.setdefault(spec.name, []).append(spec)
    for arms in pipelines.values():
        if options.mermaid:
            print(mermaid(Graph.of(arms[0].pipeline)))
        else:
            _print_tasks(arms)
    if command.study and not options.mermaid:
        _print_search_space(command.study)
    elif len(specs) > 1 and not options.mermaid:
        shown = f", of which the first {MAX_JOBS_SHOWN}" if len(specs) > MAX_JOBS_SHOWN else ""
        print(f"\n{len(specs)} runs{shown}:")
        rows = [[str(number), *spec.arm.values(), str(spec.repeat + 1)] for number, spec in enumerate(specs)]
        print_table(["job", *specs[0].arm, "repeat"], rows[:MAX_JOBS_SHOWN])
    if options.requests:
        from runner.cli.requests import print_requests  # it loads the engine

        print_requests(project, [spec for arms in pipelines.values() for spec in arms])
    return 0


def _print_search_space(study: Study) -> None:
    settings = study.probes[0].spec.settings
    trials = f"{study.size:,} trials" if study.size else "Trials"
    repeats = f" of {settings.repeats} runs each" if settings.repeats > 1 else ""
    print(f"\n{trials}{repeats}, tuned for {' and '.join(settings.objective)}:")
    print_table(["key", "search space"], list(study.space.items()))


def _print_tasks(arms: list[RunSpec]) -> None:
    """Print a pipeline's tasks as a table. Where a sweep's arms differ, a cell shows each value."""
    first = arms[0]
    title = ": ".join(filter(None, [first.name, first.pipeline.description.strip()]))
    print(title + (" (scripted)" if first.scripted else ""))
    versions: dict[str, list[list[str]]] = {}
    for row in (row for spec in arms for row in _rows(spec)):
        versions.setdefault(row[0], []).append(row)
    merged = [[" | ".join(dict.fromkeys(cells)) for cells in zip(*rows, strict=True)] for rows in versions.values()]
    print_table(COLUMNS, merged)


def _rows(spec: RunSpec) -> list[list[str]]:
    """Return a row for each task in order, each team followed by its members, and then for each judge."""
    rows = []
    for name, needs in Graph.of(spec.pipeline).needs.items():
        task = spec.pipeline.tasks[name]
        notes = [key for key in ("for_each", "when", "session", "checks", "scores") if getattr(task, key, None)]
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
