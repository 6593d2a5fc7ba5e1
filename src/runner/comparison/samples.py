"""Lays out what each arm's runs measured, by run and by item."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from runner.comparison.arms import Arm
from runner.comparison.items import ItemId, ItemIds, count_items
from runner.comparison.looks import Look
from runner.spec.settings import SCORE
from runner.store.measures import Scores, Value, has_mean, run_scores, score_range
from runner.store.records import Result, RunRecord, Usage

SUCCESS = "success"


class Filled(NamedTuple):
    """Each run's mean, and each item's values."""

    runs: list[float]
    items: list[list[float]]


@dataclass
class Sample:
    """One measure of one arm: a row per run, and a column per item when its runs had the same items."""

    rows: list[list[Value]]
    by_item: bool = False
    clustered_by_run: bool = False
    # The baseline of a pairwise score. Its values are fixed, and no draws.
    is_reference: bool = False
    # For an arm of a sweep that may stop early.
    look: Look | None = None

    def count(self, kind: Value) -> int:
        return sum(row.count(kind) for row in self.rows)

    def filled(self, failed: float, unscored: float | None) -> Filled:
        """Put numbers in place of failed and unscored values. With None, the unscored ones are left out."""
        substitute = {"failed": failed, "unscored": unscored}
        rows = [[substitute[value] if isinstance(value, str) else value for value in row] for row in self.rows]
        if unscored is None:
            rows = [row if has_mean(own) else [None] * len(row) for row, own in zip(rows, self.rows, strict=True)]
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
    def of(cls, samples: Sequence[Sample], *, is_judged: bool = True, lower_is_better: bool = False) -> Scale:
        ends = score_range(value for sample in samples for row in sample.rows for value in row)
        return cls(ends[lower_is_better], ends[not lower_is_better], is_judged and ends == (0, 1), is_judged)


@dataclass(frozen=True)
class Series:
    """One measure of one arm, before it is known which items it shares with another."""

    # With each run's values as they come.
    by_run: Sample
    # For each run: its values by item, and what stands for an item that it never got to, if it was cut short.
    runs: Sequence[tuple[Mapping[ItemId, Value], Value | None]] = ()
    # How many items it had, whether it got to them or not.
    size: int = 0
    # Whether the items are given. If a model made them up, those that two runs happen to share are no fair sample.
    has_dataset: bool = True
    # For spending: what each run spent beside its items.
    overheads: Sequence[float] = ()
    # For a score: a result of each item, and if possible one that fell short.
    results: Mapping[ItemId, Result] = field(default_factory=dict)
    # For an arm that may have stopped early: whether that was between repeats, or how many items it would have had.
    stops_by_run: bool = False
    planned_items: int = 0

    def first_runs(self, count: int) -> Series:
        look = self.by_run.look and self.by_run.look._replace(size=count)
        by_run = replace(self.by_run, rows=self.by_run.rows[:count], look=look)
        return replace(self, by_run=by_run, runs=self.runs[:count], overheads=self.overheads[:count])

    @property
    def items(self) -> dict[ItemId, None]:
        """Its items, if every run went through the same ones or was cut short in them."""
        found = dict.fromkeys(item for values, _ in self.runs for item in values)
        is_whole = all(lacking or len(values) == len(found) for values, lacking in self.runs)
        return found if is_whole and None not in found else {}

    @property
    def is_cut_short(self) -> bool:
        return bool(self.runs) and all(lacking for _, lacking in self.runs)

    def on(self, items: Sequence[ItemId], unseen: int = 0, size: int = 0) -> Sample:
        """Lay it out on these items and `unseen` more. Spending is given as for a run of `size` items."""
        rest: list[Value] = ["unscored"] * unseen
        rows = [[values.get(item, lacking or "unscored") for item in items] + rest for values, lacking in self.runs]
        if self.overheads:  # each item stands for a whole run of items like it, so that the mean is the run's total
            rows = [
                [extra + size * float(each) for each in row] for extra, row in zip(self.overheads, rows, strict=True)
            ]
        return replace(self.by_run, rows=rows, by_item=True)

    @property
    def own(self) -> Sample:
        items = list(self.items)
        size = self.size if self.is_cut_short else len(items)
        return (
            self.on(items, max(0, self.size - len(items)), self.planned_items or len(items))
            if size > 1
            else self.by_run
        )


class Pair(NamedTuple):
    ours: Sample
    theirs: Sample
    # The items that only one of the two has.
    left_out: int


def pair_up(ours: Series, theirs: Series) -> Pair:
    """Lay two arms out on the items that they share, or else by run. Items that a run never got to count as shared."""
    a, b = ours.items, theirs.items
    shared = [item for item in a | b if (item in a or ours.is_cut_short) and (item in b or theirs.is_cut_short)]
    left_out = count_items((a | b).keys() - {*shared}) if a and b else 0
    has_datasets = ours.has_dataset and theirs.has_dataset
    if len(shared) < 2 or (left_out and not has_datasets):
        return Pair(ours.by_run, theirs.by_run, left_out if has_datasets else 0)
    unseen = max(0, min(ours.size, theirs.size) - len(shared)) if ours.is_cut_short and theirs.is_cut_short else 0
    size, has_stopped = theirs.planned_items or len(b), ours.planned_items and theirs.planned_items
    # Where one has stopped before the other, no item was lost.
    left_out = 0 if has_stopped and len(shared) == min(len(a), len(b)) else left_out
    return Pair(ours.on(shared, unseen, size), theirs.on(shared, unseen, size), left_out)


def series_of(arms: Sequence[Arm], measure: str) -> list[Series]:
    return [_with_look(each, arm) for arm, each in zip(arms, _series(arms, measure), strict=True)]


def _with_look(series: Series, arm: Arm) -> Series:
    if (look := arm.look) is None:
        return series
    by_run, stops_by_run = replace(series.by_run, look=look), arm.stops_by_run
    return replace(series, by_run=by_run, stops_by_run=stops_by_run, planned_items=0 if stops_by_run else look.planned)


def _series(arms: Sequence[Arm], measure: str) -> list[Series]:
    if measure == SUCCESS:
        values: dict[str, Value] = {"succeeded": 1.0, "failed": "failed", "unfinished": "unscored"}
        return [Series(Sample([[values[run.record.outcome]] for run in arm.samples])) for arm in arms]
    if measure.startswith(SCORE):
        return _scores(arms, measure.removeprefix(SCORE))
    if measure == "time":
        return [Series(Sample([[c.seconds] for run in arm.samples if (c := run.record.compared)])) for arm in arms]
    return _spending(arms, measure)


def _scores(arms: Sequence[Arm], name: str) -> list[Series]:
    tasks = [arm.tasks_with(name) for arm in arms]
    ids, found = ItemIds(arms, tasks, name), []
    for arm, own in zip(arms, tasks, strict=True):
        scores = [each for run in arm.samples if own and (each := _run_scores(run.record, name)).values]
        is_reference = name in arm.pairwise_scores and arm.setup.is_first_of_sweep
        by_run = Sample(
            [each.values for each in scores], False, arm.has_single_answer(arm.ancestors(own)), is_reference
        )
        runs: list[tuple[Mapping[ItemId, Value], Value | None]] = []
        results: dict[ItemId, Result] = {}
        for each in scores:
            seen = dict(zip(ids.of([result for result, _ in each.seen]), each.seen, strict=True))
            values = {item: value for item, (_, value) in seen.items()}
            results |= {item: r for item, (r, _) in seen.items() if item not in results or results[item].has_passed}
            # Two tasks may use one id for different items, and then there are none to pair by.
            runs.append((values if len(values) == len(each.seen) else {None: 0.0}, next(iter(each.lacking), None)))
        records = (task for run in arm.samples for key, task in run.record.tasks.items() if key in own)
        size = max((sum(r.has_score(name) for r in task.results) + task.not_started for task in records), default=0)
        has_items = all(arm.setup.pipeline.tasks[key].for_each is not None for key in own)
        found.append(Series(by_run, runs if has_items else (), size, arm.has_dataset(own), (), results))
    # An arm that never got to its items would have had as many as the others.
    most = max(each.size for each in found)
    return [each if each.size else replace(each, size=most) for each in found]


def _run_scores(record: RunRecord, name: str) -> Scores:
    is_due = any(name in task.score_names for task in record.tasks.values())
    return run_scores(record, name) if is_due else Scores([], ["unscored"])


def _spending(arms: Sequence[Arm], measure: str) -> list[Series]:
    def amount(usage: Usage) -> float | None:
        return usage.list_usd if measure == "cost" else usage.tokens.total

    tasks = [[name for name, task in arm.setup.pipeline.tasks.items() if task.for_each is not None] for arm in arms]
    ids, found = ItemIds(arms, tasks, None), []
    for arm, own in zip(arms, tasks, strict=True):
        totals = [(run.record, amount(c)) for run in arm.samples if (c := run.record.compared)]
        # One unknown price leaves the arm without a cost.
        known = [(record, total) for record, total in totals if total is not None]
        known = known if len(known) == len(totals) else []
        runs, overheads = [], []
        for record, _ in known:
            shares: dict[ItemId, float] = defaultdict(float)
            for item, result in zip(ids.of(record.results), record.results, strict=True):
                shares[item] += amount(result.spending) or 0
            overheads.append(shares.pop(None, 0))
            runs.append((shares, None))
        by_run = Sample([[total] for _, total in known], False, arm.has_single_answer(list(arm.graph.needs)))
        found.append(Series(by_run, runs, 0, arm.has_dataset(own), overheads))
    return found
