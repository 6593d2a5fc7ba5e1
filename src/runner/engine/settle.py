"""Gets a unit its result the cheapest way: from before a resume, from the cache, or by attempts."""

import asyncio
import os
import shutil
import time
from collections.abc import Coroutine
from typing import Any

from runner.engine.approval import approval
from runner.engine.attempt import attempt_unit
from runner.engine.fingerprint import cache_key, fingerprint
from runner.engine.unit import Unit
from runner.errors import TaskError, UserError
from runner.store.records import Origin, Result, Usage

RUNTIME_RESTARTS = 3


async def settle(unit: Unit) -> Result | None:
    """The unit's result, or None when the run was stopped before it began."""
    run = unit.run
    try:
        own = fingerprint(unit)
        result = run.kept.get(unit.label)
        if result is None or result.fingerprint != own:
            result = await _stoppable(unit, _obtain(unit, own))
    except (TaskError, UserError) as error:
        result = unit.record(unit.result(status="failed", error=str(error)))
    if result:
        await _export(unit, result)
    return result


async def _stoppable(unit: Unit, work: Coroutine[Any, Any, Result]) -> Result | None:
    """A stop cancels the work and leaves the scheduler to wind the run up."""
    if unit.run.stopped:
        work.close()
        return None
    task = asyncio.create_task(work)
    for scope in unit.run.scopes:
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
    async with run.batch.lock(key):
        if key in run.batch.produced or settings.cache == "always":
            max_age = float("inf") if key in run.batch.produced else settings.cache_ttl
            if hit := await asyncio.to_thread(cache.get, key, max_age):
                return unit.record(hit.model_copy(update={"started": time.time()}))
        result = await _attempts(unit, own)
        if result.status == "succeeded" and all(verdict.score is not None for verdict in result.scores.values()):
            origin = Origin(run=run.folder.id, usage=result.usage, seconds=result.seconds)
            cache.put(key, result.model_copy(update={"cached": origin, "usage": Usage(), "seconds": 0, "attempt": 0}))
            run.batch.produced.add(key)
        return result


async def _attempts(unit: Unit, own: str) -> Result:
    # A replay has the replies of the last attempt only.
    retries, restarts = 0 if unit.run.recording else unit.task.retries, RUNTIME_RESTARTS
    is_retry = False
    while True:
        result, runtime_died = await (unit.run.batch.attempt or attempt_unit)(unit, own, is_retry)
        is_retry = not runtime_died
        if result.status != "failed" or not (restarts if runtime_died else retries):
            return result
        restarts, retries = restarts - runtime_died, retries - (not runtime_died)


async def _export(unit: Unit, result: Result) -> None:
    target = unit.run.folder.artifacts / unit.label
    # The user may have edited what is kept, and an interrupted attempt has nothing to put in its place.
    if result is not unit.run.kept.get(unit.label) and result.status != "interrupted" and target.exists():
        shutil.rmtree(target)
    if missing := {name: entry for name, entry in result.outputs.items() if not os.path.lexists(target / name)}:
        await asyncio.to_thread(unit.run.services.blobs.lay_down, missing, target)
