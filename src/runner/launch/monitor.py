"""Watches a sweep's results as they come, and ends each arm when the stopping rule says so."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from runner.comparison.arms import Arm, Run
from runner.comparison.looks import Look
from runner.comparison.samples import Sample, pair_up, series_of
from runner.comparison.stopping_design import deciding_measures, stopped_fan_out
from runner.comparison.stopping_rule import Decision, StoppingRule
from runner.executors.base import JobSet
from runner.graph.definition import run_definition
from runner.spec.base import digest
from runner.spec.settings import SCORE
from runner.store.folder import RunFolder
from runner.store.measures import Value, score_value
from runner.store.records import Result, RunRecord


@dataclass
class _Watched:
    folder: RunFolder
    arm: int
    repeat: int
    # Whether it will add nothing more, and whether it has reached its items.
    is_closed: bool
    has_begun: bool = False
    # By place in the order: its value of each measure. `done` places from the start have one.
    values: dict[int, dict[str, Value | None]] = field(default_factory=dict)
    done: int = 0
    # Once it has ended, where arms end between repeats.
    record: RunRecord | None = None


class Monitor:
    def __init__(self, job_set: JobSet) -> None:
        top, due = job_set.top, {folder.id: job.spec for folder, job in job_set.jobs}
        self._top, self._spec = top, job_set.jobs[0][1].spec
        self._runs: dict[str, _Watched] = {}
        self._arms: dict[tuple[tuple[str, str], ...], list[_Watched]] = defaultdict(list)
        for folder in top.runs():
            created = folder.created()
            own = self._arms[key := tuple(created["arm"].items())]
            own.append(_Watched(folder, list(self._arms).index(key), created["repeat"], folder.id not in due))
            self._runs[folder.id] = own[-1]
        self._by_arm, settings = list(self._arms.values()), self._spec.settings
        self.task = stopped_fan_out(self._spec.pipeline, settings)
        self._measures = deciding_measures(self._spec.pipeline, settings)
        specs = [due.get(runs[0].folder.id) or runs[0].folder.spec() for runs in self._by_arm]
        rule = [getattr(settings, key) for key in ("stop", "tolerance", "seed", "objective", "lower_is_better")]
        self._basis = digest([rule, [run_definition(spec, settings=False) for spec in specs]])
        self._decisions = {arm: Decision(*each) for arm, each in top.state.stops[self._basis].items()}
        self._rule: StoppingRule | None = None
        # The items that wait for their turn, earliest place first, and how many have one.
        self._waiting: list[tuple[int, int, str, asyncio.Future[bool]]] = []
        self._tickets, self._active = count(), 0
        self._changed = asyncio.Event()
        if self.task is None:
            self._start_rule(settings.repeats)
            for run in (run for run in self._runs.values() if run.is_closed):
                self.leave(run.folder.id)

    def _start_rule(self, planned: int) -> None:
        scores = {name for task in self._spec.pipeline.tasks.values() for name in task.all_scores}
        settings, arms = self._spec.settings, len(self._by_arm)
        self._rule = StoppingRule(settings, self._measures, arms, planned, len(scores), self, self._decisions)

    def skips(self, run: str) -> bool:
        return self.task is None and self.has_ended(run, self._runs[run].repeat)

    def has_ended(self, run: str, place: int) -> bool:
        decision = self._decisions.get(self._runs[run].arm)
        return decision is not None and place >= decision.size

    def begin(self, run: str, items: list[Any]) -> None:
        self._runs[run].has_begun = True
        if self._rule is None:
            self._start_rule(len(items))
            for other in (each for each in self._runs.values() if each.is_closed):
                self._load(other, items)
        self._advance()

    def _load(self, run: _Watched, items: list[Any]) -> None:
        """Take the values of a run that this command leaves as it is."""
        task, redact = run.folder.read().tasks.get(self.task or ""), run.folder.project.redact
        results = defaultdict[str, list[Result]](list)
        for result in reversed(task.results) if task else ():
            results[digest(result.unmasked(redact).item)].append(result)
        for place, item in enumerate(items if results else ()):
            if found := results[digest(item)]:
                self._note(run, place, found.pop())

    @asynccontextmanager
    async def turn(self, run: str, place: int) -> AsyncIterator[None]:
        if self.has_ended(run, place):
            yield
            return
        granted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (place, next(self._tickets), run, granted))
        try:
            self._grant()
            await granted
            yield
        finally:
            self._active -= not granted.cancelled() and granted.done() and granted.result()
            # Only once this worker has asked for its next item, which may come before those that wait.
            asyncio.get_running_loop().call_soon(self._grant)

    def _grant(self) -> None:
        """Give out the free turns. Until all runs have begun, none may take more than its share."""
        room = self._spec.settings.concurrency
        have_begun = all(run.has_begun or run.is_closed for run in self._runs.values())
        while self._waiting and self._active < room and (have_begun or self._waiting[0][0] < room / len(self._runs)):
            if not (granted := heapq.heappop(self._waiting)[3]).done():
                self._active += 1
                granted.set_result(True)

    def report(self, run: str, place: int, result: Result) -> None:
        done = self._runs[run].done
        self._note(self._runs[run], place, result)
        if self._runs[run].done > done:
            self._advance()

    def _note(self, run: _Watched, place: int, result: Result) -> None:
        if result.status not in ("interrupted", "waiting"):
            run.values[place] = {measure: _value(result, measure) for measure in self._measures}
        while run.done in run.values:
            run.done += 1

    @asynccontextmanager
    async def settled(self, run: str) -> AsyncIterator[None]:
        self.leave(run)
        while self._runs[run].arm not in self._decisions and not all(each.is_closed for each in self._runs.values()):
            self._changed.clear()
            await self._changed.wait()
        yield

    def leave(self, run: str) -> None:
        watched = self._runs[run]
        watched.is_closed = True
        if self.task is None and (record := watched.folder.read()).status != "skipped":
            watched.record = record
        self._advance()
        self._changed.set()

    def _advance(self) -> None:
        known = len(self._decisions)
        if self._rule:
            closed = [self._is_stuck(runs) for runs in self._by_arm]
            self._rule.advance([self._done(runs) for runs in self._by_arm], closed)
        for number, (size, reason) in list(self._decisions.items())[known:]:
            arm = dict(list(self._arms)[number])
            self._top.append("stopped", basis=self._basis, number=number, arm=arm, size=size, reason=reason)
            self._changed.set()
        for place, _, run, granted in self._waiting if len(self._decisions) > known else ():
            if self.has_ended(run, place) and not granted.done():
                granted.set_result(False)
        self._grant()

    def _done(self, runs: list[_Watched]) -> int:
        if self.task:
            return min(run.done for run in runs)
        return next((number for number, run in enumerate(runs) if run.record is None), len(runs))

    def _is_stuck(self, runs: list[_Watched]) -> bool:
        done = self._done(runs)
        return any(run.is_closed and run.done == done for run in runs) if self.task else done == len(runs)

    def pair(self, ours: int, theirs: int, measure: str, size: int) -> tuple[Sample, Sample]:
        both = [self._by_arm[ours], self._by_arm[theirs]]
        if self.task is None:
            arms = [Arm("", [Run(run.folder, run.record) for run in runs[:size] if run.record]) for runs in both]
            return pair_up(*series_of(arms, measure))[:2]
        assert self._rule
        rows = [[[run.values[place][measure] for place in range(size)] for run in runs] for runs in both]
        # An item that a condition has skipped has no value.
        shared = [place for place, column in enumerate(zip(*rows[0], *rows[1], strict=True)) if None not in column]
        a, b = (
            Sample([[row[place] or 0.0 for place in shared] for row in own], True, look=Look(size, self._rule.planned))
            for own in rows
        )
        return a, b


def _value(result: Result, measure: str) -> Value | None:
    if not result.has_score(name := measure.removeprefix(SCORE)) and measure.startswith(SCORE):
        return None
    if measure.startswith(SCORE):
        return score_value(result, name)
    amount = result.spending.list_usd if measure == "cost" else result.spending.tokens.total
    return "unscored" if result.is_inconclusive or amount is None else amount
