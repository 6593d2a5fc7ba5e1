"""What early stopping saves, and how often it errs: the product's own rule on simulated answers, then real sweeps.

python -m benchmarks.early_stop [SIMULATED_SWEEPS [REAL_SWEEPS]]
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import optimize, special

from runner.comparison.difference import difference
from runner.comparison.looks import Look
from runner.comparison.samples import Sample, Scale
from runner.comparison.stopping_rule import StoppingRule, is_behind, one_sided
from runner.mock_model.messages import Reply, Request
from runner.mock_model.server import MockModelServer
from runner.spec.settings import Settings

ITEMS = 1000
# How hard items are, in log-odds.
DIFFICULTY = np.random.default_rng(0).normal(0, 2, 20_000)
# The rule, each arm's pass rate, the tolerance, and the share of the calls that it may take.
CASES = [
    ("decided", [0.60, 0.45, 0.50, 0.72, 0.78], None, 0.33),
    ("best", [0.80, 0.70, 0.65, 0.62, 0.60, 0.55, 0.50, 0.40], None, 0.17),
    ("decided", [0.60] * 2, 0.1, 0.5),
    ("decided", [0.60] * 4, 0.1, 0.5),
]
POWER_CASES = [([0.6, 0.635], 1000), ([0.6, 0.65], 1000), ([0.6, 0.6, 0.6, 0.645], 1000), ([0.6, 0.72], 100)]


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
    return float(np.mean([Sweep(answers(chance, skills, ITEMS), settings).share for _ in range(sweeps)]))


def power(rates: Sequence[float], items: int, sweeps: int) -> tuple[float, float]:
    """Return how often the last arm is found better than the first: with stop=decided, and by a full sweep."""
    chance, skills, found = np.random.default_rng(2), [*map(skill, rates)], np.zeros(2)
    for _ in range(sweeps):
        arms = answers(chance, skills, items)
        full = difference(arms[-1], arms[0], Scale.of(arms), len(arms) - 1)
        stopped = Sweep(arms, Settings(stop="decided")).differences[-1]
        found += [each.verdict == "better" for each in (stopped, full)]
    return found[0] / sweeps, found[1] / sweeps


def real_sweep(stop: str, rates: Sequence[float], tolerance: float | None, seed: int) -> tuple[float, float]:
    """Return the share of the calls that a loopback model got, and the share that counted. Wrong answers are slower."""
    arms, calls = answers(np.random.default_rng(seed), [*map(skill, rates)], ITEMS), []

    def respond(request: Request) -> Reply:
        calls.append(asked := request.texts_from("user")[0])
        arm, item = map(int, asked.split())
        return Reply("yes", delay=0.05) if arms[arm].rows[0][item] else Reply("no", delay=0.2)

    task = {"for_each": list(range(ITEMS)), "plugins": "none", "prompt": "{{ inputs.arm }} {{ item }}"}
    pipeline = {"inputs": {"arm": 0}, "tasks": {"ask": task | {"scores": {"right": {"match": "yes"}}}}}
    words = [f"inputs.arm=range({len(rates)})", f"stop={stop}", f"tolerance={json.dumps(tolerance)}", f"seed={seed}"]
    with tempfile.TemporaryDirectory() as folder, closing(MockModelServer(respond)) as server:
        Path(folder, "pipelines").mkdir()
        Path(folder, "pipelines/p.yaml").write_text(json.dumps(pipeline))
        command = [sys.executable, "-m", "runner", "-m", "pipeline=p", "mlflow.enabled=false", *words, "--json"]
        env = os.environ | {"DEEPSEEK_BASE_URL": server.url, "DEEPSEEK_API_KEY": "sk-benchmark-0123456789"}
        runs = json.loads(subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True).stdout)
    counted = sum(len(run["tasks"]["ask"]["results"]) for run in runs)
    return len(calls) / (ITEMS * len(rates)), counted / (ITEMS * len(rates))


def main(simulated: int = 500, real: int = 3) -> None:
    for stop, rates, tolerance, target in CASES:
        print(f"stop={stop} tolerance={tolerance} {rates} (target: at most {target:.0%} of the calls)")
        print(f"  simulated: {share_of_calls(stop, rates, tolerance, simulated):.1%}")
        for seed in range(real):
            print("  real: {:.1%}, and {:.1%} counted".format(*real_sweep(stop, rates, tolerance, seed)))
    for rates, items in POWER_CASES:
        stopped, full = power(rates, items, simulated)
        print(f"{rates} on {items} items: power {stopped:.1%}, and {full:.1%} for a full sweep")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
