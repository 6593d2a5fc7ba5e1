"""What each arm's runs measured, with nothing left out: a failure and a missing score are values too."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Literal, NamedTuple

from runner.graph.order import Graph
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.spec.sweep import SCORE
from runner.store.folder import RunFolder
from runner.store.records import Result, RunRecord, Usage, unit_name

Value = float | Literal["failed", "unscored"]
# The task, and its item's key and hash. Both are empty for a task without items.
Place = tuple[str, str, str]
SUCCESS = "success"


@dataclass
class Run:
    folder: RunFolder
    record: RunRecord

    @property
    def outcome(self) -> Literal["succeeded", "failed", "unfinished"]:
        """A run has failed only if its agent did. An outage, a refused account or a budget leaves it unfinished."""
        if self.record.status == "failed" and any(task.is_agents_failure for task in self.record.tasks.values()):
            return "failed"
        return "succeeded" if self.record.status == "succeeded" else "unfinished"

    @property
    def did_all_work(self) -> bool:
        """Otherwise it would look cheap and quick for what it left undone."""
        is_whole = all(
            not task.not_started and task.status != "interrupted" and not any(r.is_inconclusive for r in task.results)
            for task in self.record.tasks.values()
        )
        return self.outcome == "succeeded" or (self.outcome == "failed" and is_whole)

    @property
    def results(self) -> list[Result]:
        return self.record.results


@dataclass
class Arm:
    name: str
    runs: list[Run] = field(default_factory=list)

    @cached_property
    def spec(self) -> RunSpec:
        return self.runs[0].folder.spec()

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.spec.pipeline)

    @cached_property
    def samples(self) -> list[Run]:
        """The runs that began, less those that only repeat another one from the cache."""
        found: dict[object, Run] = {}
        for run in self.runs:
            drawn = [result for result in run.results if (result.cached or result).usage.calls]
            work = frozenset((r.cached.run if r.cached else run.record.id, r.fingerprint) for r in drawn)
            if run.record.tasks:
                found.setdefault(work or run.record.id, run)
        return list(found.values())

    @property
    def scores(self) -> list[str]:
        return [SCORE + name for task in self.spec.pipeline.tasks.values() for name in task.scores]

    def draws_once(self, tasks: Sequence[str]) -> bool:
        """Whether a model does one of these tasks once per run. Its luck then falls on all items alike."""
        specs = [self.spec.pipeline.tasks[name] for name in tasks]
        return any(task.kind in ("prompt", "team") and task.for_each is None for task in specs)


class Filled(NamedTuple):
    """Each run's mean, and each item's values."""

    runs: list[float]
    items: list[list[float]]


@dataclass
class Sample:
    """One measure of one arm: a row per run, and a column per item when all runs had the same items."""

    rows: list[list[Value]]
    by_item: bool = False
    shared_luck: bool = False

    def count(self, kind: Value) -> int:
        return sum(row.count(kind) for row in self.rows)

    def filled(self, failed: float, unscored: float | None) -> Filled:
        """With no stand-in, what is unscored is left out."""
        stand_in = {"failed": failed, "unscored": unscored}
        rows = [[stand_in[value] if isinstance(value, str) else value for value in row] for row in self.rows]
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
    samples = []
    for arm, own, runs in zip(arms, tasks, found, strict=True):
        rows: list[list[Value]] = []
        for seen, lacks in runs:
            by_item: dict[tuple[str, ...], list[Value]] = defaultdict(list)
            for place, value in seen.items():
                by_item[place[1:]].append(value)
            if items:
                rows.append([_merged(by_item.get(item) or lacks[:1] or ["unscored"]) for item in items])
            elif seen or lacks:
                rows.append([*seen.values(), *lacks])
        upstream = [each for each in arm.graph.needs if any(arm.graph.precedes(each, task) for task in own)]
        samples.append(Sample(rows, bool(items), arm.draws_once(upstream)))
    return samples


def _run_scores(arm: Arm, run: Run, tasks: list[str], name: str) -> tuple[dict[Place, Value], list[Value]]:
    """The scores, and what stands for those that the run never got to."""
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
            causes = [
                each for each in records if each == own or (each in arm.graph.needs and arm.graph.precedes(each, own))
            ]
            has_failed = arm.spec.pipeline.tasks[own].for_each is None and any(
                records[c].is_agents_failure for c in causes
            )
            lacks.append("failed" if has_failed else "unscored")
    return seen, lacks


def _merged(values: list[Value]) -> Value:
    """Several tasks may give one item the same score."""
    numbers = [value for value in values if not isinstance(value, str)]
    return fmean(numbers) if len(numbers) == len(values) else "failed" if "failed" in values else "unscored"


def _common_items(runs: list[tuple[set[tuple[str, str]], object]]) -> list[tuple[str, str]]:
    """The dataset, if every run went through the same one or was cut short in it."""
    items = set[tuple[str, str]]().union(*(seen for seen, _ in runs))
    is_dataset = len(items) > 1 and ("", "") not in items and all(lacks or seen == items for seen, lacks in runs)
    return sorted(items) if is_dataset else []


def _spending(arms: Sequence[Arm], measure: str) -> list[Sample]:
    ended = [[run for run in arm.samples if run.did_all_work] for arm in arms]
    if measure == "time":
        return [Sample([[_seconds(run, arm)] for run in runs]) for arm, runs in zip(arms, ended, strict=True)]
    shares = [[_item_shares(run, measure) for run in runs] for runs in ended]
    items = _common_items([(set(each), None) for runs in shares for each in runs])
    samples = []
    for arm, runs, own in zip(arms, ended, shares, strict=True):
        rows: list[list[Value]] = []
        for run, share in zip(runs, own, strict=True):
            total = _amount(Usage.sum([run.record, run.record.reused]), measure)
            if total is None:  # one unknown price leaves the arm without a cost
                rows = []
                break
            # Each item stands for a whole run of items like it, so that the mean is the run's total.
            rest = total - (_amount(run.record.indexing, measure) or 0) - sum(share.values())
            rows.append([rest + len(items) * share[item] for item in items] or [rest + sum(share.values())])
        samples.append(Sample(rows, bool(items), arm.draws_once(list(arm.graph.needs))))
    return samples


def _amount(usage: Usage, measure: str) -> float | None:
    return usage.list_usd if measure == "cost" else usage.tokens.total


def _item_shares(run: Run, measure: str) -> dict[tuple[str, str], float]:
    shares: dict[tuple[str, str], float] = defaultdict(float)
    for result in (result for result in run.results if result.key is not None):
        shares[_place(result)[1:]] += _amount((result.cached or result).usage, measure) or 0
    return shares


def _seconds(run: Run, arm: Arm) -> float:
    """The longest chain of work. The clock would also count the queue behind other runs, and miss cache hits."""
    earlier: Counter[str] = Counter()
    if any(result.attempt > 1 for result in run.results):
        last = {result.unit: result.attempt for result in run.results}
        for result in (event["result"] for event in run.folder.events() if event["type"] == "result"):
            unit = unit_name(result["task"], result.get("key"))
            if result["status"] == "failed" and result.get("attempt", 0) < last.get(unit, 0):
                earlier[unit] += result.get("seconds", 0)
    ends: dict[str, float] = {}
    for name, needs in arm.graph.needs.items():
        results = run.record.tasks[name].results if name in run.record.tasks else []
        own = max(((result.cached or result).seconds + earlier[result.unit] for result in results), default=0)
        ends[name] = own + max((ends[need] for need in needs), default=0)
    return max(ends.values())
