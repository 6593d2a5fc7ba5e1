"""When a sweep that may stop early looks at its data, and how sure it must be at each look.

This is alpha spending (Lan and DeMets). The intervals of all looks hold together (Jennison and Turnbull), so the one
at which a sweep stops is valid, however that look was chosen.
"""

import math
from bisect import bisect_right
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

FIRST_LOOK, GROWTH = 6, 1.12
# The share of the error rate that the looks before the last one have, and how it leans to the later ones among them.
EARLY_SHARE, LEAN = 0.36, 0.25
# From look to look, a t statistic of few values wanders more than a z statistic. An early level is cut by n/(n + this).
SMALL_SAMPLE = 6
GRID_POINTS, BISECTIONS = 241, 24


class Look(NamedTuple):
    """How many items or repeats an arm has done, of how many."""

    size: int
    planned: int


@cache
def looks(planned: int) -> tuple[int, ...]:
    sizes = [planned]
    while (size := math.floor(sizes[-1] / GROWTH)) >= FIRST_LOOK:
        sizes.append(size)
    return tuple(reversed(sizes))


def level(alpha: float, look: Look | None) -> float:
    """Return the two-sided level to test at, for an error rate of `alpha` over all looks."""
    if look is None:
        return alpha
    return _levels(alpha, look.planned)[max(0, bisect_right(looks(look.planned), look.size) - 1)]


@cache
def _levels(alpha: float, planned: int) -> list[float]:
    import scipy.special

    sizes = looks(planned)
    weights = np.array(sizes[:-1], float) ** LEAN
    shares = [*(EARLY_SHARE * weights / weights.sum()), 1 - EARLY_SHARE] if len(sizes) > 1 else [1]
    # The z statistic's possible values at the last look, and the chance of each without an earlier stop.
    points, chances, before, found = np.zeros(1), np.ones(1), 0, []
    for size, share in zip(sizes, shares, strict=True):
        centres, spread = points * math.sqrt(before / size), math.sqrt(1 - before / size)
        low, high = 0.0, 10.0
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            crossing = 2 * chances @ scipy.special.ndtr((centres - middle) / spread)
            low, high = (middle, high) if crossing > alpha * share else (low, middle)
        found.append(2 * NormalDist().cdf(-high) * (1 if size == planned else size / (size + SMALL_SAMPLE)))
        edges = np.linspace(-high, high, GRID_POINTS + 1)
        chances = np.diff(scipy.special.ndtr((edges[:, None] - centres) / spread), axis=0) @ chances
        points, before = (edges[1:] + edges[:-1]) / 2, size
    return found
