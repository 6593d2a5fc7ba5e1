"""`for_each`: one unit per item."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from runner.engine.composite import run_unit
from runner.engine.early_stop import EarlyStop
from runner.engine.run_unit import RunAttempt, export_outputs
from runner.engine.skipped_items import ItemSkipper
from runner.engine.unit import Unit
from runner.errors import Failure, TaskError
from runner.graph.items import item_sources, key_items, sample, shuffled, work_fields
from runner.graph.templates import check_depth, evaluate, render, render_data
from runner.limits import ITEMS
from runner.spec.task import Dataset
from runner.store.records import Result, Status
from runner.store.snapshots import SINGLE_FILE
from runner.tables import read_rows

# Then the provider is down, and the other items are left for a resume.
MAX_OUTAGES_IN_A_ROW = 20


@dataclass(frozen=True)
class TaskOutcome:
    """How a task ended."""

    status: Status
    results: list[Result] | None = None
    error: str | None = None
    failure: Failure | None = None
    not_started: int = 0
    default_scores: dict[str, float | None] | None = None
    planned: int = 0

    @classmethod
    def of(cls, results: list[Result], not_started: int = 0) -> TaskOutcome:
        """Sum up a task that the agent has not failed. Work that is missing or unscored is left for a resume."""
        verdicts = [verdict for result in results for verdict in result.scores.values()]
        causes = [(result.failure, result.error) for result in results if result.is_inconclusive]
        undone = not_started + sum(result.status not in ("succeeded", "skipped") for result in results)
        if causes:
            counts = f"{undone} of {len(results) + not_started} items are not done. First: " if results[0].key else ""
            return cls("failed", results, f"{counts}{causes[0][1]}", causes[0][0], not_started)
        for verdict in (verdict for verdict in verdicts if verdict.failure == "account"):
            error = f"the work is kept, but its judge was refused: {verdict.reason}"
            return cls("failed", results, error, "account", not_started)
        is_cut_short = not_started or any(result.status == "interrupted" for result in results)
        if is_cut_short or any(verdict.failure == "stopped" for verdict in verdicts):
            return cls("interrupted" if results else "pending", results, not_started=not_started)
        return cls("waiting" if any(result.status == "waiting" for result in results) else "succeeded", results)


async def fan_out(whole: Unit, run_attempt: RunAttempt) -> TaskOutcome:
    run, items = whole.run, await keyed_items(whole)
    # A replay has the replies only for the items that the recorded run got to.
    keys, planned = run.external.items_done(whole.id) or (items, 0)
    units = [Unit(run, whole.name, key, item) for key, item in items.items() if key in keys]
    if not run.caller:
        run.folder.append("items", task=whole.name, count=len(units))
    earlier = run.folder.state.results
    hit_before = {unit.id for unit in units if unit.id in earlier and earlier[unit.id].failure == "outage"}
    work = _Items(whole, ItemSkipper(whole, items), whole.task.failures_allowed(len(items)), run_attempt)
    if (stop := run.batch.early_stop) and stop.task == whole.id:
        counted = await work.in_step(
            stop, [Unit(run, whole.name, key, items[key]) for key in shuffled(items, run.spec.settings.seed)]
        )
        units, planned = [unit for unit in units if unit.id in counted], len(items)
    else:
        await work.in_order(units, lambda _, unit: work.do(unit))
    return replace(_outcome(units, work.results, work.allowed, hit_before), planned=planned)


@dataclass
class _Items:
    whole: Unit
    skipper: ItemSkipper
    allowed: int
    run_attempt: RunAttempt
    results: dict[str, Result] = field(default_factory=dict)
    failed: int = 0
    outages_in_a_row: int = 0

    async def do(self, unit: Unit) -> Result | None:
        # Once the task cannot succeed, no more is spent on it. What was finished before a resume stays.
        may_start = self.failed <= self.allowed and self.outages_in_a_row < MAX_OUTAGES_IN_A_ROW
        if result := await self.skipper.result(unit):
            await export_outputs(unit, is_kept=False)
        elif not (may_start or unit.id in unit.run.kept):
            return None
        if result := result or await run_unit(unit, self.run_attempt):
            self.results[unit.id] = result
            self.failed += result.status == "failed" and not result.is_inconclusive
            self.outages_in_a_row = self.outages_in_a_row + 1 if result.is_inconclusive else 0
        return result

    async def in_order(self, units: list[Unit], do: Callable[[int, Unit], Awaitable[object]]) -> None:
        waiting = enumerate(units)

        async def worker() -> None:
            for place, unit in waiting:
                await do(place, unit)

        async with asyncio.TaskGroup() as workers:
            for _ in range(min(len(units), self.whole.run.spec.settings.concurrency)):
                workers.create_task(worker())

    async def in_step(self, stop: EarlyStop, units: list[Unit]) -> set[str]:
        """Go through the items beside the sweep's other runs, until this arm ends. Returns the units that count."""
        run = self.whole.run

        async def do(place: int, unit: Unit) -> None:
            async with run.clock.waiting_for(stop.turn(run.folder.id, place)):
                if not stop.has_ended(run.folder.id, place) and (result := await self.do(unit)):
                    stop.report(run.folder.id, place, result)

        stop.begin(run.folder.id, [unit.item for unit in units])
        await self.in_order(units, do)
        async with run.clock.waiting_for(stop.settled(run.folder.id)):
            return {unit.id for place, unit in enumerate(units) if not stop.has_ended(run.folder.id, place)}


