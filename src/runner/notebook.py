"""What the Python API returns: records that also turn into a DataFrame, and show as a table in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import Any

from runner.comparison import exports, text_report
from runner.comparison.arms import arm_name
from runner.comparison.records import Comparison
from runner.store.records import RunRecord
from runner.store.result_rows import as_table, result_rows

MAX_ROWS_SHOWN, MAX_CELL_CHARS = 20, 200


class Run(RunRecord):
    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each task or item, as `results --csv` has."""
        return _frame(*as_table(result_rows([self])))

    def _repr_html_(self) -> str:
        rows = [
            [row.task, row.key or "", row.status, _scores_text(row.scores), row.reason or row.text]
            for row in result_rows([self])
        ]
        return _summary([self]) + _html_table(["task", "key", "status", "scores", "text"], rows)


class Runs(list[Run]):
    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each task or item of each run."""
        return _frame(*as_table(result_rows(self)))

    def _repr_html_(self) -> str:
        return _summary(self)


class ComparedArms(Comparison):
    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each measure of each arm, as `compare --csv` has."""
        return _frame(*exports.as_table(self))

    def _repr_html_(self) -> str:
        tables = [_html_table(header, rows) for header, *rows in text_report.tables(self) if rows]
        lines = [*text_report.verdicts(self), *text_report.caveats(self), text_report.method(self)]
        return "".join([*tables, *(f"<p>{escape(line)}</p>" for line in lines)])


def _frame(columns: list[str], rows: list[list[Any]]) -> Any:
    import pandas as pd

    return pd.DataFrame(rows, columns=columns)


def _scores_text(scores: dict[str, float | None]) -> str:
    return ", ".join(f"{name} {'unscored' if value is None else f'{value:.3g}'}" for name, value in scores.items())


def _summary(runs: Sequence[RunRecord]) -> str:
    rows = [
        [
            *(run.id, arm_name(run.arm) or run.pipeline, run.status, _scores_text(run.scores), f"{run.tokens.total:,}"),
            "unpriced" if run.cost_usd is None else text_report.amount("cost", run.cost_usd),
        ]
        for run in runs
    ]
    return _html_table(["run", "what", "status", "scores", "tokens", "cost"], rows)


def _html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell[:MAX_CELL_CHARS])}</{tag}>" for cell in cells) + "</tr>"

    more = f"<p>And {len(rows) - MAX_ROWS_SHOWN:,} more rows.</p>" if len(rows) > MAX_ROWS_SHOWN else ""
    body = "".join(line("td", row) for row in rows[:MAX_ROWS_SHOWN])
    # Without these classes, Jupyter would typeset what stands between two dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{line("th", header)}{body}</table>{more}'
