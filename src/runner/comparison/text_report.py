"""A comparison as tables and sentences, for the terminal, the page and MLflow alike."""

import math
from collections.abc import Sequence

from runner.comparison.figures import ArmFigures, Comparison, Difference, Estimate
from runner.spec.sweep import SCORE, SPENDING

# A header, then the rows.
Table = list[list[str]]
MAX_NAMED = 5
UNITS = {"cost": "${}", "time": "{} s"}


def label(measure: str) -> str:
    """A score is called by its name, unless that is taken."""
    name = measure.removeprefix(SCORE)
    return measure if name in (*SPENDING, "success") else name


def number(value: float, digits: int = 3) -> str:
    """Significant digits, with no exponent."""
    if abs(value) < 1e-12:
        return "0"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def signed(value: float, digits: int = 3) -> str:
    return ("+" if value >= 1e-12 else "") + number(value, digits)


def amount(measure: str, value: float) -> str:
    return UNITS.get(measure, "{}").format(number(value))


def arms_table(comparison: Comparison) -> Table:
    rows = [
        [
            *(arm.name, _count(arm), str(len(arm.failed))),
            *(estimate_text(measure, arm.measures[measure]) for measure in (*comparison.judged, "cost")),
            "-" if arm.billed_usd is None else amount("cost", arm.billed_usd),
            *(estimate_text(measure, arm.measures[measure]) for measure in ("tokens", "time")),
        ]
        for arm in comparison.arms
    ]
    return [["arm", "n", "failed", *map(label, comparison.judged), "cost", "billed", "tokens", "time"], *rows]


def _count(arm: ArmFigures) -> str:
    ended = len(arm.runs) - len(arm.unfinished)
    return f"{ended} of {len(arm.runs)}" if arm.unfinished else str(ended)


def estimate_text(measure: str, found: Estimate) -> str:
    if found.mean is None:
        return "unscored" if found.unscored else "-"
    mean = amount(measure, found.mean)
    if found.low is None or found.high is None or found.low == found.high:
        return mean
    if measure in SPENDING:
        return f"{mean} ±{number(found.high - found.mean, 2)}"
    return (
        f"{mean} [{number(found.low, 2 if found.high <= 1 else 3)}, {number(found.high, 2 if found.high <= 1 else 3)}]"
    )


def differences_table(comparison: Comparison) -> Table:
    measures = [*comparison.judged, *SPENDING]
    rows = [
        [
            arm.name,
            *([f"{arm.verdict}{_needs(comparison, arm)}"] if comparison.judged else []),
            *(_difference_cell(comparison, measure, arm.differences.get(measure)) for measure in measures),
        ]
        for arm in comparison.rivals
    ]
    return [
        [f"against {comparison.baseline}", *(["verdict"] if comparison.judged else []), *map(label, measures)],
        *rows,
    ]


def _difference_cell(comparison: Comparison, measure: str, gap: Difference | None) -> str:
    if gap is None:
        return "-"
    says_more = gap.verdict != "inconclusive" and (measure in SPENDING or len(comparison.judged) > 1)
    return _difference_text(comparison, measure, gap) + (f" {gap.verdict}" if says_more else "")


def _difference_text(comparison: Comparison, measure: str, gap: Difference) -> str:
    """Spending reads best as a share of the baseline's."""
    base = comparison.base.measures[measure].mean if measure in SPENDING else None
    scale, unit = (100 / base, "%") if base else (1, "")
    text = signed(gap.value * scale, 2) + unit
    if gap.low is None or gap.high is None or gap.low == gap.high:
        return text
    if measure in SPENDING:
        return f"{text} ±{number((gap.high - gap.low) / 2 * scale, 2)}"
    return f"{text} [{signed(gap.low, 2)}, {signed(gap.high, 2)}]"


