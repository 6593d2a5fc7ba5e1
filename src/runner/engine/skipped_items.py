"""The items of a fan-out that get no work: by its `when`, or because the item that they come from has no result."""

import re
from typing import Any

from runner.engine.unit import Unit
from runner.errors import TaskError
from runner.graph.items import item_sources
from runner.graph.references import is_asked_of_items, task_templates
from runner.graph.templates import evaluate, references
from runner.spec.task import Task
from runner.store.records import Result


def _handles_failures(task: Task) -> bool:
    """Whether it looks at how its items ended, as one that retries or explains failed items does."""
    templates = list(task_templates(task))
    reads = {reference[:2] for _, template in templates for reference in references(template)}
    picks = any(re.search(r"\b(status|error)\b", template) for key, template in templates if key.startswith("for_each"))
    return picks or not reads.isdisjoint([("item", "status"), ("item", "error")])


def lacking_sources(whole: Unit, items: list[Any]) -> list[Result | None]:
    """Name, for each item, the earlier result that it stands for, if that one has not succeeded."""
    found: list[Result | None] = [None] * len(items)
    for name in () if _handles_failures(whole.task) else sorted(item_sources(whole.task)):
        results = whole.run.record.tasks[name].results
        lacking = {result.key: result for result in results if result.key and result.status != "succeeded"}
        for index, item in enumerate(items if lacking else ()):
            if isinstance(item, dict) and item.keys() >= {"key", "status", "text"}:  # an entry of `results`
                source = lacking.get(str(item["key"]))
                found[index] = found[index] or (source if source and source.status == item["status"] else None)
            # Its text or data, in the same place.
            elif (
                len(items) == len(results)
                and (source := results[index]).key in lacking
                and item in (source.text, source.data)
            ):
                found[index] = source
    return found


class ItemSkipper:
    def __init__(self, whole: Unit, items: dict[str, Any]) -> None:
        self._sources = dict(zip(items, lacking_sources(whole, list(items.values())), strict=True))
        self._when = whole.task.when if is_asked_of_items(whole.task) else None

    async def result(self, unit: Unit) -> Result | None:
        """Journal and return the unit's result, if it is to get no work."""
        if source := self._sources[unit.key or ""]:
            cause = source.error if source.status == "skipped" else f"'{source.unit}' failed: {source.error}"
            unit.record(
                unit.new_result(status="skipped", error=cause, failure="agent" if source.is_agents_failure else None)
            )
            return unit.result
        try:
            if self._when is None or await evaluate(self._when, unit.variables):
                return None
            unit.record(unit.new_result(status="skipped"))
        except TaskError as error:
            unit.record(unit.new_result(status="failed", failure="agent", error=f"when: {error}"))
        return unit.result