def _outcome(units: list[Unit], results: dict[str, Result], allowed: int, hit_before: set[str]) -> TaskOutcome:
    ordered = [results[unit.id] for unit in units if unit.id in results]
    failed = [each for each in ordered if each.status == "failed" and not each.is_inconclusive]
    if len(failed) <= allowed:
        # A server may fail on one item for good. Once a resume has shown that, `max_failures` can let it go.
        repeated = {each.unit for each in ordered if each.failure == "outage" and each.unit in hit_before}
        is_allowed = len(failed) + len(repeated) <= min(allowed, len(units) - 1)
        counted = [each for each in ordered if not (is_allowed and each.unit in repeated)]
        outcome = TaskOutcome.of(counted, len(units) - len(ordered))
        return replace(outcome, results=ordered)
    due = len(units) - sum(each.status == "skipped" and not each.error for each in ordered)
    counts = f"{len(failed)} of {due} items failed, and max_failures allows {allowed}"
    failure: Failure = "agent" if sum(each.is_agents_failure for each in failed) > allowed else "check"
    error = f"{counts}. First, {failed[0].key}: {failed[0].error}"
    return TaskOutcome("failed", ordered, error, failure, len(units) - len(ordered))


async def keyed_items(whole: Unit) -> dict[str, Any]:
    """Load a fan-out's items, by key. Those that the run has met before keep their keys."""
    run = whole.run
    earlier = run.earlier_items.get(whole.id, ())
    keys = [(result.key, result.unmasked(run.folder.project.redact).item) for result in earlier if result.key]
    items = key_items(await _items(whole), work_fields(whole.task), keys, run.folder.project.redact)
    settings = run.spec.settings
    return items if item_sources(whole.task) or run.is_in_item else sample(items, settings.limit, settings.seed)


async def _items(whole: Unit) -> list[Any]:
    source = whole.task.for_each
    if isinstance(source, Dataset):
        name = source.key(await render(source.template, whole.variables))
        stored = whole.run.services.blobs.path(whole.run.spec.data[name].files[SINGLE_FILE])
        return check_depth(read_rows(stored, name, sheet=source.sheet))
    variables = whole.variables
    items = await (evaluate(source, variables) if isinstance(source, str) else render_data(source, variables))
    if not isinstance(items, list):
        raise TaskError(f"for_each must give a list, not {str(items)[:80]!r}.")
    if len(items) > ITEMS:
        raise TaskError(f"for_each gives {len(items):,} items, and the limit is {ITEMS:,}.")
    return items
