"""What differs in the config of several arms."""

from collections.abc import Iterator, Sequence
from typing import Any

from runner.graph.templates import as_text
from runner.spec.base import digest
from runner.spec.run import RunSpec

HASH_SHOWN = 10


def contrast(specs: Sequence[RunSpec]) -> dict[str, list[str | None]]:
    """Each key that differs, with its value in each spec."""
    configs = [flat_config(spec) for spec in specs]
    rows: dict[tuple[str, tuple[str | None, ...]], list[str]] = {}
    for seat, key in dict.fromkeys(place for config in configs for place in config):
        values = tuple(config.get((seat, key)) for config in configs)
        if len(set(values)) > 1:
            rows.setdefault((key, values), []).append(seat)
    # Most tasks share an agent, so one row speaks for all of them.
    return {key + (f" ({', '.join(seats)})" if any(seats) else ""): list(row) for (key, row), seats in rows.items()}


def flat_config(spec: RunSpec) -> dict[tuple[str, str], str]:
    """All that decides what a run does, by seat and key. Files and code stand as hashes."""
    shared = {
        "pipeline": spec.name,
        "inputs": spec.inputs,
        "tasks": {name: task.plain() for name, task in spec.pipeline.tasks.items()},
        "teams": {task: team.plain() for task, team in spec.teams.items()},
        "knowledge": {name: base.plain() for name, base in spec.knowledge.items()},
        "budget": spec.settings.budget.plain(exclude={"sweep"}),
        "sandbox": {task: sandbox.plain() for task, sandbox in spec.sandboxes.items()},
        "files": {source.path: digest(source.files)[:HASH_SHOWN] for source in spec.sources},
        "code": {target: found[:HASH_SHOWN] for target, found in spec.code.items()},
    }
    flat = {("", key): value for key, value in _leaves(shared, "")}
    for seat in spec.seats:
        agent = spec.agent(seat)
        own = agent.plain(exclude={"names", "skills"})
        own["skills"] = {name: digest(skill.files)[:HASH_SHOWN] for name, skill in agent.skills.items()}
        flat |= {(seat, key): value for key, value in (*agent.names.items(), *_leaves(own, ""))}
    return flat


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, f"{key}.{name}" if key else name)
    else:
        yield key, as_text(value)
