"""How each arm of a sweep stands while it runs."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from runner.comparison.arms import arm_name
from runner.store.folder import RunFolder
from runner.store.journal import Event, State
from runner.store.measures import Scores, score_value, worst_score
from runner.store.records import WORST_FIRST, RunRecord, Status, Usage

# A large run's scores take long to add up.
RESCORE_SECONDS = 1.0


@dataclass
class RunProgress:
    record: RunRecord
    # Until it ends.
    state: State | None
    items: int = 0
    done: set[str] = field(default_factory=set)
    _scores: dict[str, float | None] = field(default_factory=dict)
    _next_look: float = 0

    @property
    def scores(self) -> dict[str, float | None]:
        """The means of the results so far."""
        if self.state is None:
            return self.record.scores
        if time.monotonic() > self._next_look:
            self._scores, self._next_look = _running_scores(self.state), time.monotonic() + RESCORE_SECONDS
        return self._scores


def _running_scores(state: State) -> dict[str, float | None]:
    record, found = state.record, defaultdict[str, Scores](lambda: Scores([], []))
    for result in state.results.values():
        for name in record.tasks[result.task].score_names if result.task in record.tasks and not result.is_part else ():
            if result.has_score(name):
                found[name].seen.append((result, score_value(result, name)))
    return {name: each.mean(worst_score(record, name, each)) for name, each in found.items()}


@dataclass
class ArmProgress:
    name: str
    runs: dict[str, RunProgress] = field(default_factory=dict)
    # Why it has ended early.
    ending: str = ""

    @property
    def status(self) -> Status:
        statuses = {run.record.status for run in self.runs.values()}
        return next((each for each in ("running", *WORST_FIRST) if each in statuses), "pending")

    @property
    def usage(self) -> Usage:
        return Usage.sum(run.record for run in self.runs.values())

    @property
    def activity(self) -> str:
        runs = list(self.runs.values())
        parts = (
            [f"{sum(len(run.done) for run in runs):,}/{items:,}"] if (items := sum(run.items for run in runs)) else []
        )
        parts += [f"{sum(bool(run.record.ended and run.state is None) for run in runs)} runs"] if len(runs) > 1 else []
        running = dict.fromkeys(
            name for run in runs for name, task in run.record.tasks.items() if task.status == "running"
        )
        return ", ".join([*parts, *([self.ending] if self.ending else running)])

    @property
    def scores(self) -> str:
        means = defaultdict[str, list[float]](list)
        for name, score in (each for run in self.runs.values() for each in run.scores.items()):
            means[name] += [] if score is None else [score]
        return ", ".join(f"{name} {fmean(each):.3g}" for name, each in means.items() if each)


class SweepProgress:
    def __init__(self) -> None:
        self.arms: dict[object, ArmProgress] = {}

    def _arm(self, values: dict[str, str], otherwise: str = "") -> ArmProgress:
        return self.arms.setdefault(tuple(values.items()), ArmProgress(arm_name(values) or otherwise))

    def __call__(self, folder: RunFolder, event: Event) -> None:
        state, kind = folder.state, event["type"]
        if kind == "stopped":
            self._arm(event["arm"]).ending = f"ended after {event['size']:,}: {event['reason']}"
        if state.record.runs is not None or state.record.status == "skipped":
            return
        run = self._arm(state.record.arm, state.record.pipeline).runs.setdefault(
            folder.id, RunProgress(state.record, state)
        )
        run.record, run.state = (
            (state.record.model_copy(update={"tasks": {}}), None) if kind == "finished" else (state.record, state)
        )
        if kind == "started":
            run.items, run.done = 0, set()
        elif kind == "items":
            run.items += event["count"]
            run.done |= {
                unit
                for unit, each in state.results.items()
                if each.task == event["task"] and each.key and not each.is_part
            }
        elif kind == "result" and (result := state.results[event["result"]["unit"]]).key and not result.is_part:
            run.done.add(result.unit)
