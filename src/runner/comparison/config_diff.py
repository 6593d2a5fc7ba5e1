"""What differs in the config of several arms."""

import re
from collections.abc import Sequence

from runner.graph.definition import flattened, run_definition
from runner.graph.templates import as_text
from runner.spec.run import RunSpec

HASH = re.compile(r"^([0-9a-f]{10})[0-9a-f]{54}")


def config_diff(specs: Sequence[RunSpec]) -> dict[str, list[str | None]]:
    """List each key that differs, with its value in each spec."""
    configs = [flat_config(spec) for spec in specs]
    rows: dict[tuple[str, tuple[str | None, ...]], list[str]] = {}
    for task, key in dict.fromkeys(place for config in configs for place in config):
        values = tuple(config.get((task, key)) for config in configs)
        if len(set(values)) > 1:
            rows.setdefault((key, values), []).append(task)
    # Most tasks share an agent, so one row speaks for all of them.
    return {key + (f" ({', '.join(tasks)})" if any(tasks) else ""): list(row) for (key, row), tasks in rows.items()}


def flat_config(spec: RunSpec) -> dict[tuple[str, str], str]:
    """List, by task and key, all that decides what a run does, with the options and inputs that it was given."""
    given = {**spec.choices, **{f"inputs.{name}": value for name, value in spec.inputs.items()}}
    decided = {
        place: value for place, value in flattened(run_definition(spec)).items() if not place[1].startswith("inputs")
    }
    flat = {("", key): value for key, value in given.items()} | decided
    return {place: HASH.sub(r"\1", as_text(value)) for place, value in flat.items()}
