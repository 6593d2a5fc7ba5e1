"""Decides which of a run's earlier results a resume may keep."""

from collections import defaultdict
from contextlib import suppress
from itertools import pairwise, takewhile

from runner.engine.context import RunContext
from runner.engine.fingerprint import with_fingerprints
from runner.engine.unit import Unit
from runner.errors import TaskError, UserError
from runner.graph.definition import task_definition, workspace_definition
from runner.graph.order import Graph
from runner.spec.run import FORMAT, RunSpec
from runner.store.cache import Cache
from runner.store.folder import RunFolder
from runner.store.records import Result


def reusable_results(cache: Cache, folder: RunFolder, spec: RunSpec) -> list[Result]:
    """Choose the results to keep, before the new spec is saved. Each must still match its unit's fingerprint."""
    results = [each for each in folder.state.results.values() if each.status in ("succeeded", "failed")]
    finished = [each for each in results if each.status == "succeeded"]

    def is_done(result: Result) -> bool:
        task = spec.pipeline.tasks.get(result.task)
        return bool(task and not task.has_new_input(folder, result.unit) and cache.is_whole(result))

    if not finished or spec.workspace is None:
        return list(filter(is_done, finished))
    # In a shared workspace every task builds on all before it, so nothing after a changed one can stay.
    past, graph, unchanged = folder.spec(to_run=True), Graph.of(spec.pipeline), set[str]()
    for name, needs in graph.needs.items() if workspace_definition(past) == workspace_definition(spec) else ():
        # A need counts even if it has no result: it may have been skipped.
        if name in past.pipeline.tasks and unchanged.issuperset(needs):
            before, now = task_definition(past, name), task_definition(spec, name)
            unchanged.update([name] if all(before[part] == now[part] for part in ("work", "order")) else [])
    kept = list(takewhile(lambda result: result.task in unchanged and is_done(result), finished))
    # A failed item is not tried again under work that has gone ahead without it.
    tasks = {result.task for result in kept}
    failed = [each for each in results if each.status == "failed" and each.task in unchanged]
    built_on = {name for name in {each.task for each in failed} if any(graph.precedes(name, task) for task in tasks)}
    return [*kept, *(each for each in failed if each.task in built_on)]


async def rehash(run: RunContext) -> None:
    """Give the results of an older format the hashes that the same work has today. `run` has the stored spec."""
    state, fingerprints, scorers = run.folder.state, {}, {}
    starts = [event for event in run.folder.events() if event["type"] == "started" and "manifest" in event]
    configs = [{**event["manifest"], "config": event["manifest"]["config"]["inputs"]} for event in starts]
    edits = [start["time"] for start, (old, new) in zip(starts[1:], pairwise(configs), strict=True) if old != new]
    by_task = defaultdict(list)
    for result in state.results.values():
        by_task[result.task].append(result)
    for name, needs in run.graph.needs.items():
        if name not in state.record.tasks or not all(need in run.finished for need in needs):
            continue
        task = state.record.tasks[name]
        # After a kill, a result may be left from before an edit, or before its needs were done again.
        since = max([0, *edits, *(result.started for need in needs for result in by_task[need])])
        confirmed = {result.unit for result in task.results}
        for result in (each for each in by_task[name] if each.unit in confirmed or each.started >= since):
            with suppress(TaskError, UserError):  # the resume will say what is wrong
                item = result.unmasked(run.folder.project.redact).item
                unit = await with_fingerprints(Unit(run, name, result.key, item))
                fingerprints[result.fingerprint], scorers[name] = unit.fingerprint, unit.scorers
        run.finish(name)
    run.folder.append("upgraded", format=FORMAT, fingerprints=fingerprints, scorers=scorers)
    run.folder.unload()
