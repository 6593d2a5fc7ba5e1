"""Statistics for the `report` pipeline: every measure, for each group and each breakdown."""

import re
import unicodedata
from collections import Counter, defaultdict
from math import sqrt
from pathlib import Path
from statistics import fmean, median
from typing import Any

from pipelines.figures import decimal_mark, read_column
from runner.errors import UserError, unknown
from runner.tables import parse_csv, read_data, summary_label

# What a column's title says that it holds.
GROUP = re.compile(
    r"(?i)(model|system|variant|method|agent|persona|模型|系统|方案|方法)[_ ]?(name|id|version|名称?|版本)?"
)
METRIC = re.compile(r"(?i)(metric|measure|variable|指标)[_ ]?(name|名称?)?")
IDENTIFIER = re.compile(
    r"[a-z]I[dD]$|(?i:(^|[_ ])(id|no|idx|index|seed|year|date|timestamp)$|^(#|run|repeat|trial)$|编号|序号|年份|日期)"
)
WORDING = re.compile(
    r"(?i)(\w+[_ ])?(question|answer|expected|prediction|response|reference|gold|target)|.*(问题|题目|答案|回答)"
)
MOST_GROUPS, MOST_LEVELS, MOST_BREAKDOWNS, MOST_MEASURES = 200, 12, 3, 40
# Student's t for a 95% interval, for 1 to 9 degrees of freedom.
SMALL_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)

Columns = dict[str, list[str]]
# Row -> its value, for the rows that a measure applies to.
Measure = dict[int, float | None]


def summarise(workspace: Path, file: str, group_by: str = "", name: str = "") -> dict[str, Any]:
    name = name or file
    columns, left_out = _read(workspace / file, name)
    if group_by and group_by not in columns:
        raise UserError(f"inputs.group_by: {unknown('column', group_by, columns)}")
    rows = len(next(iter(columns.values())))
    group_by = group_by or next(filter(GROUP.fullmatch, columns), "")
    candidates = [title for title in columns if title != group_by and not IDENTIFIER.search(title)]
    measures, used = _measures({title: columns[title] for title in candidates}, name)
    labels = {title: _spelled_alike(columns[title]) for title in columns if title not in used}
    few = [title for title in candidates if title in labels and not WORDING.fullmatch(title)]
    few = [title for title in few if 1 < len(set(labels[title])) <= (MOST_GROUPS if title == "name" else MOST_LEVELS)]
    group_by = group_by or next(iter([*filter(GROUP.search, few), *few]), "")
    groups = labels[group_by] if group_by else ["all"] * rows
    if len(set(groups)) > MOST_GROUPS:
        raise UserError(f"{name}: '{group_by}' has over {MOST_GROUPS} values. Name another column in inputs.group_by.")
    breakdowns = [t for t in few if t != group_by and len(set(labels[t])) <= MOST_LEVELS][:MOST_BREAKDOWNS]
    left_out += [f"the column '{title}'" for title in sorted(labels) if title not in (group_by, *breakdowns)]
    overall = {title: _by(groups, values) for title, values in measures.items()}
    unused = f" Not used: {', '.join(left_out)}." if left_out else ""
    tables = [f"{rows} rows, grouped by {group_by or 'nothing'}.{unused}\n"]
    tables += [_overall_table(title, group_by, stats) for title, stats in overall.items()]
    for label in breakdowns:
        tables += [_breakdown_table(title, label, groups, labels[label], values) for title, values in measures.items()]
    (workspace / "stats.md").write_text("\n".join(tables), encoding="utf-8")
    return {"rows": rows, "group_by": group_by, "measures": overall, "tables": "\n".join(tables)}


def _read(path: Path, name: str) -> tuple[Columns, list[str]]:
    """The table's columns, and the rows at its foot that were left out."""
    if Path(name).suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl"):
        raise UserError(f"{name} is not a CSV file. Save it as CSV.")
    rows, left_out = parse_csv(read_data(path, name), name), []
    while label := summary_label(rows):
        left_out.append(f"the row '{label}'")
        rows.pop()
    return {title: [row[title] for row in rows] for title in rows[0]}, left_out


def _measures(columns: Columns, name: str) -> tuple[dict[str, Measure], list[str]]:
    """The measures, and the columns that they come from. In long form, one column names each row's measure."""
    metric = next(filter(METRIC.fullmatch, columns), None)
    titles = [title for title in columns if title != metric and not _is_wording(title, columns[title])]
    mark = decimal_mark(cell for title in titles for cell in columns[title])
    parts: dict[str, list[int]] = defaultdict(list)
    for row, part in enumerate(_spelled_alike(columns[metric]) if metric else ()):
        parts[part].append(row)
    found: dict[str, dict[str, Measure]] = defaultdict(dict)
    for title in titles:
        for part, rows in (parts or {"": list(range(len(columns[title])))}).items():
            cells, where = [columns[title][row] for row in rows], f"{name}, among its '{part}' rows" if part else name
            if values := read_column(cells, title, where, mark):
                found[title][part] = dict(zip(rows, values, strict=True))
    measures = {
        part if part and len(found) == 1 else f"{part} {title}".strip(): values
        for title in found
        for part, values in found[title].items()
    }
    if not 0 < len(measures) <= MOST_MEASURES:
        raise UserError(
            f"{name} has {len(measures)} columns of numbers or pass/fail among {list(columns)[:20]}. "
            f"It needs 1 to {MOST_MEASURES}, with commas, semicolons or tabs between the columns."
        )
    return measures, [*found, *([metric] if metric else [])]


def _is_wording(title: str, cells: list[str]) -> bool:
    """An answer is often a number, and its mean says nothing. `correct_answer` may also hold pass/fail."""
    return bool(WORDING.fullmatch(title)) and not {cell.lower() for cell in cells} <= {"", "0", "1", "true", "false"}


def _spelled_alike(cells: list[str]) -> list[str]:
    """Labels that differ only in case, width, spacing or a full stop get their most common spelling."""
    first: dict[str, str] = {}
    usual = {
        cell: first.setdefault(" ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(".。"), cell)
        for cell, _ in Counter(cells).most_common()
    }
    return [usual[cell] for cell in cells]


def _by(keys: list[Any], values: Measure) -> dict[Any, dict[str, Any]]:
    grouped: dict[Any, list[float | None]] = defaultdict(list)
    for row, value in values.items():
        grouped[keys[row]].append(value)
    return {key: _describe(grouped[key]) for key in sorted(grouped)}


def _describe(column: list[float | None]) -> dict[str, Any]:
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


def _breakdown_table(title: str, label: str, groups: list[str], levels: list[str], values: Measure) -> str:
    stats, names = _by(list(zip(groups, levels, strict=True)), values), sorted(set(levels))

    def mean(group: str, level: str) -> str | None:
        figures = stats.get((group, level))
        return figures and f"{_cell(figures['mean'])} (n={figures['n']})"

    rows = [[group, *(mean(group, level) for level in names)] for group in sorted(set(groups))]
    return _table(f"{title}: mean by {label}", [[label, *names], *rows])
