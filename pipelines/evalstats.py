"""Statistics for the `report` pipeline: every measure, for each group and each breakdown."""

import re
from collections import defaultdict
from math import sqrt
from pathlib import Path
from statistics import fmean, median
from typing import Any

from pipelines.figures import read_column
from runner.errors import UserError, unknown
from runner.limits import DATA_BYTES
from runner.tables import parse_csv
from runner.text import read_text

GROUP = re.compile(r"model|system|variant|method|agent|persona|模型|系统|方案|方法", re.IGNORECASE)
IDENTIFIER = re.compile(r"(^|[_\s])(id|no|index|seed|year)$|^#$|编号|序号|年份", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?total|average|mean|合计|总计|平均值?", re.IGNORECASE)
MOST_GROUPS, MOST_LEVELS, MOST_BREAKDOWNS, MOST_MEASURES = 200, 12, 3, 40
# Student's t for a 95% interval, for 1 to 9 degrees of freedom.
SMALL_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)

Column = list[float | None]


def summarise(workspace: Path, file: str, group_by: str = "", name: str = "") -> dict[str, Any]:
    name = name or file
    if Path(name).suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl"):
        raise UserError(f"{name} is not a CSV file. Save it as CSV.")
    rows = parse_csv(read_text(workspace / file, DATA_BYTES, name), name)
    if rows and TOTAL.fullmatch(next(cell for cell in rows[-1].values() if cell).rstrip(":：")):
        rows.pop()
    if not rows:
        raise UserError(f"{name} has a header and no data.")
    columns = {title: [row[title] for row in rows] for title in rows[0]}
    if group_by and group_by not in columns:
        raise UserError(f"inputs.group_by: {unknown('column', group_by, columns)}")
    candidates = [title for title in columns if title != group_by and not IDENTIFIER.search(title)]
    measures = {title: values for title in candidates if (values := read_column(columns[title], title, name))}
    if not 0 < len(measures) <= MOST_MEASURES:
        raise UserError(f"{name} has {len(measures)} columns of numbers or pass/fail. It needs 1 to {MOST_MEASURES}.")
    labels = [title for title in columns if title not in measures and any(columns[title])]
    group_by = group_by or _group_column(labels, columns)
    groups = columns[group_by] if group_by else ["all"] * len(rows)
    if len(set(groups)) > MOST_GROUPS:
        raise UserError(f"{name}: '{group_by}' has over {MOST_GROUPS} values. Name another column in inputs.group_by.")
    breakdowns = [t for t in labels if t != group_by and t in candidates and 1 < len(set(columns[t])) <= MOST_LEVELS]
    overall = {title: _by(groups, values) for title, values in measures.items()}
    tables = [f"{len(rows)} rows, grouped by {group_by or 'nothing'}.\n"]
    tables += [_overall_table(title, group_by, stats) for title, stats in overall.items()]
    for label in breakdowns[:MOST_BREAKDOWNS]:
        tables += [_breakdown_table(title, label, groups, columns[label], values) for title, values in measures.items()]
    (workspace / "stats.md").write_text("\n".join(tables), encoding="utf-8")
    return {"rows": len(rows), "group_by": group_by, "measures": overall, "tables": "\n".join(tables)}


def _group_column(labels: list[str], columns: dict[str, list[str]]) -> str:
    named = [title for title in labels if GROUP.search(title)]
    few = [title for title in labels if not IDENTIFIER.search(title) and len(set(columns[title])) <= MOST_LEVELS]
    return next(iter(named + few), "")


def _by(keys: list[Any], values: Column) -> dict[Any, dict[str, Any]]:
    grouped: dict[Any, Column] = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        grouped[key].append(value)
    return {key: _describe(grouped[key]) for key in sorted(grouped)}


def _describe(column: Column) -> dict[str, Any]:
    values = [value for value in column if value is not None]
    n, mean = len(values), fmean(values) if values else 0.0
    stats = {"n": n, "missing": len(column) - n} | dict.fromkeys(["mean", "margin", "median", "min", "max"])
    if values:
        stats |= {"mean": mean, "median": median(values), "min": min(values), "max": max(values)}
    if n > 1:
        t = SMALL_T[n - 2] if n - 1 <= len(SMALL_T) else 1.96 + 2.372 / (n - 1) + 3.1 / (n - 1) ** 2
        stats["margin"] = t * sqrt(sum((value - mean) ** 2 for value in values) / (n - 1) / n)
    return {key: float(f"{value:.10g}") if isinstance(value, float) else value for key, value in stats.items()}


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "-" if value is None else " ".join(str(value).split()).replace("|", "\\|") or "(blank)"


def _table(title: str, rows: list[list[Any]]) -> str:
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in rows]
    return "\n".join([f"### {_cell(title)}\n", lines[0], "|---" * len(rows[0]) + "|", *lines[1:], ""])


def _overall_table(title: str, group_by: str, stats: dict[str, dict[str, Any]]) -> str:
    header = [group_by or "group", *next(iter(stats.values()))]
    return _table(title, [header, *([group, *figures.values()] for group, figures in stats.items())])


def _breakdown_table(title: str, label: str, groups: list[str], levels: list[str], values: Column) -> str:
    stats, names = _by(list(zip(groups, levels, strict=True)), values), sorted(set(levels))

    def mean(group: str, level: str) -> str | None:
        figures = stats.get((group, level))
        return figures and f"{_cell(figures['mean'])} (n={figures['n']})"

    rows = [[group, *(mean(group, level) for level in names)] for group in sorted(set(groups))]
    return _table(f"{title}: mean by {label}", [[label, *names], *rows])
