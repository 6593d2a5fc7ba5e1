from argparse import ArgumentParser, Namespace

from runner.cli.words import print_table
from runner.config.build import Builder
from runner.config.jobs import build_jobs
from runner.graph.order import Graph
from runner.graph.picture import mermaid
from runner.project import Project
from runner.spec.agent import Agent
from runner.spec.run import RunSpec

MOST_JOBS_SHOWN = 200


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help="plan a sweep")
    parser.add_argument("--mermaid", action="store_true", help="print only the graph, as Mermaid")


def main(project: Project, options: Namespace) -> int:
    specs = [job.spec for job in build_jobs(Builder(project, dry=True), options.overrides, multirun=options.multirun)]
    pipelines: dict[str, list[RunSpec]] = {}
    for spec in (spec for spec in specs if not spec.repeat):
        pipelines.setdefault(spec.name, []).append(spec)
    for name, arms in pipelines.items():
        graph = Graph.of(arms[0].pipeline)
        if options.mermaid:
            print(mermaid(graph))
            continue
        print(
            f"{name}: {arms[0].pipeline.description.strip()}".rstrip(": ") + (" (scripted)" if arms[0].scripted else "")
        )
        rows = [
            _merged([_row(spec, task, needs) for spec in arms if task in spec.pipeline.tasks])
            for task, needs in graph.needs.items()
        ]
        print_table(["task", "kind", "needs", "model", "persona", "tools", "skills", "sandbox"], rows)
    if len(specs) > 1 and not options.mermaid:
        print(
            f"\n{len(specs)} runs"
            + (f", of which the first {MOST_JOBS_SHOWN}:" if len(specs) > MOST_JOBS_SHOWN else ":")
        )
        rows = [[str(number), *spec.arm.values(), str(spec.repeat + 1)] for number, spec in enumerate(specs)]
        print_table(["job", *specs[0].arm, "repeat"], rows[:MOST_JOBS_SHOWN])
    return 0


def _merged(rows: list[list[str]]) -> list[str]:
    """Where a sweep's arms differ, show each value."""
    return [" | ".join(dict.fromkeys(column)) for column in zip(*rows, strict=True)]


def _row(spec: RunSpec, name: str, needs: tuple[str, ...]) -> list[str]:
    task = spec.pipeline.tasks[name]
    notes = [key for key in ("for_each", "when", "session", "checks", "scores") if getattr(task, key)]
    start = [name, "+".join([task.kind, *notes]), ",".join(needs) or "-"]
    if name not in spec.seats:
        return [
            *start,
            "-",
            "-",
            "-",
            "-",
            spec.sandboxes[name].mode if task.run else "unconfined" if task.call else "-",
        ]
    agent = spec.agent(name)
    model = agent.names["model"] + (f" ({agent.model.id})" if agent.model.id != agent.names["model"] else "")
    skills = ",".join(skill.name for skill in agent.skills.values()) or "-"
    return [*start, model, agent.names["persona"], _tools(agent), skills, agent.sandbox.mode]


def _tools(agent: Agent) -> str:
    listed = f" ({','.join(agent.plugins.tools)})" if agent.plugins.tools else ""
    return " ".join([agent.names["plugins"] + listed, *(f"mcp:{server}" for server in agent.mcp)])
