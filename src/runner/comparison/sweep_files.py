"""Leaves a sweep's comparison in its folder, from where it is printed and uploaded."""

from runner.comparison.figures import Comparison
from runner.store.folder import RunFolder
from runner.tracking.summary import DESCRIPTION

FIGURES, PAGE = "comparison.json", "comparison.html"


def write_comparison(sweep: RunFolder) -> None:
    # Only a sweep pays for SciPy's import.
    from runner.comparison.compare import compare
    from runner.comparison.exports import as_csv, as_markdown
    from runner.comparison.grouping import arms_of
    from runner.comparison.html_report import page

    arms = arms_of([sweep])
    comparison = compare(arms)
    sweep.write(FIGURES, comparison.model_dump_json(indent=1))
    sweep.write("comparison.csv", as_csv(comparison))
    sweep.write(DESCRIPTION, as_markdown(comparison))
    sweep.write(PAGE, page(comparison, arms))


def read_comparison(sweep: RunFolder) -> Comparison:
    return Comparison.model_validate_json((sweep.path / FIGURES).read_bytes())
