"""Decides, look by look, which arms of a sweep can end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from runner.comparison.difference import difference
from runner.comparison.looks import looks
from runner.comparison.records import Difference
from runner.comparison.samples import Sample, Scale
from runner.spec.settings import SPENDING, Settings

# An arm is held against this many of those with the best means.
LEADERS = 2


class Observations(Protocol):
    def pair(self, ours: int, theirs: int, measure: str, size: int) -> tuple[Sample, Sample]:
        """Return two arms' first `size` items or repeats."""


class Decision(NamedTuple):
    # The items or repeats that count for the arm.
    size: int
    reason: str


def one_sided(arms: int) -> float:
    """Return the `comparisons` at which a false lead over the best arm, by any other, has the usual chance."""
    return (arms - 1) / 2


def is_behind(found: Difference | None, *, lower_is_better: bool) -> bool:
    return bool(
        found
        and found.low is not None
        and found.high is not None
        and (found.low > 0 if lower_is_better else found.high < 0)
    )


@dataclass
class StoppingRule:
    """Arms go by number, and the first is the baseline."""

    settings: Settings
    measures: Sequence[str]
    arms: int
    planned: int
    # How many scores share the chance of a false verdict.
    scores: int
    observations: Observations
    decisions: dict[int, Decision] = field(default_factory=dict)
    # By rival, or with stop=best under 0: the looks that have been taken.
    _taken: dict[int, int] = field(default_factory=dict)

    def advance(self, done: Sequence[int], is_closed: Sequence[bool]) -> None:
        """Take the looks that are due. `done` is each arm's finished prefix, which cannot grow if it `is_closed`."""
        if self.settings.stop == "best":
            self._advance_best(done, is_closed)
            return
        for rival in range(1, self.arms):
            while rival not in self.decisions and (size := self._next_look(rival, min(done[0], done[rival]))):
                found = {
                    each.verdict if (each := self._difference(rival, 0, m, size)) else "inconclusive"
                    for m in self.measures
                }
                if "inconclusive" not in found:
                    self.decisions[rival] = Decision(size, " and ".join(sorted(found)))
        if 0 not in self.decisions and len(self.decisions) == self.arms - 1:
            self.decisions[0] = Decision(max(each.size for each in self.decisions.values()), "its rivals are decided")

    def _next_look(self, key: int, available: int) -> int | None:
        """The last look needs no decision, since no work is left."""
        taken, sizes = self._taken.get(key, 0), looks(self.planned)[:-1]
        if taken == len(sizes) or sizes[taken] > available:
            return None
        self._taken[key] = taken + 1
        return sizes[taken]

    def _difference(self, ours: int, theirs: int, measure: str, size: int, comparisons: float = 0) -> Difference | None:
        samples = self.observations.pair(ours, theirs, measure, size)
        scale = Scale.of(samples, is_judged=measure not in SPENDING, lower_is_better=self.settings.minimises(measure))
        return difference(*samples, scale, comparisons or self.scores * (self.arms - 1), self.settings.tolerance)

    def _advance_best(self, done: Sequence[int], is_closed: Sequence[bool]) -> None:
        while live := [arm for arm in range(self.arms) if arm not in self.decisions]:
            # An arm that has failed or run out of budget holds the others up no longer.
            growing = [done[arm] for arm in live if not is_closed[arm]]
            if not (size := self._next_look(0, min(growing, default=max(done[arm] for arm in live)))):
                return
            present = [arm for arm in live if done[arm] >= size]
            self._drop(present, size)
            if len(left := [arm for arm in live if arm not in self.decisions]) == 1:
                self.decisions[left[0]] = Decision(size, "best")
            elif self.settings.tolerance and {*left} <= {*present} and self._are_equivalent(left, size):
                self.decisions |= dict.fromkeys(left, Decision(size, "equivalent"))

    def _drop(self, arms: list[int], size: int) -> None:
        (measure,), lower = self.measures, self.settings.minimises(self.measures[0])
        gaps = {arm: self._difference(arm, arms[0], measure, size) for arm in arms[1:]}
        values = dict.fromkeys(arms, 0.0) | {arm: gap.value for arm, gap in gaps.items() if gap}
        leaders = sorted(arms, key=values.__getitem__, reverse=not lower)[:LEADERS]
        for arm in (arm for arm in arms if arm not in leaders[:1]):
            found = (
                self._difference(arm, each, measure, size, one_sided(self.arms)) for each in leaders if each != arm
            )
            if any(is_behind(each, lower_is_better=lower) for each in found):
                self.decisions[arm] = Decision(size, "dropped")

    def _are_equivalent(self, arms: list[int], size: int) -> bool:
        found = (self._difference(a, b, self.measures[0], size) for a in arms for b in arms if a < b)
        return all(each and each.verdict == "equivalent" for each in found)
