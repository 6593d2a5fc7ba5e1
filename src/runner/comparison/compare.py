"""Measures each arm, and holds it against the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

from runner.comparison import stats
from runner.comparison.arms import Arm
from runner.comparison.objective import best_arms
from runner.comparison.records import ArmFigures, Comparison, Difference, Estimate, Finding
from runner.comparison.samples import SUCCESS, Sample, Scale, pair_up, series_of
from runner.comparison.scorers import unlike_scores
from runner.engine.baseline import TIE
from runner.errors import UserError, unknown
from runner.spec.settings import SCORE, SPENDING
from runner.store.records import Usage


def compare(
    arms: Sequence[Arm], baseline: str | None = None, lower_is_better: Sequence[str] = (), *, groups: int = 1
) -> Comparison:
    """`groups` is how many such comparisons share the chance of a false verdict."""
    base, figures = _baseline(arms, baseline), [_counts(arm) for arm in arms]
    names = dict.fromkeys(name for arm in arms for name in arm.scores if _has_values(arm, name, arms))
    scores, unlike = [SCORE + name for name in names], unlike_scores(arms, arms[base])
    for name in lower_is_better:
        if SCORE + name not in scores:
            raise UserError(f"lower_is_better: {unknown('score', name, [s.removeprefix(SCORE) for s in scores])}")
    lower = {*lower_is_better, *(name for arm in arms for name in arm.setup.settings.lower_is_better)}
    found = Comparison(
        baseline=arms[base].name,
        scripted=any(run.record.scripted for arm in arms for run in arm.runs),
        judged=[*scores, *([SUCCESS] if any(arm.failed for arm in figures) else [])],
        lower_is_better=[score for score in scores if score.removeprefix(SCORE) in lower],
        pairwise=[SCORE + name for name in names if any(name in arm.pairwise_scores for arm in arms)],
        arms=figures,
        objective=list(arms[0].setup.settings.objective),
        best=best_arms(arms),
    )
    for family in (found.judged, SPENDING):
        for measure in family:
            series, is_lower = series_of(arms, measure), measure in found.lower_is_better
            scale = Scale.of(
                [each.by_run for each in series], is_judged=family is not SPENDING, lower_is_better=is_lower
            )
            for number, (arm, own) in enumerate(zip(found.arms, series, strict=True)):
                arm.measures[measure] = estimate(own.own, scale)
                if measure.startswith(SCORE) and (why := unlike[number].get(measure.removeprefix(SCORE))):
                    arm.not_compared[measure] = why
                elif number != base:
                    ours, theirs, left_out = pair_up(own, series[base])
                    if diff := difference(ours, theirs, scale, groups * len(family) * (len(arms) - 1)):
                        arm.differences[measure] = diff.model_copy(update={"left_out": left_out})
    for arm in found.rivals:
        arm.verdict = _overall(arm)
    return found


def _has_values(arm: Arm, score: str, arms: Sequence[Arm]) -> bool:
    """A pairwise score says something only beside another arm of its own sweep."""
    return score not in arm.pairwise_scores or sum(other.top == arm.top for other in arms) > 1


def _baseline(arms: Sequence[Arm], wanted: str | None) -> int:
    """Find the baseline by its name, its swept values as typed, or one of its runs."""
    for number, arm in enumerate(arms):
        if wanted in (None, arm.name):
            return number
    words, found = set((wanted or "").replace(",", " ").split()), []
    for number, arm in enumerate(arms):
        swept, records = arm.runs[0].record.arm, [run.record for run in arm.runs]
        known = {*swept.values(), *map("=".join, swept.items()), *(r.id for r in records), *(r.sweep for r in records)}
        found += [number] if wanted in known or (words and words <= known) else []
    if len(found) > 1:
        raise UserError(f"--baseline '{wanted}' fits several arms. Name one, such as '{arms[found[0]].name}'.")
    if not found:
        raise UserError(f"--baseline: {unknown('arm', wanted or '', [arm.name for arm in arms])}")
    return found[0]


def _counts(arm: Arm) -> ArmFigures:
    began = [run.record for run in arm.runs if run.record.tasks]
    billed = Usage.sum(began).cost_usd
    return ArmFigures(
        name=arm.name,
        runs=[run.record.id for run in arm.runs],
        failed=[run.record.id for run in arm.runs if run.record.outcome == "failed"],
        unfinished=[run.record.id for run in arm.runs if run.record.outcome == "unfinished"],
        duplicates=len(began) - len(arm.samples),
        estimated=Usage.sum(each for run in began for each in (run, run.reused)).estimated,
        billed_usd=billed / len(began) if began and billed is not None else None,
    )


def _overall(arm: ArmFigures) -> Finding:
    """Combine an arm's verdicts. Better on one score and worse on another is for the user to weigh."""
    found = {each.verdict for each in arm.differences.values()} & {"better", "worse"}
    return "inconclusive" if len(found) != 1 else "better" if "better" in found else "worse"


