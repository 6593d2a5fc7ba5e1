"""Decides whether a comparison should fail a CI job."""

from runner.comparison.records import ArmFigures, Comparison
from runner.comparison.text_report import label, signed
from runner.errors import UserError


def regressions(comparison: Comparison, tolerance: float | None) -> list[str]:
    """List the losses that are shown, and with a tolerance also the larger ones that are not ruled out."""
    if not comparison.rivals:
        raise UserError("--gate needs a baseline and another arm. Name two sweeps or runs: compare OLD NEW --gate")
    if not comparison.judged:
        raise UserError("--gate needs a score. Add `scores` to a task of the pipeline.")
    found = [f"{arm.name}: {len(arm.unfinished)} runs did not finish" for arm in comparison.arms if arm.unfinished]
    for arm in comparison.rivals:
        for measure in comparison.judged:
            if problem := _problem(comparison, arm, measure, tolerance):
                found.append(f"{arm.name}: {label(measure)} {problem}")
    return found


def _problem(comparison: Comparison, arm: ArmFigures, measure: str, tolerance: float | None) -> str | None:
    diff = arm.differences.get(measure)
    if diff is None:
        is_new = arm.measures[measure].mean is not None and not comparison.base.measures[measure].n
        return None if is_new else "has no value to compare"
    if diff.low is None or diff.high is None:
        # A gate that could not have failed must not pass.
        return "has too few runs for a verdict. Use repeats, or a dataset"
    if tolerance is not None:
        loss = diff.high if measure in comparison.lower_is_better else -diff.low
        return f"may be worse by {loss:.3g}, which is over the tolerance" if loss > tolerance else None
    if diff.verdict == "worse":
        return f"is worse than in {comparison.baseline}, by {signed(diff.value)}"
    return "is unscored so often that it may be worse" if diff.may_be_worse else None
