"""What each arm's runs measured, with nothing left out: a failure and a missing score are values too."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from runner.comparison.arms import Arm, Run
from runner.spec.base import digest
from runner.spec.settings import SCORE
from runner.store.records import Result, Usage

Value = float | Literal["failed", "unscored"]
# The task, and its item's key and hash. Both are empty for a task without items.
Place = tuple[str, str, str]
NO_ITEM = ("", "")
SUCCESS = "success"


class Filled(NamedTuple):
    """Each run's mean, and each item's values."""

    runs: list[float]
    items: list[list[float]]


@dataclass
class Sample:
    """One measure of one arm: a row per run, and a column per item when all runs had the same items."""

    rows: list[list[Value]]
    by_item: bool = False
    clustered_by_run: bool = False

    def count(self, kind: Value) -> int:
        return sum(row.count(kind) for row in self.rows)

    def filled(self, failed: float, unscored: float | None) -> Filled:
        """Put numbers in place of failed and unscored values. With None, the unscored ones are left out."""
        substitute = {"failed": failed, "unscored": unscored}
        rows = [[substitute[value] if isinstance(value, str) else value for value in row] for row in self.rows]
        runs = [fmean(known) for row in rows if (known := [value for value in row if value is not None])]
        columns = zip(*rows, strict=True) if self.by_item else ()
        return Filled(runs, [[value for value in column if value is not None] for column in columns])


@dataclass(frozen=True)
class Scale:
    """The ends of a measure's range, as far as its values show them. A failure counts as the worst."""

    worst: float
    best: float
    is_share: bool
    is_judged: bool

    @classmethod
    def of(cls, samples: Sequence[Sample], *, is_judged: bool = True, lower_is_better: bool = False) -> "Scale":
        values = [value for sample in samples for row in sample.rows for value in row if not isinstance(value, str)]
        low, high = min([0, *values]), max([0, *values])
        is_share = is_judged and low == 0 and high <= 1
        ends = (0, 1) if is_share else (low, high)
        return cls(ends[lower_is_better], ends[not lower_is_better], is_share, is_judged)


def samples_of(arms: Sequence[Arm], measure: str) -> list[Sample]:
    if measure == SUCCESS:
        values: dict[str, Value] = {"succeeded": 1.0, "failed": "failed", "unfinished": "unscored"}
        return [Sample([[values[run.outcome]] for run in arm.samples]) for arm in arms]
    if measure.startswith(SCORE):
        return _scores(arms, measure.removeprefix(SCORE))
    return _spending(arms, measure)


def _place(result: Result) -> Place:
    return (result.task, "", "") if result.key is None else (result.task, result.key, digest(result.item))


def _scores(arms: Sequence[Arm], name: str) -> list[Sample]:
    tasks = [[task for task, spec in arm.spec.pipeline.tasks.items() if name in spec.scores] for arm in arms]
    found = [
        [_run_scores(arm, run, own, name) for run in arm.samples if own] for arm, own in zip(arms, tasks, strict=True)
    ]
    items = _common_items([({place[1:] for place in seen}, lacks) for runs in found for seen, lacks in runs])
    # Items that no run got to are known only by their number.
    sizes = (
        len(task.results) + task.not_started
        for arm, own in zip(arms, tasks, strict=True)
        for run in arm.samples
        for name, task in run.record.tasks.items()
        if name in own
    )
    unseen: list[Value] = ["unscored"] * (max(sizes, default=0) - len(items))
    samples = []
    for arm, own, runs in zip(arms, tasks, found, strict=True):
        rows: list[list[Value]] = []
        for seen, lacks in runs:
            by_item: dict[tuple[str, ...], list[Value]] = defaultdict(list)
            for place, value in seen.items():
                by_item[place[1:]].append(value)
            if items:
                rows.append([_merged(by_item.get(item) or lacks[:1] or ["unscored"]) for item in items] + unseen)
            elif seen or lacks:
                rows.append([*seen.values(), *lacks])
        upstream = [each for each in arm.graph.needs if any(arm.graph.precedes(each, task) for task in own)]
        samples.append(Sample(rows, bool(items), arm.has_single_answer(upstream)))
    return samples


