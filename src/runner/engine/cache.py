"""Takes a unit's work and its scores from the cache, and puts them there. Each has a key of its own."""

import asyncio
import math
import time
from collections.abc import Iterable

from runner.engine.stored_files import has_needed_files, is_read_later
from runner.engine.unit import Unit
from runner.harness.providers import endpoint
from runner.spec.base import digest
from runner.spec.task import TaskOrCheck
from runner.store.records import Result, Verdict


def work_key(unit: Unit) -> str:
    """Make the work's cache key. Unlike the fingerprint it covers the server, since another is another model."""
    return digest([unit.fingerprint, _endpoints(unit, unit.task, *unit.task.checks.values())])


def _score_key(unit: Unit, name: str) -> str:
    return digest([unit.result.work_hash, unit.scorers[name], _endpoints(unit, unit.task.scores[name])])


def _endpoints(unit: Unit, *parts: TaskOrCheck) -> list[str]:
    agents = unit.run.spec.agents_for(unit.name, [part.uses for part in parts])
    return [endpoint(agent.model, unit.run.services.project.environ) for agent in agents.values()]


async def _get(unit: Unit, key: str) -> Result | Verdict | None:
    run = unit.run
    if key not in run.batch.produced and run.spec.settings.cache != "always":
        return None
    max_age = math.inf if key in run.batch.produced else run.spec.settings.cache_ttl
    return await asyncio.to_thread(run.services.cache.get, key, max_age)


def _put(unit: Unit, key: str, value: Result | Verdict) -> None:
    unit.run.services.cache.put(key, value)
    unit.run.batch.produced.add(key)


async def load_work(unit: Unit) -> bool:
    """Journal the unit's result from the cache. Returns whether it was there."""
    if not isinstance(hit := await _get(unit, work_key(unit)), Result) or not has_needed_files(unit, hit):
        return False
    own = {"started": time.time(), "is_scratch": hit.is_scratch and not is_read_later(unit)}
    unit.record(hit.with_item(unit.item, unit.run.folder.project.redact).model_copy(update=own))
    return True


def worth_caching(unit: Unit, names: Iterable[str]) -> list[str]:
    """Select the scores that cost more to work out than to keep. In a rescore, those are only a judge's."""
    uses = {name: unit.task.scores[name].uses for name in names}
    keeps_code = not unit.run.spec.rescore_of
    return [name for name, each in uses.items() if each.judge or (keeps_code and (each.commands or each.function))]


async def load_scores(unit: Unit) -> None:
    for name in worth_caching(unit, unit.unscored):
        if isinstance(hit := await _get(unit, _score_key(unit, name)), Verdict):
            unit.record_score(name, hit)


def save_work(unit: Unit) -> None:
    reused = unit.result.reused_from(unit.run.folder.id).without_scores(unit.result.scores)
    _put(unit, work_key(unit), reused.model_copy(update={"attempt": 0}))


def save_scores(unit: Unit, names: Iterable[str]) -> None:
    for name in worth_caching(unit, {*names} - {*unit.result.unscored}):
        _put(unit, _score_key(unit, name), unit.result.scores[name])
