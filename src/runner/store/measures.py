"""A run's scores and spending. run.json, the terminal, MLflow and `compare` all get their values from here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from runner.spec.base import digest
from runner.store.records import Result, RunRecord, Spending, TaskRecord, Usage

Value = float | Literal["failed", "unscored"]


@dataclass(frozen=True)
class Scores:
    """One score of one run, with nothing left out: a failure and a missing score are values too."""

    seen: list[tuple[Result, Value]]
    # What stands for the results that the run never got to.
    lacking: list[Value]

    @property
    def values(self) -> list[Value]:
        return [*(value for _, value in self.seen), *self.lacking]

    def mean(self, worst: float) -> float | None:
        known = [worst if isinstance(value, str) else value for value in self.values if value != "unscored"]
        return fmean(known) if has_mean(self.values) else None


def has_mean(values: Sequence[Value]) -> bool:
    """Where the rest is unscored, failures alone would give the worst score to work that nobody has scored."""
    return any(not isinstance(value, str) for value in values) or (bool(values) and "unscored" not in values)


def score_range(values: Iterable[Value]) -> tuple[float, float]:
    """Return the ends of a score's range, as far as its values show them."""
    numbers = [0, *(value for value in values if not isinstance(value, str))]
    return (0, 1) if min(numbers) == 0 and max(numbers) <= 1 else (min(numbers), max(numbers))


def worst_score(record: RunRecord, name: str, scores: Scores) -> float:
    """Return what a failure counts as in this run."""
    return record.worst_scores.get(name, score_range(scores.values)[name in record.lower_is_better])


def blamed_tasks(record: RunRecord) -> set[str]:
    """Name the tasks that the agent failed, and those that such a task comes before."""
    found: set[str] = set()
    for name, task in record.tasks.items():
        if task.is_agents_failure or not found.isdisjoint(task.needs):
            found.add(name)
    return found


def _task_scores(task: TaskRecord, name: str, is_blamed: bool) -> Scores:
    if task.results:
        seen = [(result, score_value(result, name)) for result in task.results if result.has_score(name)]
        return Scores(seen, ["unscored"] * task.not_started)
    if task.is_done:
        return Scores([], [])
    if name in task.default_scores:
        return Scores([], ["unscored" if (score := task.default_scores[name]) is None else score])
    # A task that its agent's own failure kept from running has failed. Items that never started have not.
    return Scores([], ["failed" if is_blamed and not task.has_items else "unscored"] * max(1, task.not_started))


def score_value(result: Result, name: str) -> Value:
    if verdict := result.scores.get(name):
        return "unscored" if verdict.score is None else verdict.score
    return "failed" if result.is_agents_failure else "unscored"


def counted_score(result: Result, name: str, worst: float) -> float | None:
    """Return what a result adds to a score's mean."""
    value = score_value(result, name)
    return worst if value == "failed" else None if value == "unscored" else value


def run_scores(record: RunRecord, name: str) -> Scores:
    blamed = blamed_tasks(record)
    parts = [_task_scores(task, name, key in blamed) for key, task in record.tasks.items() if name in task.score_names]
    return parts[0] if len(parts) == 1 else Scores(_by_item(parts), [each for part in parts for each in part.lacking])


def _by_item(parts: Sequence[Scores]) -> list[tuple[Result, Value]]:
    """Combine the values that several tasks gave one item for the same score."""
    groups: dict[object, list[tuple[Result, Value]]] = defaultdict(list)
    for part in parts:
        copies: Counter[str] = Counter()
        for result, value in part.seen:
            copies[item := result.unit if result.key is None else digest(result.item)] += 1
            groups[item, copies[item]].append((result, value))
    return [(group[0][0], _combined([value for _, value in group])) for group in groups.values()]


def _combined(values: list[Value]) -> Value:
    numbers = [value for value in values if not isinstance(value, str)]
    return fmean(numbers) if len(numbers) == len(values) else "failed" if "failed" in values else "unscored"


def measure_task(record: RunRecord, task: TaskRecord, worst: Mapping[str, float], *, is_blamed: bool = False) -> None:
    scores = {name: each for name in task.score_names if (each := _task_scores(task, name, is_blamed)).values}
    task.scores = {name: each.mean(worst.get(name, worst_score(record, name, each))) for name, each in scores.items()}
    is_cut_short = task.status == "interrupted" or task.not_started or any(r.is_inconclusive for r in task.results)
    spent = [result.spending for result in task.results]
    share = len(spent) / task.planned if task.planned and spent else 1
    whole = Spending.of(Usage.sum(spent).scaled(1 / share), max((each.seconds for each in spent), default=0))
    task.compared = None if is_cut_short and task.status != "succeeded" else whole


def working_seconds(results: Iterable[Result]) -> float:
    """Return the time in which any of this work was under way. The clock would also count a stop before a resume."""
    total = end = 0.0
    for each in sorted((r for r in results if r.started and not (r.cached or r.has_parts)), key=lambda r: r.started):
        total += max(0, each.started + each.seconds - max(end, each.started))
        end = max(end, each.started + each.seconds)
    return round(total, 3)


def longest_chain(record: RunRecord) -> float:
    """Return the time that counts. The clock would count the queue behind other runs, and miss cache hits."""
    ends: dict[str, float] = {}
    for name, task in record.tasks.items():
        own = max((result.spending.seconds for result in task.results), default=0)
        ends[name] = own + max((ends.get(need, 0) for need in task.needs), default=0)
    return max(ends.values(), default=0)


def measure(record: RunRecord) -> None:
    """Fill in the scores and the compared spending of a run that has ended, and of its tasks."""
    names = dict.fromkeys(name for task in record.tasks.values() for name in task.score_names)
    scores = {name: each for name in names if (each := run_scores(record, name)).values}
    worst, blamed = {name: worst_score(record, name, each) for name, each in scores.items()}, blamed_tasks(record)
    record.scores = {name: each.mean(worst[name]) for name, each in scores.items()}
    for name, task in record.tasks.items():
        measure_task(record, task, worst, is_blamed=name in blamed)
    parts = [task.compared for task in record.tasks.values() if task.compared]
    did_all_work = record.outcome != "unfinished" and len(parts) == len(record.tasks) > 0
    record.compared = Spending.of(Usage.sum(parts), longest_chain(record)) if did_all_work else None
    record.reused = Usage.sum(result.cached.usage for result in record.work if result.cached)