def _run_scores(arm: Arm, run: Run, tasks: list[str], name: str) -> tuple[dict[Place, Value], list[Value]]:
    """Return the scores, and what stands for those that the run never got to."""
    seen: dict[Place, Value] = {}
    lacks: list[Value] = []
    records = run.record.tasks
    for own, task in ((each, records[each]) for each in tasks if each in records):
        for result in task.results:
            score = result.scores[name].score if result.status == "succeeded" and name in result.scores else None
            seen[_place(result)] = "failed" if result.is_agents_failure else "unscored" if score is None else score
        if task.results:
            lacks += ["unscored"] * task.not_started
        elif task.status != "succeeded" and (task.status != "skipped" or task.error):
            # A task that its agent's own failure kept from running has failed. Items that never started have not.
            causes = [each for each in arm.graph.needs if each in records and arm.graph.precedes(each, own)]
            is_single = arm.spec.pipeline.tasks[own].for_each is None
            has_failed = is_single and any(records[cause].is_agents_failure for cause in (own, *causes))
            lacks.append("failed" if has_failed else "unscored")
    return seen, lacks


def _merged(values: list[Value]) -> Value:
    """Combine the values that several tasks gave one item for the same score."""
    numbers = [value for value in values if not isinstance(value, str)]
    return fmean(numbers) if len(numbers) == len(values) else "failed" if "failed" in values else "unscored"


def _common_items(runs: list[tuple[set[tuple[str, str]], object]]) -> list[tuple[str, str]]:
    """Return the dataset, if every run went through the same one or was cut short in it."""
    items = set[tuple[str, str]]().union(*(seen for seen, _ in runs))
    is_dataset = len(items) > 1 and NO_ITEM not in items and all(lacks or seen == items for seen, lacks in runs)
    return sorted(items) if is_dataset else []


def _spending(arms: Sequence[Arm], measure: str) -> list[Sample]:
    ended = [[run for run in arm.samples if run.did_all_work] for arm in arms]
    if measure == "time":
        return [Sample([[_seconds(run, arm)] for run in runs]) for arm, runs in zip(arms, ended, strict=True)]
    shares = [[_shares(run, measure) for run in runs] for runs in ended]
    items = _common_items([(set(each) - {NO_ITEM}, None) for runs in shares for each in runs])
    samples = []
    for arm, runs, own in zip(arms, ended, shares, strict=True):
        # Each item stands for a whole run of items like it, so that the mean is the run's total.
        rows: list[list[Value]] = [
            [share[NO_ITEM] + len(items) * share[item] for item in items] or [sum(share.values())] for share in own
        ]
        # One unknown price leaves the arm without a cost.
        is_known = all(
            _amount(run.usage_of(result), measure) is not None for run in runs for result in run.record.results
        )
        samples.append(Sample(rows if is_known else [], bool(items), arm.has_single_answer(list(arm.graph.needs))))
    return samples


def _amount(usage: Usage, measure: str) -> float | None:
    return usage.list_usd if measure == "cost" else usage.tokens.total


def _shares(run: Run, measure: str) -> dict[tuple[str, str], float]:
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for result in run.record.results:
        shares[_place(result)[1:]] += _amount(run.usage_of(result), measure) or 0
    return shares


def _seconds(run: Run, arm: Arm) -> float:
    """Measure the longest chain of work. The clock would count the queue behind other runs, and miss cache hits."""
    ends: dict[str, float] = {}
    for name, needs in arm.graph.needs.items():
        results = run.record.tasks[name].results if name in run.record.tasks else []
        own = max((sum((each.cached or each).seconds for each in run.attempts_at(r)) for r in results), default=0)
        ends[name] = own + max((ends[need] for need in needs), default=0)
    return max(ends.values())
