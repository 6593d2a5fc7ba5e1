"""`for_each`: one unit per item."""

import asyncio
from dataclasses import dataclass
from typing import Any

from runner.engine.settle import settle
from runner.engine.unit import Unit
from runner.errors import TaskError
from runner.graph.items import keyed
from runner.graph.templates import evaluate, render, render_data
from runner.limits import ITEMS
from runner.spec.pipeline import ItemFile
from runner.store.records import Result, Status
from runner.store.snapshots import ITSELF
from runner.tables import read_rows


@dataclass(frozen=True)
class Ending:
    """How a task ended."""

    status: Status
    results: list[Result] | None = None
    error: str | None = None


async def fan_out(whole: Unit) -> Ending:
    units = [Unit(whole.run, whole.name, key, item) for key, item in keyed(_items(whole)).items()]
    allowed = whole.task.failures_allowed(len(units))
    whole.run.folder.announce({"type": "items", "task": whole.name, "count": len(units)})
    results: dict[str, Result] = {}
    failed: list[Result] = []
    waiting = iter(units)

    async def work_through() -> None:
        for unit in waiting:
            # Once the task cannot succeed, no more is spent on it. What an earlier sitting finished stays.
            if (len(failed) <= allowed or unit.label in unit.run.kept) and (result := await settle(unit)):
                results[unit.label] = result
                failed.extend([result] if result.status == "failed" else [])

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(len(units), whole.run.spec.settings.concurrency)):
            workers.create_task(work_through())
    ordered = [results[unit.label] for unit in units if unit.label in results]
    if len(failed) > allowed:
        counts = f"{len(failed)} of {len(units)} items failed, and max_failures allows {allowed}"
        return Ending("failed", ordered, f"{counts}. First, {failed[0].key}: {failed[0].error}")
    if len(ordered) < len(units) or any(result.status == "interrupted" for result in ordered):
        return Ending("interrupted" if ordered else "pending", ordered)
    return Ending("succeeded", ordered)


def _items(whole: Unit) -> list[Any]:
    source = whole.task.for_each
    if isinstance(source, ItemFile):
        path = render(source.file, whole.variables)
        return read_rows(whole.run.services.blobs.path(whole.run.spec.data[path].files[ITSELF]), path)
    items = evaluate(source, whole.variables) if isinstance(source, str) else render_data(source, whole.variables)
    if not isinstance(items, list):
        raise TaskError(f"for_each must give a list, not {str(items)[:80]!r}.")
    if len(items) > ITEMS:
        raise TaskError(f"for_each gives {len(items):,} items, and the limit is {ITEMS:,}.")
    return items
