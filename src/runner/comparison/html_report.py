"""Fills templates/comparison.html: one file, with no script and nothing to fetch. Jinja escapes all text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from runner.comparison import text_report
from runner.comparison.arms import Arm, Run
from runner.comparison.grouping import config_diff
from runner.comparison.plot import Plot
from runner.comparison.records import Comparison
from runner.graph.templates import as_text
from runner.store.records import Result

MAX_COLUMNS, MAX_FILES, MAX_PLOTS, COLOURS = 8, 3, 6, 8
LIMITS = {"MAX_KEYS": 60, "MAX_RESULTS": 40, "MAX_TEXT_CHARS": 6000}


def page(comparison: Comparison, arms: Sequence[Arm]) -> str:
    # The baseline and the best are among the columns that fit.
    leading = sorted(arms, key=lambda arm: (arm.name != comparison.baseline, arm.name not in comparison.best))
    shown = [arm for arm in arms if any(arm is each for each in leading[:MAX_COLUMNS])]
    runs = {
        arm.name: next((run for run in arm.runs if run.record.outcome == "succeeded"), arm.runs[0]) for arm in shown
    }
    costs = [arm.measures["cost"].mean for arm in comparison.arms]
    across = "cost" if any(costs) and None not in costs else "tokens"
    plots = [Plot(comparison, across, up) for up in (*comparison.judged[: MAX_PLOTS - 1], "time")]
    loader = PackageLoader(__package__)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals |= {"report": text_report, "as_text": as_text, "output_files": _output_files, **LIMITS}
    return environment.get_template("comparison.html").render(
        comparison=comparison,
        arms=arms,
        runs=runs,
        title=" · ".join(dict.fromkeys(arm.spec.name for arm in arms)),
        run_count=sum(len(arm.runs) for arm in arms),
        sweeps=dict.fromkeys(run.record.sweep or run.record.id for arm in arms for run in arm.runs),
        colours={arm.name: number % COLOURS for number, arm in enumerate(arms)},
        plots=[plot for plot in plots if plot.points],
        differing=list(config_diff([arm.spec for arm in shown]).items()),
        rows=_rows(runs, {task for arm in shown for task in arm.graph.last_tasks}),
    )


def _rows(runs: dict[str, Run], last_tasks: set[str]) -> list[dict[str, Result]]:
    """Return each unit's results by arm. Those whose scores differ come first, then those of the last tasks."""
    rows: dict[str, dict[str, Result]] = defaultdict(dict)
    for name, run in runs.items():
        for result in run.record.results:
            rows[result.unit][name] = result

    def order(row: dict[str, Result]) -> tuple[bool, bool, bool]:
        first, *others = row.values()
        marks = {(result.status, *(verdict.score for verdict in result.scores.values())) for result in row.values()}
        is_same = all((result.text, result.outputs) == (first.text, first.outputs) for result in others)
        return len(marks) == 1, first.task not in last_tasks, is_same

    return sorted(rows.values(), key=order)


def _output_files(run: Run, result: Result) -> Iterator[tuple[str, str]]:
    """Yield the name and the start of a result's first files. A binary file has no text."""
    for name in list(result.outputs)[:MAX_FILES]:
        path = run.folder.artifacts / result.unit / name
        if path.is_file() and not path.is_symlink():
            with path.open(encoding="utf-8", errors="replace") as file:
                content = file.read(LIMITS["MAX_TEXT_CHARS"] + 1)
            yield name, "" if "\0" in content else content
