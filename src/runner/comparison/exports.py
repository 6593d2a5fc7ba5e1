"""A comparison as CSV for a spreadsheet, and as Markdown for MLflow's description of the sweep."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from runner.comparison import text_report
from runner.comparison.records import Comparison, Difference, Estimate

MAX_ROWS_IN_MARKDOWN = 20
ARM_COLUMNS = ("arm", "runs", "failed_runs", "unfinished_runs", "billed_usd", "measure")
RENAMED = {"value": "difference", "low": "difference_low", "high": "difference_high", "items": "paired_items"}


def as_table(comparison: Comparison) -> tuple[list[str], list[list[Any]]]:
    """Return column names, and a row for each measure of each arm."""
    difference_columns = [RENAMED.get(key, key) for key in Difference.model_fields]
    rows = []
    for arm in comparison.arms:
        counts = [arm.name, len(arm.runs), len(arm.failed), len(arm.unfinished), arm.billed_usd]
        found = [(measure, each, arm.differences.get(measure)) for measure, each in arm.measures.items()]
        for part in (part for part in comparison.breakdown if arm.name in part.measures):
            found.append((f"{part.score} {part.label}", part.measures[arm.name], part.differences.get(arm.name)))
        for measure, estimate, difference in found:
            diff = [getattr(difference, key, None) for key in Difference.model_fields]
            rows.append([*counts, measure, *dict(estimate).values(), comparison.baseline, *diff])
    return [*ARM_COLUMNS, *Estimate.model_fields, "baseline", *difference_columns], rows


def as_csv(comparison: Comparison) -> str:
    return csv_text(*as_table(comparison))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows(map(_no_formula, row) for row in (header, *rows))
    # Excel reads other text as UTF-8 only after a byte order mark.
    return out.getvalue() if out.getvalue().isascii() else f"\ufeff{out.getvalue()}"


def _no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"[\s\x00-\x1f]*[-=+@＝＋－＠]", cell) else cell


def as_markdown(comparison: Comparison) -> str:
    lines = [f"**{_escaped(line)}**" for line in text_report.verdicts(comparison)[:MAX_ROWS_IN_MARKDOWN]]
    header, *rows = text_report.arms_table(comparison)
    cells = [[_escaped(cell) for cell in row] for row in (header, *rows[:MAX_ROWS_IN_MARKDOWN])]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (cells[0], ["---"] * len(header), *cells[1:]))
    saving = text_report.caveats(comparison)[:1] if comparison.early_stop else []
    method = f"{text_report.method(comparison)} The rest is in the artifact comparison.html."
    return "\n\n".join([f"### {_escaped(_headline(comparison))}", *lines, table, *map(_escaped, saving), method])


def _headline(comparison: Comparison) -> str:
    """State the verdict in a few words. MLflow also shows it in the sweep's name."""
    found = []
    if (stop := comparison.early_stop) and stop.measure:
        tie = f"{len(stop.leaders)} arms lead and are equivalent" if stop.are_equivalent else "no winner"
        return f"{stop.leaders[0]} wins" if len(stop.leaders) == 1 else tie
    for verdict in ("better", "worse"):
        if names := [arm.name for arm in comparison.rivals if arm.verdict == verdict]:
            who = f"{names[0]} is" if len(names) == 1 else f"{' and '.join(names)} are"
            found.append(f"{who if len(names) <= 2 else f'{len(names)} arms are'} {verdict}")
    if found:
        return f"{', '.join(found)} than {comparison.baseline}"
    if names := [arm.name for arm in comparison.rivals if arm.verdict == "equivalent"]:
        return (
            f"{f'{names[0]} is' if len(names) == 1 else f'{len(names)} arms are'} equivalent to {comparison.baseline}"
        )
    if any(each.verdict in ("better", "worse") for arm in comparison.rivals for each in arm.differences.values()):
        return f"better than {comparison.baseline} on some scores, worse on others"
    if not comparison.rivals:
        return "one arm, so no verdict"
    return "inconclusive" if comparison.judged else "no scores, so no verdict"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~:@!#]", lambda match: f"&#{ord(match[0])};", text)
