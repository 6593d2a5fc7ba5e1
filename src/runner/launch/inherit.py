"""Gives a new run the results of a past one, which stays as it is."""

import shutil
from collections.abc import Iterable

from runner.engine.context import RunContext
from runner.engine.fanout import keyed_items
from runner.engine.unit import Unit
from runner.errors import error_context
from runner.graph.items import item_sources, select, work_fields
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import ending
from runner.store.records import Result, Usage


def inherit(
    source: RunFolder, folder: RunFolder, spec: RunSpec, results: Iterable[Result], *, retries_items: bool
) -> None:
    """Journal the results as the new run's own. It also goes on from the source's teams and approvals."""
    state = source.state
    for event in source.events() if state.boards or state.decisions else ():
        if event["type"] in ("team", "decided"):
            folder.append(event["type"], **{key: value for key, value in event.items() if key != "type"})
    if (source.path / "team").is_dir():
        shutil.copytree(source.path / "team", folder.path / "team")
    taken = []
    for result in results:
        if (task := spec.pipeline.task_at(result.task)) is not None:
            # A run that has left its sweep has no baseline.
            own = result.without_scores(() if folder.parent else task.pairwise_scores)
            taken.append(own.reused_from(source.id).model_dump(mode="json", exclude_defaults=True))
    spent = Usage() if spec.rescore_of else state.record.budget_used
    folder.append("inherited", results=taken, ending=ending(state.record), spent=spent.model_dump())
    for checkpoint in () if spec.rescore_of else state.checkpoints.values():
        folder.append("checkpoint", checkpoint=checkpoint.model_dump(mode="json", exclude_defaults=True))
    folder.append("resumed", retries_items=retries_items)
    if folder.parent:  # a sweep holds only the runs that are under way
        folder.unload()


async def with_current_items(now: RunContext, past: RunSpec, edits: dict[str, None]) -> list[Result]:
    """Return a run's results, each with its item as the dataset has it now, so that a mended answer key counts.

    An item is replaced only if it is the same in all that the work has read. `now` has the project's current spec.
    Items that have come or gone are noted in `edits`.
    """
    state, redact = now.folder.state, now.folder.project.redact
    results = {result.unit: result for result in state.record.all_results}
    for name, task in past.pipeline.tasks.items():
        current = now.spec.pipeline.tasks.get(name)
        if current is None or current.for_each is None or item_sources(current):
            continue
        with error_context(f"tasks.{name}.for_each"):
            items = await keyed_items(Unit(now, name))
        stored = state.record.tasks[name].results if name in state.record.tasks else []
        if past.data != now.spec.data and items.keys() != {result.key for result in stored}:
            edits[f"the items of '{name}' have changed"] = None
        fields = work_fields(task)
        for result in stored:
            old = result.unmasked(redact).item
            if (new := items.get(result.key or "", old)) != old and select(new, fields) == select(old, fields):
                results[result.unit] = result.with_item(new, redact)
    return [results[unit] for unit in state.results if unit in results]
