"""Scores drawn by chance, for simulated sweeps."""

import numpy as np
from scipy import stats

from runner.comparison.samples import Sample

KINDS = {
    "pass/fail": lambda rng, size: rng.random(size) < 0.5,
    "mostly pass": lambda rng, size: rng.random(size) < 0.85,
    "grades": lambda rng, size: rng.choice(5, size, p=[0.05, 0.05, 0.2, 0.5, 0.2]) / 4,
    "normal": lambda rng, size: rng.normal(10, 2, size),
    "skewed": lambda rng, size: rng.lognormal(0, 1, size),
}


def runs(values):
    return Sample([[value if isinstance(value, str) else float(value)] for value in values])


def dataset(table, clustered_by_run=False):
    return Sample(np.asarray(table, float).tolist(), by_item=True, clustered_by_run=clustered_by_run)


def about_five_percent(sweeps):
    """What a test that is wrong exactly 5% of the time stays under, in 999 of 1,000 simulations."""
    return stats.binom.ppf(0.999, sweeps, 0.05) / sweeps
