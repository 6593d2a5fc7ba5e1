"""Means and differences with their intervals.

These are t intervals. Where values tie, as pass/fail and graded scores do, a few of them can agree by chance and leave
a t-test far too sure. An interval is then widened until it is no surer than the exact permutation test.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from statistics import fmean

import numpy as np
import scipy  # it loads `special` on first use, and scipy.stats would take several times as long
from numpy.typing import NDArray

from runner.comparison.text_report import roughly

ALPHA = 0.05
POWER = 0.8
# With more arrangements than this there are enough distinct values, or enough values, for the t-test.
MAX_ARRANGEMENTS = 200_000
STAKES = 200
Values = Sequence[float]


@dataclass(frozen=True)
class Difference:
    """An estimated difference."""

    value: float
    # The standard error, and what it is once ties are allowed for. Infinite when nothing can be said.
    error: float = math.inf
    safe_error: float = math.inf
    df: float = 1

    @property
    def p(self) -> float:
        if not self.value or not 0 < self.safe_error < math.inf:
            return float(not self.value or self.safe_error > 0)
        return float(2 * scipy.special.stdtr(self.df, -abs(self.value) / self.safe_error))

    def margin(self, alpha: float) -> float:
        return _t(self.df, alpha) * self.safe_error

    def error_needed(self, alpha: float) -> float:
        """Return the standard error at which a true difference of this size is usually found."""
        return abs(self.value) / float(scipy.special.ndtri(1 - alpha / 2) + scipy.special.ndtri(POWER))


def mean_interval(values: Values, alpha: float, *, is_share: bool) -> tuple[float, float] | None:
    """Return the interval of a mean. `is_share` says that every value lies from 0 to 1."""
    n, mean = len(values), fmean(values)
    if n < 2:
        return None
    if is_share and set(values) <= {0, 1}:  # Clopper-Pearson
        passed = sum(values)
        low = scipy.special.betaincinv(passed, n - passed + 1, alpha / 2) if passed else 0
        return float(low), float(scipy.special.betaincinv(passed + 1, n - passed, 1 - alpha / 2) if passed < n else 1)
    if is_share and not variance(values):
        unseen = unseen_share(n, alpha)
        return mean - unseen * mean, mean + unseen * (1 - mean)
    margin = _t(n - 1, alpha) * math.sqrt(variance(values) / n)
    return mean - margin, mean + margin


def unseen_share(n: int, alpha: float) -> float:
    """Return how much of a population may differ although n draws from it all agreed."""
    return float(1 - (alpha / 2) ** (1 / n))


def paired(values: Values, baseline: Values) -> Difference:
    differences = [_tidy(a - b) for a, b in zip(values, baseline, strict=True)]
    n, mean = len(differences), _tidy(fmean(differences))
    if n < 2:
        return Difference(mean)
    error = math.sqrt(variance(differences) / n)
    sizes = Counter(abs(each) for each in differences if each)
    exact = _sign_flip_p(sizes, n * mean) if len(sizes) < n else None
    return Difference(mean, error, max(error, _error_for(exact, mean, n - 1)), n - 1)


def unpaired(values: Values, baseline: Values) -> Difference:
    """Estimate a difference by Welch's test."""
    n, m, mean = len(values), len(baseline), _tidy(fmean(values) - fmean(baseline))
    if min(n, m) < 2:
        return Difference(mean)
    ours, theirs = variance(values) / n, variance(baseline) / m
    error = safe = math.sqrt(ours + theirs)
    df = error**4 / (ours**2 / (n - 1) + theirs**2 / (m - 1)) if error else n + m - 2
    pooled = Counter(map(_tidy, (*values, *baseline)))
    has_ties = len(pooled) < n + m
    if has_ties or 2 * min(n, m) <= max(n, m):
        # A small arm may show no spread by chance, so it is not trusted to have less than both together.
        spread = (ours * n * (n - 1) + theirs * m * (m - 1)) / (n + m - 2)
        safe = max(error, math.sqrt(spread * (1 / n + 1 / m)))
    if has_ties:
        safe = max(safe, _error_for(_shuffle_p(pooled, n, mean * n * m / (n + m)), mean, df))
    return Difference(mean, error, safe, df)


