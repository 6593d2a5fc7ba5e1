"""How often verdicts are wrong, in seeded simulations, and whether the figures are SciPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statistics_support import KINDS, about_five_percent, dataset, runs

from runner.comparison.difference import difference, estimate
from runner.comparison.samples import Scale


def against(ours, theirs, comparisons=1, **scale):
    return difference(ours, theirs, Scale.of([ours, theirs], **scale), comparisons)


def share_with_a_verdict(draw_arms, sweeps, wanted=("better", "worse")):
    rng, found = np.random.default_rng(6), 0
    for _ in range(sweeps):
        base, *others = arms = draw_arms(rng)
        scale = Scale.of(arms)
        found += any(difference(arm, base, scale, len(others)).verdict in wanted for arm in others)
    return found / sweeps


def equal_arms():
    """Name -> a function that draws one sweep."""
    cases = {}
    for kind, draw in KINDS.items():
        for sizes in ([2, 2], [3, 3], [5, 5], [10, 10], [30, 30], [3, 5], [2, 10], [3, 10], [5] * 5):
            cases[f"{kind}, runs {sizes}"] = lambda rng, d=draw, s=sizes: [runs(d(rng, n)) for n in s]
    for items, repeats, arms in ((3, 1, 2), (6, 1, 2), (8, 10, 2), (20, 1, 2), (20, 3, 4), (100, 1, 2)):

        def draw(rng, items=items, repeats=repeats, arms=arms):
            # Each arm has its own strong and weak items, which repeats only confirm.
            chance = np.clip(rng.random(items) + rng.normal(0, 0.3, (arms, items)), 0, 1)
            return [dataset(rng.random((repeats, items)) < own) for own in chance]

        cases[f"{items} items, {repeats} repeats, {arms} arms"] = draw
    cases["one draw decides all of a run's items"] = lambda rng: [
        dataset(rng.random((4, 30)) < rng.random((4, 1)), clustered_by_run=True) for _ in range(2)
    ]
    return cases


@pytest.mark.parametrize(
    "case",
    [
        "pass/fail, runs [3, 3]",
        "pass/fail, runs [10, 10]",
        "grades, runs [3, 10]",
        "normal, runs [5, 5, 5, 5, 5]",
        "8 items, 10 repeats, 2 arms",
        "one draw decides all of a run's items",
    ],
)
def test_equal_arms_rarely_get_a_verdict(case):
    assert share_with_a_verdict(equal_arms()[case], 600) <= about_five_percent(600)


@pytest.mark.slow
@pytest.mark.parametrize("case", equal_arms())
def test_equal_arms_rarely_get_a_verdict_in_any_design(case, record_property):
    record_property("false verdicts", share := share_with_a_verdict(equal_arms()[case], 3000))
    assert share <= about_five_percent(3000)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: [runs(rng.random(20) < chance) for chance in (0.3, 0.9)],
        lambda rng: [runs(rng.normal(mean, 1, 8)) for mean in (5, 7)],
        # Items differ far more than the arms do, so only pairing finds this.
        lambda rng: [
            dataset(hard + gain + rng.normal(0, 1, (1, 20))) for hard in [rng.normal(50, 9, 20)] for gain in (0, 1.3)
        ],
    ],
)
def test_a_planted_difference_is_found(draw):
    assert share_with_a_verdict(draw, 200, ["better"]) > 0.9


def test_the_repeats_that_it_asks_for_are_usually_enough():
    pilot = np.array([-1.2, 0.1, -0.3, 1.4, 0])
    pilot /= pilot.std(ddof=1)
    needed = against(runs(pilot + 10.7), runs(pilot + 10)).repeats_needed
    found = share_with_a_verdict(lambda rng: [runs(rng.normal(mean, 1, needed)) for mean in (10, 10.7)], 300)
    assert 0.7 < found < 0.9


def test_it_asks_for_items_when_repeats_cannot_help():
    base, arm = [0] * 5 + [1] * 5, [1, 1, 1, 0, 0, 0, 1, 1, 1, 1]
    found = against(dataset([arm] * 50), dataset([base] * 50))
    assert (found.verdict, found.repeats_needed) == ("inconclusive", None) and found.items_needed > 10
    assert found.p == pytest.approx(against(dataset([arm]), dataset([base])).p)


distinct = st.lists(st.integers(2, 10**6), min_size=6, max_size=24, unique=True).map(lambda v: np.array(v) + 0.5)


@settings(max_examples=40)
@given(distinct, st.integers(1, 5))
def test_untied_figures_are_scipys(values, comparisons):
    half, confidence = len(values) // 2, 1 - 0.05 / comparisons
    a, b = values[:half], values[half:]
    found, expected = against(runs(a), runs(b), comparisons), stats.ttest_ind(a, b, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval(confidence))
    )
    own = estimate(runs(a), Scale.of([runs(a)]))
    assert (own.low, own.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    b = b[:half]
    if len(set(abs(a - b))) == half:
        found, expected = against(dataset([a - 1, a + 1]), dataset([b]), comparisons), stats.ttest_rel(a, b)
        interval = expected.confidence_interval(confidence)
        assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *interval))


@pytest.mark.parametrize(("passed", "base", "n"), [(3, 0, 3), (4, 0, 4), (5, 1, 5), (9, 3, 10), (24, 14, 30)])
def test_pass_fail_figures_are_scipys_exact_ones(passed, base, n):
    a, b = (np.arange(n) < count for count in (passed, base))
    own = estimate(runs(a), Scale.of([runs(a)]))
    assert (own.low, own.high) == pytest.approx(stats.binomtest(passed, n).proportion_ci())
    fisher = stats.fisher_exact([[passed, n - passed], [base, n - base]]).pvalue
    assert against(runs(a), runs(b)).p == pytest.approx(fisher)
    mcnemar = stats.binomtest(passed - base, passed - base).pvalue
    assert against(dataset([a]), dataset([b])).p == pytest.approx(mcnemar)


marks = st.lists(st.sampled_from([0, 0.25, 1, 7, -2, "failed", "unscored"]), min_size=1, max_size=9)


@settings(max_examples=150)
@given(marks, marks)
def test_a_verdict_agrees_with_its_interval_and_reverses_with_the_arms(ours, theirs):
    found, back = against(runs(ours), runs(theirs)), against(runs(theirs), runs(ours))
    if found is None:
        assert {"unscored"} in (set(ours), set(theirs))
        return
    assert back.verdict == {"better": "worse", "worse": "better"}.get(found.verdict, "inconclusive")
    if found.low is not None:
        assert found.low <= found.value <= found.high
        assert (found.verdict != "inconclusive") == (found.p_adjusted < 0.05) == (found.low * found.high > 0)


def test_missing_scores_cannot_make_a_winner():
    base = runs([0] * 6 + [1] * 2)
    assert against(runs([1] * 8), base).verdict == "better"
    assert against(runs([1] * 8 + ["unscored"] * 8), base).verdict == "inconclusive"
    assert against(runs([1] * 8 + ["failed"] * 8), base).value == 0.25


def test_a_failure_is_the_worst_score_when_lower_is_better_too():
    found = against(runs([2, "failed"]), runs([4, 6]), lower_is_better=True)
    assert found.value == (2 + 6) / 2 - 5
