"""What runs are called in MLflow."""

import html
import re
from collections.abc import Sequence

from runner.store.records import RunRecord

# About as much of a name as the UI's narrowest lists and legends show.
VISIBLE_CHARS = 14
# What must be visible of a value, for the values that a study has yet to draw to differ there.
MIN_VALUE_CHARS = 4
MAX_NAME_CHARS = 250


def arm_name(record: RunRecord, *, keys_first: bool) -> str:
    """Name a run `persona=critic #2`, or `critic #2 (persona)`. A run outside a sweep keeps its own name."""
    if not record.arm:
        return record.name[:MAX_NAME_CHARS]
    if not keys_first:
        return f"{record.name} ({', '.join(record.arm)})"[:MAX_NAME_CHARS]
    return (_key_value_pairs(record) + record.name.removeprefix(_values(record)))[:MAX_NAME_CHARS]


def keys_fit_first(runs: Sequence[RunRecord]) -> bool:
    """Whether a sweep's arms can still be told apart when their names start with the key and are cut short."""
    arms = {tuple(run.arm.items()): run for run in runs if run.arm}.values()
    visible = {_key_value_pairs(run)[:VISIBLE_CHARS] for run in arms}
    return len(visible) == len(arms) and all("=" in name[: VISIBLE_CHARS - MIN_VALUE_CHARS] for name in visible)


def _values(record: RunRecord) -> str:
    """Return a run's own name without its repeat. It holds the arm's values, with long ones shortened."""
    return record.name.removesuffix(f" #{record.repeat + 1}")


def _key_value_pairs(record: RunRecord) -> str:
    values = [_values(record)] if len(record.arm) == 1 else [" ".join(each.split()) for each in record.arm.values()]
    return " ".join(f"{key}={value}" for key, value in zip(record.arm, values, strict=True))


def sweep_name(record: RunRecord, description: str) -> str:
    """Add the verdict that heads a sweep's description to its name, which is all that every view shows at once."""
    heading = re.search(r"(?m)^### (.+)", description)
    return (f"{record.name}: {html.unescape(heading[1])}" if heading else record.name)[:MAX_NAME_CHARS]