def is_within(differences: Values, margin: float, width: float, alpha: float) -> bool:
    """Whether their mean surely lies within the margin, given that none can be larger than `width`.

    A t interval knows only of the values that were seen, and is far too narrow when large differences are rare. This is
    the empirical likelihood test, which allows for values at the ends of the range.
    """
    if margin >= width:
        return True
    values, counts = np.unique(np.asarray(differences), return_counts=True)
    stakes = np.linspace(0, 1, STAKES, endpoint=False)[:, None] / (width - margin)
    evidence = min((np.log1p(stakes * (margin - side * values)) @ counts).max() for side in (-1, 1))
    return bool(2 * evidence > scipy.special.ndtri(alpha / 2) ** 2)


def repeats_needed(diff: Difference, repeats: float, alpha: float, *, is_paired: bool = False) -> int | None:
    """Estimate the repeats that each arm needs in a test across runs. With no spread known, the fewest possible."""
    fewest = next(n for n in count(2) if 2 / (2**n if is_paired else math.comb(2 * n, n)) < alpha)
    if math.isinf(diff.error):
        return fewest
    if not diff.value:
        return None
    return roughly(max(fewest, repeats + 1, 1 + repeats * (diff.error / diff.error_needed(alpha)) ** 2))


def paired_needs(
    diff: Difference, pairs: Sequence[tuple[Values, Values]], alpha: float
) -> tuple[int | None, int | None]:
    """Estimate the repeats or else the items needed. Repeats average out chance, but not how items differ."""
    n, fewest = len(pairs), math.floor(math.log2(2 / alpha)) + 1
    if math.isinf(diff.error):
        return None, fewest
    noise = [variance(a) / len(a) + variance(b) / len(b) for a, b in pairs if min(len(a), len(b)) > 1]
    if n >= fewest and noise and fmean(noise):
        room = n * diff.error_needed(alpha) ** 2 - max(0, n * diff.error**2 - fmean(noise))
        repeats = fmean(min(len(a), len(b)) for a, b in pairs)
        if room > 0:
            return roughly(max(repeats + 1, repeats * fmean(noise) / room)), None
    return None, roughly(max(fewest, n + 1, 2 + n * (diff.safe_error / diff.error_needed(alpha)) ** 2))


def variance(values: Values) -> float:
    mean = fmean(values)
    return math.fsum(_tidy(value - mean) ** 2 for value in values) / (len(values) - 1)


def _tidy(value: float) -> float:
    """Round off the floating-point error that would hide a tie."""
    return round(value, 12)


def _t(df: float, alpha: float) -> float:
    return float(-scipy.special.stdtrit(df, alpha / 2))


def _error_for(p: float | None, difference: float, df: float) -> float:
    """Return the standard error at which a t-test gives this p. Past a half, p says nothing about the spread."""
    return 0 if p is None else abs(difference) / _t(df, min(max(p, 1e-100), 0.5))


def _sign_flip_p(sizes: Counter[float], total: float) -> float | None:
    if not (ways := _subsets(sizes)):
        return None
    _, sums, weights = ways
    return _tail(2 * sums - sums.max(), weights, total)


def _shuffle_p(pooled: Counter[float], n: int, excess: float) -> float | None:
    """Compute the exact p. `excess` is how far the sum of the arm's n values lies from what is expected."""
    if not (ways := _subsets(pooled)):
        return None
    counts, sums, weights = ways
    expected = n * fmean(pooled.elements())
    return _tail(sums[counts == n] - expected, weights[counts == n], excess)


Array = NDArray[np.float64]


def _subsets(values: Counter[float]) -> tuple[Array, Array, Array] | None:
    """List each way to pick some of these values: how many, their sum, and the log of how often it occurs."""
    if sum(math.log(copies + 1) for copies in values.values()) > math.log(MAX_ARRANGEMENTS):
        return None
    counts = sums = weights = np.zeros(1)
    for value, copies in values.items():
        picked = np.arange(copies + 1.0)
        counts, sums = np.add.outer(counts, picked).ravel(), np.add.outer(sums, picked * value).ravel()
        weights = np.add.outer(weights, -scipy.special.betaln(picked + 1, copies - picked + 1)).ravel()
    return counts, sums, weights


def _tail(statistics: Array, log_weights: Array, seen: float) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights[np.abs(statistics) >= abs(seen) * (1 - 1e-6)].sum() / weights.sum())
