"""What early stopping saves, and how often it errs: the product's own rule on simulated answers.

python -m benchmarks.early_stop [SWEEPS]
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from runner.comparison.difference import difference
from runner.comparison.looks import Look
from runner.comparison.samples import Sample, Scale
from runner.comparison.stopping_rule import StoppingRule, is_behind, one_sided
from runner.spec.settings import Settings

# How hard items are, in log-odds.
DIFFICULTY = np.random.default_rng(0).normal(0, 2, 20_000)
# The rule, each arm's pass rate, the tolerance, and the share of the calls that it may take.
CASES = [
    ("decided", [0.60, 0.45, 0.50, 0.72, 0.78], None, 0.33),
    ("best", [0.80, 0.70, 0.65, 0.62, 0.60, 0.55, 0.50, 0.40], None, 0.17),
    ("decided", [0.60] * 2, 0.1, 0.5),
    ("decided", [0.60] * 4, 0.1, 0.5),
]


def skill(rate: float) -> float:
    return optimize.brentq(lambda each: special.expit(each - DIFFICULTY).mean() - rate, -20, 20)


def answers(chance: np.random.Generator, skills: Sequence[float], items: int) -> list[Sample]:
    odds = special.expit(np.array(skills)[:, None] - chance.choice(DIFFICULTY, items))
    return [Sample([row], by_item=True) for row in (chance.random(odds.shape) < odds).astype(float).tolist()]


@dataclass
class Sweep:
    """Takes the place of real runs. Arms end between items, or with `by_run` between repeats."""

    arms: list[Sample]
    settings: Settings
    by_run: bool = False

    def __post_init__(self) -> None:
        self.planned, count = len(self.arms[0].rows if self.by_run else self.arms[0].rows[0]), len(self.arms)
        rule = StoppingRule(self.settings, ["score/s"], count, self.planned, 1, self)
        rule.advance([self.planned] * count, [True] * count)
        self.sizes = [rule.decisions[arm].size if arm in rule.decisions else self.planned for arm in range(count)]

    def pair(self, ours: int, theirs: int, measure: str, size: int) -> tuple[Sample, Sample]:
        def first(arm: Sample) -> Sample:
            rows = arm.rows[:size] if self.by_run else [row[:size] for row in arm.rows]
            return Sample(rows, arm.by_item, arm.clustered_by_run, look=Look(size, self.planned))

        return first(self.arms[ours]), first(self.arms[theirs])

    def against(self, ours: int, theirs: int, comparisons: float):
        pair = self.pair(ours, theirs, "", min(self.sizes[ours], self.sizes[theirs]))
        return difference(*pair, Scale.of(pair), comparisons, self.settings.tolerance)

    @property
    def share(self) -> float:
        return sum(self.sizes) / (self.planned * len(self.arms))

    @property
    def differences(self) -> list:
        return [self.against(arm, 0, len(self.arms) - 1) for arm in range(1, len(self.arms))]

    def is_dropped(self, arm: int) -> bool:
        others = (other for other in range(len(self.arms)) if other != arm)
        gaps = (self.against(arm, other, one_sided(len(self.arms))) for other in others)
        return any(is_behind(gap, lower_is_better=False) for gap in gaps)


def share_of_calls(stop: str, rates: Sequence[float], tolerance: float | None, sweeps: int) -> float:
    chance, skills, settings = np.random.default_rng(1), [*map(skill, rates)], Settings(stop=stop, tolerance=tolerance)
    return float(np.mean([Sweep(answers(chance, skills, 1000), settings).share for _ in range(sweeps)]))


def power(rates: Sequence[float], items: int, sweeps: int) -> tuple[float, float]:
    """Return how often the last arm is found better than the first: with stop=decided, and by a full sweep."""
    chance, skills, found = np.random.default_rng(2), [*map(skill, rates)], np.zeros(2)
    for _ in range(sweeps):
        arms = answers(chance, skills, items)
        full = difference(arms[-1], arms[0], Scale.of(arms), len(arms) - 1)
        stopped = Sweep(arms, Settings(stop="decided")).differences[-1]
        found += [each.verdict == "better" for each in (stopped, full)]
    return found[0] / sweeps, found[1] / sweeps


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    for stop, rates, tolerance, target in CASES:
        share = share_of_calls(stop, rates, tolerance, count)
        print(f"stop={stop} tolerance={tolerance} {rates}: {share:.1%} of the calls (target: at most {target:.0%})")
    for rates, items in (([0.6, 0.635], 1000), ([0.6, 0.65], 1000), ([0.6, 0.6, 0.6, 0.645], 1000), ([0.6, 0.72], 100)):
        print(
            "{} on {} items: power {:.1%}, and {:.1%} for a full sweep".format(
                rates, items, *power(rates, items, count)
            )
        )
