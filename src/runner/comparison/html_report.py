"""Fills templates/comparison.html: one file, with no script and nothing to fetch. Jinja escapes all text."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from runner.comparison import text_report
from runner.comparison.arms import Arm
from runner.comparison.grouping import choices_diff, config_diff
from runner.comparison.item_table import ItemTable
from runner.comparison.plot import Plot
from runner.comparison.records import Comparison
from runner.graph.templates import as_text

MAX_COLUMNS, MAX_PLOTS, MAX_KEYS, COLOURS = 8, 6, 60, 8


@cache
def template() -> Template:
    loader = PackageLoader(__package__)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals |= {"report": text_report, "as_text": as_text, "MAX_KEYS": MAX_KEYS}
    return environment.get_template("comparison.html")


def page(comparison: Comparison, arms: Sequence[Arm]) -> str:
    # The baseline and the best are among the columns that fit.
    leading = sorted(arms, key=lambda arm: (arm.name != comparison.baseline, arm.name not in comparison.best))
    shown = [arm for arm in arms if any(arm is each for each in leading[:MAX_COLUMNS])]
    is_saved = any(arm.saved for arm in shown)
    differing = choices_diff(shown) if is_saved else config_diff([arm.runs[0].spec for arm in shown])
    costs = [arm.measures["cost"].mean for arm in comparison.arms]
    across = "cost" if any(costs) and None not in costs else "tokens"
    plots = [Plot(comparison, across, up) for up in (*comparison.judged[: MAX_PLOTS - 1], "time")]
    return template().render(
        comparison=comparison,
        arms=arms,
        shown=shown,
        title=" · ".join(dict.fromkeys(arm.setup.name for arm in arms)),
        run_count=sum(len(arm.runs) for arm in arms),
        sweeps=dict.fromkeys(run.record.sweep or run.record.id for arm in arms for run in arm.runs),
        colours={arm.name: number % COLOURS for number, arm in enumerate(arms)},
        plots=[plot for plot in plots if plot.points],
        differing=list(differing.items()),
        items=ItemTable.of(shown),
    )
