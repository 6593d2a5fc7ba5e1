"""How often a sweep that stops early is wrong, and what it saves, in seeded simulations of the product's rule."""

import numpy as np
import pytest
from scipy import stats
from statistics_support import KINDS, about_five_percent, dataset, runs

from benchmarks.early_stop import CASES, Sweep, power, share_of_calls
from runner.comparison.looks import Look, level, looks
from runner.spec.settings import Settings

SWEEPS = 400


def equal_arms():
    """Name -> a function that draws one sweep, and whether it stops between repeats."""
    cases = {}
    for kind, draw in KINDS.items():
        for repeats, arms in ((10, 2), (10, 5), (20, 3), (30, 2), (60, 2)):
            name = f"{kind}, {repeats} repeats, {arms} arms"
            cases[name] = lambda rng, d=draw, n=repeats, k=arms: [runs(d(rng, n)) for _ in range(k)], True
        for items, arms in ((12, 2), (30, 4), (100, 2), (300, 2)):
            name = f"{kind}, {items} items, {arms} arms"
            cases[name] = lambda rng, d=draw, n=items, k=arms: [dataset(d(rng, (1, n))) for _ in range(k)], False
    for items, repeats, arms in ((10, 10, 2), (20, 1, 2), (20, 3, 4), (100, 1, 2), (100, 3, 2), (50, 1, 8)):

        def draw(rng, items=items, repeats=repeats, arms=arms):
            # Each arm has its own strong and weak items, which repeats only confirm.
            chance = np.clip(rng.random(items) + rng.normal(0, 0.3, (arms, items)), 0, 1)
            return [dataset(rng.random((repeats, items)) < own) for own in chance]

        cases[f"{items} items, {repeats} repeats, {arms} arms"] = draw, False
    cases["one draw decides all of a run's items"] = (
        lambda rng: [dataset(rng.random((12, 30)) < rng.random((12, 1)), clustered_by_run=True) for _ in range(2)],
        True,
    )
    return cases


@pytest.mark.slow
@pytest.mark.parametrize("case", equal_arms())
def test_equal_arms_rarely_get_a_verdict_and_the_best_is_rarely_dropped(case, record_property):
    (draw, by_run), rng, verdicts, drops = equal_arms()[case], np.random.default_rng(6), 0, 0
    for _ in range(SWEEPS):
        arms = draw(rng)
        decided = Sweep(arms, Settings(stop="decided"), by_run)
        verdicts += any(each.verdict != "inconclusive" for each in decided.differences)
        # Among equals, the first is as good as any.
        drops += Sweep(arms, Settings(stop="best"), by_run).is_dropped(0)
    record_property("errors", (verdicts / SWEEPS, drops / SWEEPS))
    assert max(verdicts, drops) / SWEEPS <= about_five_percent(SWEEPS)


@pytest.mark.slow
@pytest.mark.parametrize(("base", "items"), [(0.6, 300), (1.0, 60), (1.0, 300)])
def test_an_arm_that_is_just_outside_the_tolerance_is_rarely_equivalent(base, items):
    rng, settings, wrong = np.random.default_rng(6), Settings(stop="decided", tolerance=0.1), 0
    for _ in range(SWEEPS):
        luck = rng.random((1, items))
        sweep = Sweep([dataset(luck < base), dataset(luck < base - 0.101)], settings)
        wrong += sweep.differences[0].verdict == "equivalent"
    assert wrong / SWEEPS <= about_five_percent(SWEEPS)


@pytest.mark.parametrize("planned", [10, 30, 100])
def test_t_tests_at_all_looks_together_spend_the_error_rate_and_no_more(planned):
    values, sizes = np.random.default_rng(6).normal(size=(100_000, planned)), np.array(looks(planned))
    sums, squares = values.cumsum(1)[:, sizes - 1], (values**2).cumsum(1)[:, sizes - 1]
    t = sums / np.sqrt((sizes * squares - sums**2) / (sizes - 1))
    bounds = stats.t.isf([level(0.05, Look(size, planned)) / 2 for size in sizes], sizes - 1)
    assert 0.045 < (abs(t) > bounds).any(1).mean() <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "rates", "tolerance", "target"), CASES[:3])
def test_it_saves_what_the_manual_says(stop, rates, tolerance, target):
    assert share_of_calls(stop, rates, tolerance, 120) <= target


@pytest.mark.slow
def test_it_finds_a_difference_nearly_as_often_as_a_full_sweep():
    stopped, full = power([0.6, 0.72], 100, 1000)
    assert 0.3 < full < 0.7 and stopped >= full - 0.05
