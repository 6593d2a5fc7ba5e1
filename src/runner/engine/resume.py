"""Which results of earlier sittings a resume may keep."""

from itertools import takewhile

from runner.engine.fingerprint import definition
from runner.engine.services import Services
from runner.graph.order import Graph
from runner.graph.references import task_references
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.records import Result
from runner.team.inbox import Inbox


def keepable(services: Services, folder: RunFolder, spec: RunSpec, graph: Graph) -> dict[str, Result]:
    """Call it before the new spec is frozen. Each result must still match its unit's fingerprint."""
    finished = [result for result in folder.state.results.values() if result.status == "succeeded"]

    def is_done(result: Result) -> bool:
        has_more_to_do = result.unit in folder.state.boards and Inbox(folder, result.unit).waiting()
        return not has_more_to_do and services.cache.is_whole(result)

    if not finished or spec.workspace is None:
        return {result.unit: result for result in filter(is_done, finished)}
    # In a shared workspace every task builds on all before it, so nothing after a changed one can stay.
    past = folder.spec(to_run=True)
    same_start = (past.workspace, past.files) == (spec.workspace, spec.files)
    standing: set[str] = set()
    for name, needs in graph.needs.items():  # a need counts even if it has no result: it may have been skipped
        if same_start and standing.issuperset(needs) and _unchanged(past, spec, name):
            standing.add(name)
    kept = list(takewhile(lambda result: result.task in standing and is_done(result), finished))
    # A failed item is not tried again under work that has gone ahead without it.
    tasks = {result.task for result in kept}
    failed = [each for each in folder.state.results.values() if each.status == "failed" and each.task in standing]
    built_on = {name for name in {each.task for each in failed} if any(graph.precedes(name, task) for task in tasks)}
    return {result.unit: result for result in (*kept, *(each for each in failed if each.task in built_on))}


def _unchanged(past: RunSpec, spec: RunSpec, name: str) -> bool:
    if name not in past.pipeline.tasks or name not in spec.pipeline.tasks:
        return False
    before, now = past.pipeline.tasks[name], spec.pipeline.tasks[name]
    read = {key for ref in task_references(now) if ref[0] == "inputs" for key in ref[1:2] or spec.inputs}
    return (
        definition(past, name) == definition(spec, name)
        and (before.when, before.for_each, before.needs) == (now.when, now.for_each, now.needs)
        and (now.for_each is None or past.data == spec.data)
        and (not now.context or past.context_files == spec.context_files)
        and all(past.inputs.get(key) == spec.inputs[key] for key in read)
    )
