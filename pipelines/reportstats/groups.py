"""Statistics for a table of samples: every measure, for each group and each breakdown."""

from collections import defaultdict
from math import sqrt
from statistics import fmean, median
from typing import Any

from pipelines.reportstats.margins import student_t
from pipelines.reportstats.markdown import cell, section, table
from pipelines.reportstats.measures import Measure


def describe_by(keys: list[Any], measure: Measure) -> dict[Any, dict[str, Any]]:
    grouped: dict[Any, list[float | None]] = defaultdict(list)
    for row, value in zip(measure.rows, measure.values, strict=True):
        grouped[keys[row]].append(value)
    return {key: _describe(grouped[key]) for key in sorted(grouped)}


def _describe(column: list[float | None]) -> dict[str, Any]:
    values = [value for value in column if value is not None]
    n, mean = len(values), fmean(values) if values else 0.0
    stats: dict[str, Any] = {"n": n, "missing": len(column) - n}
    stats |= dict.fromkeys(["mean", "margin", "median", "min", "max"])
    if values:
        stats |= {"mean": mean, "median": median(values), "min": min(values), "max": max(values)}
    if n > 1:
        stats["margin"] = student_t(n) * sqrt(sum((value - mean) ** 2 for value in values) / (n - 1) / n)
    return {key: float(f"{value:.10g}") if isinstance(value, float) else value for key, value in stats.items()}


def overall_table(title: str, group_by: str, stats: dict[str, dict[str, Any]]) -> str:
    header = [group_by or "group", *next(iter(stats.values()))]
    return section(title, table([header, *([group, *figures.values()] for group, figures in stats.items())]))


def breakdown_table(title: str, label: str, groups: list[str], levels: list[str], measure: Measure) -> str:
    stats, names = describe_by(list(zip(groups, levels, strict=True)), measure), sorted(set(levels))

    def mean(group: str, level: str) -> str | None:
        figures = stats.get((group, level))
        return f"{cell(figures['mean'])} (n={figures['n']})" if figures else None

    rows = [[group, *(mean(group, level) for level in names)] for group in sorted(set(groups))]
    return section(f"{title}: mean by {label}", table([[label, *names], *rows]))
