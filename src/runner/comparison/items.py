"""Says which results of different runs are of the same item."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from runner.comparison.arms import Arm
from runner.comparison.setup import brief
from runner.graph.items import Fields, check_fields, own_id, select, union, work_fields
from runner.store.records import Result

ItemId = Hashable


class ItemIds:
    """An item is known by its id, or without one by the fields that the tasks read.

    Runs of different commands must also agree on what its scores expect, or a mended answer key would look like a gain.
    """

    def __init__(self, arms: Sequence[Arm], tasks: Sequence[Sequence[str]], score: str | None) -> None:
        """`tasks` names, for each arm, the fan-outs whose items are meant."""
        specs = [arm.setup.pipeline.tasks[name] for arm, own in zip(arms, tasks, strict=True) for name in own]
        columns = [_columns(arm, own) for arm, own in zip(arms, tasks, strict=True)]
        everywhere = frozenset.intersection(*known) if (known := [each for each in columns if each]) else frozenset()

        def present(fields: Fields) -> frozenset[str]:
            return everywhere if fields is None else fields & everywhere

        asked = present(union(map(work_fields, specs)))
        expected = present(union(check_fields(task.scores[score]) for task in specs if score in task.scores)) - asked
        self._expected = expected if len({arm.top for arm in arms}) > 1 else frozenset()
        self._read = asked | self._expected

    def of(self, results: Sequence[Result]) -> list[ItemId]:
        """Name the items of one run's results. A result that is of no item gets None."""
        labels = [None if (label := own_id(result.item)) in (None, "") else brief(label) for result in results]
        uses = Counter(zip((result.task for result in results), labels, strict=True))
        copies: Counter[ItemId] = Counter()
        found: list[ItemId] = []
        for result, label in zip(results, labels, strict=True):
            is_named = label is not None and uses[result.task, label] == 1
            name = label, _values(result.item, self._expected if is_named else self._read or None)
            copies[result.task, name] += 1
            found.append(None if result.key is None else (name, copies[result.task, name]))
        return found


def count_items(ids: Iterable[Any]) -> int:
    """Count the items behind these ids. One whose expected answer has changed has two, under one label."""
    return len({(label or values, copy) for (label, values), copy in ids})


def _columns(arm: Arm, tasks: Sequence[str]) -> frozenset[str]:
    items = (result.item for run in arm.samples for result in run.record.results if result.task in tasks)
    return frozenset(name for item in items if isinstance(item, dict) for name in item)


def _values(item: object, fields: Fields) -> Hashable:
    """Take the fields as text, so that a CSV file and a JSON file can hold the same items."""
    if not isinstance(item, dict):
        return brief(item)
    return frozenset((name, brief(value)) for name, value in select(item, fields).items())
