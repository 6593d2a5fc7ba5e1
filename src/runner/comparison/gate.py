"""Decides whether a comparison should fail a CI job."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from runner.comparison.records import ArmFigures, Comparison
from runner.comparison.text_report import data_needed, label, roughly, signed
from runner.errors import UserError

# With fewer, not even a loss on every item is shown.
FEWEST_ITEMS = 6


class Finding(NamedTuple):
    arm: str
    subject: str
    # None if it passes.
    problem: str | None


def findings(comparison: Comparison, tolerance: float | None) -> list[Finding]:
    """Test each score. A loss that is shown fails, and with a tolerance also a larger one that is not ruled out."""
    if not comparison.rivals:
        raise UserError("--gate needs a baseline and another arm. Name two sweeps or runs: compare OLD NEW --gate")
    if not comparison.judged:
        raise UserError("--gate needs a score. Add `scores` to a task of the pipeline.")
    found = [Finding(a.name, f"{len(a.unfinished)} runs", "did not finish") for a in comparison.arms if a.unfinished]
    return found + [
        Finding(arm.name, label(measure), _problem(comparison, arm, measure, tolerance))
        for arm in comparison.rivals
        for measure in comparison.judged
    ]


def as_junit(found: Sequence[Finding]) -> str:
    """Write the findings as JUnit XML, which CI servers show as tests."""
    failures = sum(each.problem is not None for each in found)
    suite = Element("testsuite", name="dsh-runner compare", tests=str(len(found)), failures=str(failures))
    for arm, subject, problem in found:
        case = SubElement(suite, "testcase", classname=arm, name=subject)
        if problem:
            SubElement(case, "failure", message=f"{subject} {problem}")
    # XML cannot hold control characters, even escaped.
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", tostring(suite, encoding="unicode")) + "\n"


def _problem(comparison: Comparison, arm: ArmFigures, measure: str, tolerance: float | None) -> str | None:
    diff, own, base = arm.differences.get(measure), arm.measures[measure], comparison.base.measures[measure]
    if why := arm.not_compared.get(measure):
        return None if measure in comparison.pairwise else f"cannot be compared, because {why}"
    if diff is None:
        return None if own.mean is not None and not base.n else "has no value to compare"
    # A gate that could not have failed must not pass.
    if diff.left_out and not diff.paired:
        needs = f"It needs at least {FEWEST_ITEMS} that are the same"
        return f"was measured on other items than in {comparison.baseline}. {needs}"
    if diff.low is None or diff.high is None:
        return f"has too few runs for a verdict. It needs {data_needed(diff)}, or else {FEWEST_ITEMS} items or more"
    lacking = f"It needs the {own.unscored + base.unscored:,} missing scores, which `resume` or `rescore` works out"
    if tolerance is not None:
        sign = 1 if measure in comparison.lower_is_better else -1
        seen, most = sign * diff.value, max(sign * diff.low, sign * diff.high)
        if most <= tolerance:
            return None
        problem = f"may be worse by {most:.3g}, which is over the tolerance"
        if seen >= tolerance or own.unscored or base.unscored:
            return problem if seen >= tolerance else f"{problem}. {lacking}"
        # An interval narrows with the root of the sample's size.
        size, unit = (diff.items, "items") if diff.items else (min(own.n, base.n), "repeats")
        needed = roughly(size * ((most - seen) / (tolerance - seen)) ** 2)
        return f"{problem}. To rule that out it needs about {needed:,} {unit}, and has {size:,}"
    if diff.verdict == "worse":
        return f"is worse than in {comparison.baseline}, by {signed(diff.value)}"
    if diff.verdict == "inconclusive" and arm.behind:
        rest = "For a verdict, resume it with stop=never"
        return f"has no verdict, and the arm is surely behind {arm.behind}. {rest}"
    if diff.verdict == "inconclusive" and diff.items and diff.items < FEWEST_ITEMS:
        return f"was compared on only {diff.items} items, too few to show a loss. It needs at least {FEWEST_ITEMS}"
    return f"is unscored so often that it may be worse. {lacking}" if diff.may_be_worse else None
