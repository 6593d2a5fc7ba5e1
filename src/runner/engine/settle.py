"""Gets a unit its result the cheapest way: from before a resume, from the cache, or by attempts."""

import asyncio
import os
import shutil
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

from runner.engine.approval import approval
from runner.engine.attempt import attempt_unit, complete_scores
from runner.engine.fingerprint import cache_key, fingerprint
from runner.engine.unit import Unit
from runner.engine.withholding import withhold
from runner.errors import explained
from runner.store.files import is_disk_full
from runner.store.records import Origin, Result, Usage

RUNTIME_RESTARTS = 3


async def settle(unit: Unit) -> Result | None:
    """The unit's result, or None when the run was stopped before it began."""
    run = unit.run
    try:
        own = await fingerprint(unit)
        result = kept = run.kept.get(unit.label)
        if kept is None or kept.fingerprint != own:
            result, kept = await _stoppable(unit, _obtain(unit, own)), None
        elif kept.lacks_scores:
            result = await _stoppable(unit, complete_scores(unit, kept)) or kept
    except Exception as error:
        if is_disk_full(error):
            raise
        (failure, message), kept = explained(error), None
        result = unit.record(unit.result(status="failed", failure=failure, error=message))
    if result:
        await _export(unit, result, is_kept=kept is not None)
    return result


async def _stoppable(unit: Unit, work: Coroutine[Any, Any, Result]) -> Result | None:
    """A stop cancels the work and leaves the scheduler to wind the run up."""
    if unit.stopped:
        work.close()
        return None
    task = asyncio.create_task(work)
    for scope in unit.scopes:
        scope.in_flight.add(task)
        task.add_done_callback(scope.in_flight.discard)
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def _obtain(unit: Unit, own: str) -> Result:
    run, settings = unit.run, unit.run.spec.settings
    if unit.task.kind == "approve":
        return unit.record(await approval(unit, own))
    if settings.cache == "never" or not unit.task.cacheable or not run.workspaces.cacheable:
        return await _attempts(unit, own)
    key, cache = cache_key(unit, own), run.services.cache
    async with AsyncExitStack() as held:
        with run.clock.blocked(in_slot=False):
            await held.enter_async_context(run.batch.lock(key))
        if key in run.batch.produced or settings.cache == "always":
            max_age = float("inf") if key in run.batch.produced else settings.cache_ttl
            if hit := await asyncio.to_thread(cache.get, key, max_age):
                return unit.record(hit.model_copy(update={"started": time.time()}))
        result = await _attempts(unit, own)
        if result.status == "succeeded" and not result.lacks_scores:
            origin = Origin(run=run.folder.id, usage=result.usage, seconds=result.seconds)
            cache.put(key, result.model_copy(update={"cached": origin, "usage": Usage(), "seconds": 0, "attempt": 0}))
            run.batch.produced.add(key)
        return result


async def _attempts(unit: Unit, own: str) -> Result:
    # A replay has the replies of the last attempt only.
    retries = 0 if unit.run.recording else unit.task.retries
    # An outage uses up none of the agent's own retries.
    left, is_retry = {"restarts": RUNTIME_RESTARTS, "outages": retries, "retries": retries}, False
    while True:
        result, runtime_died = await (unit.run.batch.attempt or attempt_unit)(unit, own, is_retry)
        kind = "restarts" if runtime_died else "outages" if result.failure == "outage" else "retries"
        if result.status != "failed" or result.failure == "account" or not left[kind]:
            return result
        left[kind] -= 1
        is_retry = kind == "retries"


async def _export(unit: Unit, result: Result, *, is_kept: bool) -> None:
    target, blobs = unit.run.folder.artifacts / unit.label, unit.run.services.blobs
    # The user may have edited what is kept, and an interrupted attempt has nothing to put in its place.
    if not is_kept and result.status != "interrupted" and target.exists():
        shutil.rmtree(target)
    if missing := {name: entry for name, entry in result.outputs.items() if not os.path.lexists(target / name)}:
        await withhold(unit.run.folder, {f"outputs/{unit.label}/{n}": [blobs.path(e)] for n, e in missing.items()})
        await asyncio.to_thread(blobs.lay_down, missing, target)
