"""An arm of a comparison, and its runs."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from runner.comparison.looks import Look
from runner.comparison.setup import Setup
from runner.comparison.stopping_design import stopped_fan_out
from runner.graph.items import item_sources
from runner.graph.order import Graph
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.records import RunRecord

MAX_VALUE_CHARS = 40


@dataclass
class Run:
    # None for a run of a saved baseline.
    folder: RunFolder | None
    record: RunRecord

    @cached_property
    def spec(self) -> RunSpec:
        assert self.folder
        return self.folder.spec()


@dataclass
class Arm:
    name: str
    runs: list[Run] = field(default_factory=list)
    # For an arm of a saved baseline.
    saved: Setup | None = None
    # The runs that it did not need, since its sweep stopped early.
    skipped: int = 0

    @cached_property
    def setup(self) -> Setup:
        if self.saved:
            return self.saved
        first, versions = self.runs[0], dict[object, Run]()
        for run in self.samples or [first]:
            versions.setdefault(run.record.manifest.get("pipeline"), run)
        leader = first.folder.child(f"{first.record.sweep}.0") if first.folder and first.record.sweep else None
        is_first = bool(leader and leader.created().get("arm") == first.record.arm)
        return Setup.of([run.spec for run in versions.values()], is_first_of_sweep=is_first)

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.setup.pipeline)

    @cached_property
    def samples(self) -> list[Run]:
        """The runs that began, less those that only repeat another one from the cache."""
        found: dict[object, Run] = {}
        for run in self.runs:
            drawn = [result for result in run.record.work if (result.cached or result).usage.calls]
            work = frozenset((r.cached.run if r.cached else run.record.id, r.fingerprint) for r in drawn)
            if run.record.tasks:
                found.setdefault(work or run.record.id, run)
        return list(found.values())

    @cached_property
    def stops_by_run(self) -> bool:
        setup = self.setup
        is_stoppable = setup.settings.stop != "never" and self.runs[0].record.sweep is not None
        return is_stoppable and stopped_fan_out(setup.pipeline, setup.settings) is None

    @cached_property
    def look(self) -> Look | None:
        """How far it has got, if its sweep may stop early."""
        if self.stops_by_run:
            return Look(len(self.runs), self.setup.settings.repeats)
        tasks = (task for run in self.runs for task in run.record.tasks.values() if task.planned)
        return min((Look(len(task.results) + task.not_started, task.planned) for task in tasks), default=None)

    @property
    def top(self) -> str:
        """The id of its sweep, or else of its first run."""
        return self.runs[0].record.sweep or self.runs[0].record.id

    @property
    def scores(self) -> list[str]:
        return [name for task in self.setup.pipeline.tasks.values() for name in task.all_scores]

    @property
    def pairwise_scores(self) -> set[str]:
        return {name for task in self.setup.pipeline.tasks.values() for name in task.pairwise_scores}

    def tasks_with(self, score: str) -> list[str]:
        return [name for name, task in self.setup.pipeline.tasks.items() if score in task.all_scores]

    def ancestors(self, tasks: Collection[str]) -> list[str]:
        return [each for each in self.graph.needs if any(self.graph.precedes(each, task) for task in tasks)]

    def has_dataset(self, tasks: Sequence[str]) -> bool:
        """Whether the items of these tasks are given, and not made up by a model."""
        sources = {source for name in tasks for source in item_sources(self.setup.pipeline.tasks[name])}
        specs = [self.setup.pipeline.tasks[name] for name in (*sources, *self.ancestors(sources))]
        return not any(task.calls_model for task in specs)

    def has_single_answer(self, tasks: Sequence[str]) -> bool:
        """Whether a model does one of these tasks once per run. Its one answer then affects all items alike."""
        specs = [self.setup.pipeline.tasks[name] for name in tasks]
        return any(task.calls_model and task.for_each is None for task in specs)


def arm_name(arm: Mapping[str, str]) -> str:
    return " ".join(map(_short, arm.values()))


def _short(value: str) -> str:
    if re.fullmatch(r"-?\d+\.\d{9,}(e-?\d+)?", value):  # as a sampler draws them
        return f"{float(value):.3g}"
    line = " ".join(value.split()) or "''"
    half = MAX_VALUE_CHARS // 2
    return line if len(line) <= MAX_VALUE_CHARS else f"{line[:half]}…{line[1 - half :]}"
