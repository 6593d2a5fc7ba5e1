"""An arm's mean, and its difference from another's, each with its interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import sub
from statistics import fmean, harmonic_mean

from runner.comparison import stats
from runner.comparison.looks import Look, level, looks
from runner.comparison.records import Difference, Estimate, Finding
from runner.comparison.samples import Sample, Scale, Series, pair_up
from runner.engine.baseline import TIE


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
    intervals = [stats.mean_interval(view, level(stats.ALPHA, sample.look), is_share=scale.is_share) for view in views]
    if known := [] if None in intervals else list(filter(None, intervals)):
        low, high = min(found.mean, *(low for low, _ in known)), max(found.mean, *(high for _, high in known))
        found.low, found.high = (max(low, 0), min(high, 1)) if scale.is_share else (low, high)
    return found


def series_difference(
    ours: Series, theirs: Series, scale: Scale, comparisons: float, tolerance: float | None = None
) -> Difference | None:
    """Compare two arms. Those that stop between repeats are compared at the first look that decides, or the last."""
    pairs, found = [(ours, theirs)], None
    if ours.stops_by_run and theirs.stops_by_run and (a := ours.by_run.look) and (b := theirs.by_run.look):
        sizes = [size for size in looks(a.planned) if size <= min(a.size, b.size)]
        pairs = [(ours.first_runs(size), theirs.first_runs(size)) for size in sizes] or pairs
    for pair in pairs:
        *samples, left_out = pair_up(*pair)
        if found := difference(samples[0], samples[1], scale, comparisons, tolerance):
            found.left_out = left_out
            if found.verdict != "inconclusive":
                break
    return found


def _level(alpha: float, *samples: Sample) -> float:
    own = [sample.look for sample in samples if sample.look]
    return min((level(alpha, Look(min(each.size for each in own), look.planned)) for look in own), default=alpha)


def difference(
    ours: Sample, theirs: Sample, scale: Scale, comparisons: float, tolerance: float | None = None
) -> Difference | None:
    """Compare two samples. All `comparisons` share the chance of a false verdict equally (Bonferroni)."""
    alpha = _level(stats.ALPHA / comparisons, ours, theirs)
    seen = _Test.of(ours, theirs, scale, None, None)
    if seen is None:
        return None
    found = Difference(
        value=seen.diffs[0].value, confidence=1 - stats.ALPHA / comparisons, paired=seen.pairs is not None
    )
    found.items = len(seen.pairs) if seen.pairs else None
    # A verdict must stand whatever the missing scores were.
    against = in_favour = seen
    if ours.count("unscored") or theirs.count("unscored"):
        against = _Test.of(ours, theirs, scale, scale.worst, scale.best) or seen
        in_favour = _Test.of(ours, theirs, scale, scale.best, scale.worst) or seen
    tests = [seen] if against is in_favour is seen else [seen, against, in_favour]
    if all(test.is_bounded for test in tests):
        ends = [end for test in tests for end in test.interval(scale, alpha)]
        found.low, found.high = min(ends), max(ends)
        diffs = [diff for test in tests for diff in test.diffs]
        found.p = max(diff.p for diff in diffs) if len({diff.value > 0 for diff in diffs}) == 1 else 1
        found.p_adjusted = min(1, found.p * stats.ALPHA / alpha)
        found.verdict = _verdict(found.low, found.high, scale)
        is_inside = tolerance and scale.is_judged and -tolerance <= found.low and found.high <= tolerance
        # Any two shares are within 1 of each other, so that would say nothing.
        if (
            tolerance
            and is_inside
            and not (scale.is_share and tolerance >= 1)
            and all(test.is_within(tolerance, scale, alpha) for test in tests)
        ):
            found.verdict = "equivalent"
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
    # Run by run, where runs are observations.
    run_differences: Sequence[float] = ()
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
            return cls(
                by_items or None,
                stats.paired(*sides),
                pairs,
                (count, count),
                [*map(sub, *sides, strict=True)],
                is_pairwise,
            )
        by_runs = stats.unpaired(a.runs, b.runs) if needs_runs else None
        return cls(
            by_items or None,
            by_runs,
            pairs,
            (len(a.runs), len(b.runs)),
            [*map(sub, a.runs, b.runs, strict=False)] * needs_runs,
        )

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

    def is_within(self, margin: float, scale: Scale, alpha: float) -> bool:
        views = [[fmean(a) - fmean(b) for a, b in self.pairs or ()], self.run_differences]
        return all(stats.is_within(view, margin, abs(scale.best - scale.worst), alpha) for view in views if view)

    def needs(self, alpha: float) -> tuple[int | None, int | None]:
        """Estimate the repeats and items needed, if there is a difference that more data could confirm."""
        repeats = items = None
        if (diff := self.across_runs) and diff.p >= alpha:
            repeats = stats.repeats_needed(diff, harmonic_mean(self.repeats), alpha, is_paired=self.are_runs_paired)
        if (diff := self.across_items) and self.pairs and diff.value and diff.p >= alpha:
            more, items = stats.paired_needs(diff, self.pairs, alpha)
            repeats = max(filter(None, (repeats, more)), default=None)
        return repeats, items
