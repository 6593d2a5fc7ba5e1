"""An arm of a comparison, and its runs."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from runner.graph.order import Graph
from runner.spec.run import RunSpec
from runner.spec.settings import SCORE
from runner.store.folder import RunFolder
from runner.store.records import Result, RunRecord, Usage

MAX_VALUE_CHARS = 40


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

    def attempts_at(self, result: Result) -> list[Result]:
        """List the result and the agent's own failed tries at it, but not what a stop, outage or edit undid."""
        earlier = self._failed.get(result.unit, []) if result.attempt > 1 else []
        same = [each for each in earlier if each.fingerprint == result.fingerprint and each.attempt < result.attempt]
        return [result, *(each for each in same if each.is_agents_failure)]

    def usage_of(self, result: Result) -> Usage:
        if self.record.tasks[
            result.task
        ].members:  # a team goes on from where it was, so its work before a resume counts
            return self._spent[result.unit]
        return Usage.sum((each.cached or each).usage for each in self.attempts_at(result))

    @cached_property
    def _spent(self) -> dict[str, Usage]:
        found: dict[str, Usage] = defaultdict(Usage)
        for event in self.folder.events():
            if event["type"] == "spent" and not event["judge"]:
                found[event["unit"]].add(Usage.model_validate(event["usage"]))
        return found

    @cached_property
    def _failed(self) -> dict[str, list[Result]]:
        found = defaultdict(list)
        for event in self.folder.events():
            if event["type"] == "result" and event["result"]["status"] == "failed":
                result = Result.model_validate(event["result"])
                found[result.unit].append(result)
        return found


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
            drawn = [result for result in run.record.results if (result.cached or result).usage.calls]
            work = frozenset((r.cached.run if r.cached else run.record.id, r.fingerprint) for r in drawn)
            if run.record.tasks:
                found.setdefault(work or run.record.id, run)
        return list(found.values())

    @property
    def scores(self) -> list[str]:
        return [SCORE + name for task in self.spec.pipeline.tasks.values() for name in task.scores]

    def has_single_answer(self, tasks: Sequence[str]) -> bool:
        """Whether a model does one of these tasks once per run. Its one answer then affects all items alike."""
        specs = [self.spec.pipeline.tasks[name] for name in tasks]
        return any((task.uses.agent or task.uses.team) and task.for_each is None for task in specs)


def arm_name(arm: Mapping[str, str]) -> str:
    return " ".join(map(_short, arm.values()))


def _short(value: str) -> str:
    if re.fullmatch(r"-?\d+\.\d{9,}(e-?\d+)?", value):  # as a sampler draws them
        return f"{float(value):.3g}"
    line = " ".join(value.split()) or "''"
    half = MAX_VALUE_CHARS // 2
    return line if len(line) <= MAX_VALUE_CHARS else f"{line[:half]}…{line[1 - half :]}"