def estimate(sample: Sample, scale: Scale) -> Estimate:
    runs, items = sample.filled(scale.worst, None)
    found = Estimate(n=len(sample.rows), items=len(items) or None)
    found.failed, found.unscored = sample.count("failed"), sample.count("unscored")
    if not runs:
        return found
    views = [[fmean(item) for item in items if item]] if sample.by_item else []
    views += [runs] if sample.clustered_by_run or not views else []
    found.mean = fmean(runs)
    if sample.is_reference:
        return found
    intervals = [stats.mean_interval(view, is_share=scale.is_share) for view in views]
    if known := [] if None in intervals else list(filter(None, intervals)):
        low, high = min(found.mean, *(low for low, _ in known)), max(found.mean, *(high for _, high in known))
        found.low, found.high = (max(low, 0), min(high, 1)) if scale.is_share else (low, high)
    return found


def difference(ours: Sample, theirs: Sample, scale: Scale, comparisons: int) -> Difference | None:
    """Compare two samples. All `comparisons` share the chance of a false verdict equally (Bonferroni)."""
    alpha = stats.ALPHA / comparisons
    seen = _Test.of(ours, theirs, scale, None, None)
    if seen is None:
        return None
    found = Difference(value=seen.diffs[0].value, confidence=1 - alpha, paired=seen.pairs is not None)
    found.items = len(seen.pairs) if seen.pairs else None
    # A verdict must stand whatever the missing scores were.
    against = in_favour = seen
    if ours.count("unscored") or theirs.count("unscored"):
        against = _Test.of(ours, theirs, scale, scale.worst, scale.best) or seen
        in_favour = _Test.of(ours, theirs, scale, scale.best, scale.worst) or seen
    tests = [seen, against, in_favour]
    if all(test.is_bounded for test in tests):
        ends = [end for test in tests for end in test.interval(scale, alpha)]
        found.low, found.high = min(ends), max(ends)
        diffs = [diff for test in tests for diff in test.diffs]
        found.p = max(diff.p for diff in diffs) if len({diff.value > 0 for diff in diffs}) == 1 else 1
        found.p_adjusted = min(1, found.p * comparisons)
        found.verdict = _verdict(found.low, found.high, scale)
    found.may_be_worse = against.is_bounded and _verdict(*against.interval(scale, alpha), scale) == "worse"
    if found.verdict == "inconclusive":
        found.repeats_needed, found.items_needed = seen.needs(alpha)
    return found


def _verdict(low: float, high: float, scale: Scale) -> Finding:
    if low <= 0 <= high:
        return "inconclusive"
    if not scale.is_judged:
        return "higher" if low > 0 else "lower"
    return "better" if (low > 0) == (scale.best > scale.worst) else "worse"


@dataclass(frozen=True)
class _Test:
    """A difference across items, across runs, or both when a run's items are correlated."""

    across_items: stats.Difference | None
    across_runs: stats.Difference | None
    pairs: Sequence[tuple[list[float], list[float]]] | None
    repeats: tuple[int, int]
    are_runs_paired: bool = False

    @classmethod
    def of(
        cls, ours: Sample, theirs: Sample, scale: Scale, our_unscored: float | None, their_unscored: float | None
    ) -> _Test | None:
        a, b = ours.filled(scale.worst, our_unscored), theirs.filled(scale.worst, their_unscored)
        if not a.runs or not b.runs:
            return None
        pairs = [(x, y) for x, y in zip(a.items, b.items, strict=True) if x and y] or None
        by_items = pairs and stats.paired([fmean(x) for x, _ in pairs], [fmean(y) for _, y in pairs])
        needs_runs = not pairs or ours.clustered_by_run or theirs.clustered_by_run
        is_pairwise = ours.is_reference or theirs.is_reference
        if is_pairwise and needs_runs:  # each run is one contest, so the two arms are no separate samples
            count = len(b.runs if ours.is_reference else a.runs)
            sides = [[TIE] * count if own.is_reference else each.runs for own, each in ((ours, a), (theirs, b))]
            return cls(by_items or None, stats.paired(*sides), pairs, (count, count), is_pairwise)
        by_runs = stats.unpaired(a.runs, b.runs) if needs_runs else None
        return cls(by_items or None, by_runs, pairs, (len(a.runs), len(b.runs)))

    @property
    def diffs(self) -> list[stats.Difference]:
        return [diff for diff in (self.across_items, self.across_runs) if diff]

    @property
    def is_bounded(self) -> bool:
        return all(math.isfinite(diff.safe_error) for diff in self.diffs)

    def interval(self, scale: Scale, alpha: float) -> tuple[float, float]:
        ends = [diff.value + side * diff.margin(alpha) for diff in self.diffs for side in (-1, 1)]
        if not scale.is_share:
            return min(ends), max(ends)
        if not any(ends):  # a few equal scores do not show that the arms are equal
            unseen = stats.unseen_share(len(self.pairs) if self.pairs else min(self.repeats), alpha)
            return -unseen, unseen
        return max(min(ends), -1), min(max(ends), 1)

    def needs(self, alpha: float) -> tuple[int | None, int | None]:
        """Estimate the repeats and items needed, if there is a difference that more data could confirm."""
        repeats = items = None
        if (diff := self.across_runs) and diff.p >= alpha:
            repeats = stats.repeats_needed(diff, harmonic_mean(self.repeats), alpha, is_paired=self.are_runs_paired)
        if (diff := self.across_items) and self.pairs and diff.value and diff.p >= alpha:
            more, items = stats.paired_needs(diff, self.pairs, alpha)
            repeats = max(filter(None, (repeats, more)), default=None)
        return repeats, items
