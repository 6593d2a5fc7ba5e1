"""Leaves a sweep's comparison in its folder, from where it is printed and uploaded."""

from runner.store.folder import RunFolder
from runner.sweep.comparison import Comparison
from runner.tracking.summary import DESCRIPTION

FIGURES, PAGE = "comparison.json", "comparison.html"


def conclude(sweep: RunFolder) -> None:
    # Only a sweep pays for SciPy's import.
    from runner.sweep.arms import arms_of
    from runner.sweep.compare import compare
    from runner.sweep.exports import as_csv, as_markdown
    from runner.sweep.page import page

    arms = arms_of([sweep])
    comparison = compare(arms)
    sweep.write(FIGURES, comparison.model_dump_json(indent=1))
    sweep.write("comparison.csv", as_csv(comparison))
    sweep.write(DESCRIPTION, as_markdown(comparison))
    sweep.write(PAGE, page(comparison, arms))


def concluded(sweep: RunFolder) -> Comparison:
    return Comparison.model_validate_json((sweep.path / FIGURES).read_bytes())
