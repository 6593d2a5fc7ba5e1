"""Decides which of a run's earlier results a resume may keep."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import pairwise, takewhile

from runner.engine.context import RunContext
from runner.engine.fingerprint import with_fingerprints
from runner.engine.unit import Unit
from runner.errors import TaskError, UserError
from runner.graph.definition import task_definition, task_definitions, workspace_definition
from runner.graph.order import Graph
from runner.spec.run import FORMAT, RunSpec
from runner.store.cache import Cache
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import Result, task_of


def reusable_results(cache: Cache, folder: RunFolder, spec: RunSpec, past: RunSpec | None = None) -> list[Result]:
    """Choose the results to keep, before the new spec is saved. Each must still match its unit's fingerprint.

    `past` is the stored spec, if it has been brought up to date.
    """
    results = [each for each in folder.state.results.values() if each.status in ("succeeded", "failed")]
    finished = [each for each in results if each.status == "succeeded"]

    def is_done(result: Result) -> bool:
        task = spec.pipeline.task_at(result.task)
        return bool(task and not task.has_new_input(folder, result.unit) and cache.is_whole(result))

    def stays_failed(result: Result) -> bool:
        top = spec.pipeline.tasks.get(task_of(result.unit))
        is_in_item = result.key or (result.is_part and top and top.for_each is not None)
        return bool(is_in_item and result.is_agents_failure and not folder.state.retries_items)

    if not finished or spec.workspace is None:
        return [*filter(is_done, finished), *filter(stays_failed, results)]
    # In a shared workspace every task builds on all before it, so nothing after a changed one can stay.
    past, graph, unchanged = past or folder.spec(to_run=True), Graph.of(spec.pipeline), set[str]()
    for name, needs in graph.needs.items() if workspace_definition(past) == workspace_definition(spec) else ():
        # A need counts even if it has no result: it may have been skipped.
        if name in past.pipeline.tasks and unchanged.issuperset(needs):
            unchanged.update([name] if _work_and_order(past, name) == _work_and_order(spec, name) else [])
    kept = list(takewhile(lambda result: task_of(result.unit) in unchanged and is_done(result), finished))
    # A failed item is not tried again under work that has gone ahead without it.
    tasks = {task_of(result.unit) for result in kept}
    failed = [each for each in results if each.status == "failed" and task_of(each.unit) in unchanged]
    names = {task_of(each.unit) for each in failed}
    built_on = {name for name in names if any(graph.precedes(name, task) for task in tasks)}
    return [*kept, *(each for each in failed if task_of(each.unit) in built_on or stays_failed(each))]


def _work_and_order(spec: RunSpec, name: str) -> object:
    return {path: (each["work"], each["order"]) for path, each in task_definitions(spec, [name]).items()}


async def _rehashed(run: RunContext) -> AsyncIterator[tuple[Result, Unit]]:
    """Yield each result whose task's needs have finished, with its unit as `run.spec` hashes it."""
    state, by_task = run.folder.state, defaultdict[str, list[Result]](list)
    for result in state.results.values():
        by_task[result.task] += [] if result.has_parts or result.is_part or result.status == "skipped" else [result]
    for name, needs in run.graph.needs.items():
        if name in state.record.tasks and all(need in run.finished for need in needs):
            for result in by_task[name]:
                with suppress(TaskError, UserError):  # the resume will say what is wrong
                    item = result.unmasked(run.folder.project.redact).item
                    yield result, await with_fingerprints(Unit(run, name, result.key, item))
            run.finish(name)


async def is_up_to_date(run: RunContext, past: RunSpec) -> bool:
    """Whether a resume with `run.spec` would leave this succeeded run's results and scores as they are."""

    def order(spec: RunSpec) -> object:
        tasks = {
            name: (task_definition(spec, name)["order"] | {"needs": {*needs}}, {*spec.pipeline.tasks[name].scores})
            for name, needs in Graph.of(spec.pipeline).needs.items()
        }
        settings = spec.settings
        stop = settings.stop, settings.tolerance, settings.stop != "never" and settings.seed
        return tasks, workspace_definition(spec), settings.lower_is_better, settings.objective, stop

    if order(past) != order(run.spec):
        return False
    kept = {result.unit for result in reusable_results(run.services.cache, run.folder, run.spec, past)}
    record = run.folder.state.record
    # Their fingerprints come from their parts, which only a resume goes through.
    for name in (name for name, task in run.spec.pipeline.tasks.items() if task.has_parts):
        if _reads_outside(run.spec, name) or _work_and_order(past, name) != _work_and_order(run.spec, name):
            return False
        kept_as_is = (result.unit in kept or result.status == "skipped" for result in record.tasks[name].parts)
        if not all(kept_as_is):
            return False
    left = {
        each.unit for each in record.results if each.status != "skipped" and not (each.has_parts and each.unit in kept)
    }
    async for result, unit in _rehashed(run):
        scorers = {name: verdict.scorer for name, verdict in result.scores.items() if verdict.score is not None}
        is_scored = result.status != "succeeded" or unit.scorers.items() <= scorers.items()
        if unit.id in kept and unit.fingerprint == result.fingerprint and is_scored:
            left.discard(unit.id)
    return not left


def _reads_outside(spec: RunSpec, name: str) -> bool:
    """Whether the task may read knowledge or sessions, which change without an edit."""
    attachments = (each for task in spec.pipeline.tasks[name].with_inner_tasks for each in task.uses.attachments)
    return bool(spec.settings.project and spec.knowledge) or not all(each.file for each in attachments)


async def upgrade_event(run: RunContext) -> Event:
    """Give the results of an older format the hashes that the same work has today. `run` has the stored spec."""
    state, fingerprints, scorers = run.folder.state, {}, {}
    starts = [event for event in run.folder.events() if event["type"] == "started" and "manifest" in event]
    configs = [{**event["manifest"], "config": event["manifest"]["config"]["inputs"]} for event in starts]
    edits = [start["time"] for start, (old, new) in zip(starts[1:], pairwise(configs), strict=True) if old != new]
    latest: dict[str, float] = defaultdict(float)
    for result in state.results.values():
        latest[result.task] = max(latest[result.task], result.started)
    confirmed = {result.unit for result in state.record.results}
    async for result, unit in _rehashed(run):
        # After a kill, a result may be left from before an edit, or before its needs were done again.
        if result.unit in confirmed or result.started >= max(
            [0, *edits, *(latest[need] for need in run.graph.needs[unit.name])]
        ):
            fingerprints[result.fingerprint], scorers[result.fingerprint] = unit.fingerprint, unit.scorers
    return {"format": FORMAT, "fingerprints": fingerprints, "scorers": scorers}