def _needs(comparison: Comparison, arm: ArmFigures) -> str:
    """The least that would settle one of the scores."""
    gaps = [arm.differences[measure] for measure in comparison.judged if measure in arm.differences]
    if arm.verdict != "inconclusive" or not gaps:
        return ""
    if any(gap.verdict != "inconclusive" for gap in gaps):
        return " (a trade-off)"
    if arm.unfinished or comparison.base.unfinished:
        return " (unfinished: resume it)"
    if not (open_gaps := [gap for gap in gaps if gap.repeats_needed or gap.items_needed]):
        return " (no difference seen)" if not any(gap.value for gap in gaps) else " (too many unscored)"
    gap = min(open_gaps, key=lambda gap: (gap.low is None, gap.items_needed or 0, gap.repeats_needed or 0))
    counts = {"repeats": gap.repeats_needed, "items": gap.items_needed}
    wanted = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f" (needs {'at least' if gap.low is None else 'about'} {wanted})"


def verdicts(comparison: Comparison) -> list[str]:
    lines, undecided = [], []
    for arm in comparison.rivals:
        shown = {measure: gap for measure, gap in arm.differences.items() if gap.verdict != "inconclusive"}
        scores = [
            f"{gap.verdict} on {label(measure)} ({signed(gap.value, 2)})"
            for measure, gap in shown.items()
            if measure not in SPENDING
        ]
        spending = [_spends(comparison, measure, shown[measure]) for measure in SPENDING if measure in shown]
        if scores or spending:
            findings = [*([f"is {_listed(scores)}"] if scores else []), *spending]
            lines.append(f"Against {comparison.baseline}, {arm.name} {_listed(findings)}.")
        undecided += [] if scores else [arm.name]
    if undecided and comparison.judged:
        lines.append(f"Inconclusive: the scores do not tell {_listed(undecided, 'or')} from {comparison.baseline}.")
    elif undecided:
        lines.append("The pipeline has no scores, so no arm is better or worse than another.")
    if comparison.best and comparison.rivals:
        goals, is_tie = (
            [label(each) for each in comparison.objective],
            len(comparison.objective) < 2 <= len(comparison.best),
        )
        lines.append(f"{'Tied for best' if is_tie else 'Best'} by mean {_listed(goals)}: {_listed(comparison.best)}.")
    return lines


def _spends(comparison: Comparison, measure: str, gap: Difference) -> str:
    base = comparison.base.measures[measure].mean
    size = f"{number(abs(100 * gap.value / base), 2)}%" if base else amount(measure, abs(gap.value))
    more, fewer = ("more", "more") if gap.value > 0 else ("less", "fewer")
    forms = {"cost": f"costs {size} {more}", "tokens": f"uses {size} {fewer} tokens"}
    return forms.get(measure, f"takes {size} {more} time")


def caveats(comparison: Comparison) -> list[str]:
    """What the means do not show."""
    lines = []
    for arm in comparison.arms:
        found = [f"failed runs: {_listed(arm.failed)}"] if arm.failed else []
        found += [f"unfinished runs: {_listed(arm.unfinished)}"] if arm.unfinished else []
        found += [f"copies from the cache, counted once: {arm.duplicates}"] if arm.duplicates else []
        found += ["tokens and cost are partly estimated"] if arm.estimated else []
        for measure in (each for each in comparison.judged if each.startswith(SCORE)):
            own = arm.measures[measure]
            found += [f"{label(measure)} counts {own.failed} failed as the worst score"] if own.failed else []
            found += [f"{label(measure)} has {own.unscored} unscored"] if own.unscored else []
        lines += [f"{arm.name}: {'; '.join(found)}."] if found else []
    return lines


def method(comparison: Comparison) -> str:
    gaps = [gap for arm in comparison.rivals for gap in arm.differences.values() if gap.low is not None]
    items = max((each.items or 0 for arm in comparison.arms for each in arm.measures.values()), default=0)
    has_intervals = any(each.low is not None for arm in comparison.arms for each in arm.measures.values())
    parts = ["Means per run, with 95% intervals." if has_intervals else "Add repeats=N for intervals."]
    parts += [f"Differences are paired over {items:,} items."] if any(gap.paired for gap in gaps) else []
    parts += ["Their intervals allow for the number of comparisons."] if gaps else []
    return " ".join([*parts, "Cost is at list prices."])


def _listed(names: Sequence[str], joint: str = "and") -> str:
    shown = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"] if len(names) > MAX_NAMED + 1 else names
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
