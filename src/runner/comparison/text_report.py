"""A comparison as tables and sentences, for the terminal, the page and MLflow alike."""

import math
import re
from collections.abc import Sequence

from runner.comparison.records import ArmFigures, Comparison, Difference, EarlyStop, Estimate
from runner.spec.settings import SCORE, SPENDING

# A header, then the rows.
Table = list[list[str]]
MAX_NAMED, MAX_REASON_CHARS = 5, 90
UNITS = {"cost": "${}", "time": "{} s"}


def label(measure: str) -> str:
    """Name a measure. A score is called by its own name, unless that is taken."""
    name = measure.removeprefix(SCORE)
    return measure if name in (*SPENDING, "success") else name


def number(value: float, digits: int = 3) -> str:
    """Format a number to significant digits, with no exponent."""
    if abs(value) < 1e-12:
        return "0"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def roughly(amount: float) -> int:
    """Round up to two digits."""
    step: int = 10 ** max(0, len(str(int(amount))) - 2)
    return math.ceil(amount / step) * step


def signed(value: float, digits: int = 3) -> str:
    return ("+" if value >= 1e-12 else "") + number(value, digits)


def amount(measure: str, value: float) -> str:
    return UNITS.get(measure, "{}").format(number(value))


def tables(comparison: Comparison) -> list[Table]:
    return [arms_table(comparison), differences_table(comparison), breakdown_table(comparison), flips_table(comparison)]


def breakdown_table(comparison: Comparison) -> Table:
    rows = [
        [
            *(label(part.score), part.label, arm, _items_text(found), estimate_text(part.score, found)),
            _difference_text(comparison, part.score, diff) if (diff := part.differences.get(arm)) else "-",
            diff.verdict if diff else "-",
        ]
        for part in comparison.breakdown
        for arm, found in part.measures.items()
    ]
    return [["score", "on", "arm", "items", "mean", f"against {comparison.baseline}", "verdict"], *rows]


def _items_text(found: Estimate) -> str:
    return str(found.items or 1) + (f" ({found.unscored} unscored)" if found.unscored else "")


def one_line(reason: str) -> str:
    """Shorten a reason for a table. Both ends stay, since a command's output ends in what went wrong."""
    line, start = " ".join(re.sub(r"[-=]{4,}", "", reason).split()), MAX_REASON_CHARS * 2 // 5
    return line if len(line) <= MAX_REASON_CHARS else f"{line[:start]}...{line[start + 3 - MAX_REASON_CHARS :]}"


def flips_table(comparison: Comparison) -> Table:
    rows = [
        [flip.unit, label(flip.score), flip.arm, number(flip.baseline), number(flip.value), one_line(flip.reason)]
        for flip in comparison.flips or ()
    ]
    return [["item", "score", "arm", "baseline's", "arm's", "why the worse one fell short"], *rows]


def arms_table(comparison: Comparison) -> Table:
    by_items = bool(comparison.early_stop and comparison.early_stop.unit == "items")
    rows = [
        [
            *(arm.name, _count(arm), *([f"{arm.done or 0:,}"] * by_items), str(len(arm.failed))),
            *(estimate_text(measure, arm.measures[measure]) for measure in (*comparison.judged, "cost")),
            "-" if arm.billed_usd is None else amount("cost", arm.billed_usd),
            *(estimate_text(measure, arm.measures[measure]) for measure in ("tokens", "time")),
        ]
        for arm in comparison.arms
    ]
    return [
        [
            "arm",
            "n",
            *["items"] * by_items,
            "failed",
            *map(label, comparison.judged),
            "cost",
            "billed",
            "tokens",
            "time",
        ],
        *rows,
    ]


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
    digits = 2 if found.high <= 1 else 3
    return f"{mean} [{number(found.low, digits)}, {number(found.high, digits)}]"


def differences_table(comparison: Comparison) -> Table:
    measures = [*comparison.judged, *SPENDING]
    rows = [
        [
            arm.name,
            *([_verdict_cell(comparison, arm)] if comparison.judged else []),
            *(_difference_cell(comparison, measure, arm.differences.get(measure)) for measure in measures),
        ]
        for arm in comparison.rivals
    ]
    header = [f"against {comparison.baseline}", *(["verdict"] if comparison.judged else []), *map(label, measures)]
    return [header, *rows]


def _verdict_cell(comparison: Comparison, arm: ArmFigures) -> str:
    if arm.behind and arm.verdict == "inconclusive":
        return f"dropped (behind {arm.behind})"
    return f"{arm.verdict}{_needs(comparison, arm)}"


def _difference_cell(comparison: Comparison, measure: str, diff: Difference | None) -> str:
    if diff is None:
        return "-"
    says_more = diff.verdict != "inconclusive" and (measure in SPENDING or len(comparison.judged) > 1)
    return _difference_text(comparison, measure, diff) + (f" {diff.verdict}" if says_more else "")


def _difference_text(comparison: Comparison, measure: str, diff: Difference) -> str:
    """Format a difference. One in spending is shown as a share of the baseline's."""
    base = comparison.base.measures[measure].mean if measure in SPENDING else None
    scale, unit = (100 / base, "%") if base else (1, "")
    text = signed(diff.value * scale, 2) + unit
    if diff.low is None or diff.high is None or diff.low == diff.high:
        return text
    if measure in SPENDING:
        return f"{text} ±{number((diff.high - diff.low) / 2 * scale, 2)}"
    return f"{text} [{signed(diff.low, 2)}, {signed(diff.high, 2)}]"


def _needs(comparison: Comparison, arm: ArmFigures) -> str:
    """Say the least that would decide one of the scores."""
    diffs = [arm.differences[measure] for measure in comparison.judged if measure in arm.differences]
    if arm.verdict != "inconclusive" or not diffs:
        return ""
    if any(diff.verdict != "inconclusive" for diff in diffs):
        return " (a trade-off)"
    if comparison.base.behind:
        return f" ({comparison.baseline} was dropped)"
    if arm.unfinished or comparison.base.unfinished:
        return " (unfinished: resume it)"
    if not (open_diffs := [diff for diff in diffs if diff.repeats_needed or diff.items_needed]):
        return " (no difference seen)" if not any(diff.value for diff in diffs) else " (too many unscored)"
    diff = min(open_diffs, key=lambda diff: (diff.low is None, diff.items_needed or 0, diff.repeats_needed or 0))
    return f" (needs {data_needed(diff)})"


def data_needed(diff: Difference) -> str:
    counts = {"repeats": diff.repeats_needed, "items": diff.items_needed}
    wanted = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"{'at least' if diff.low is None else 'about'} {wanted}"


def verdicts(comparison: Comparison) -> list[str]:
    lines, undecided = [], []
    for arm in comparison.rivals:
        shown = {measure: diff for measure, diff in arm.differences.items() if diff.verdict != "inconclusive"}
        scores = [
            f"{diff.verdict} on {label(measure)} ({_size_text(comparison, diff)})"
            for measure, diff in shown.items()
            if measure not in SPENDING
        ]
        spending = [_spending_text(comparison, measure, shown[measure]) for measure in SPENDING if measure in shown]
        if scores or spending:
            findings = [*([f"is {_join_names(scores)}"] if scores else []), *spending]
            lines.append(f"Against {comparison.baseline}, {arm.name} {_join_names(findings)}.")
        undecided += [] if scores or arm.behind or comparison.base.behind else [arm.name]
    if undecided and comparison.judged:
        lines.append(f"Inconclusive: the scores do not tell {_join_names(undecided, 'or')} from {comparison.baseline}.")
    elif undecided:
        lines.append("The pipeline has no scores, so no arm is better or worse than another.")
    if (stop := comparison.early_stop) and stop.measure:
        dropped = [f"{arm.name} is surely behind {arm.behind}" for arm in comparison.arms if arm.behind]
        lines[:0] = [_leaders_text(comparison, stop), *([f"Dropped: {_join_names(dropped)}."] if dropped else [])]
    elif comparison.best and comparison.rivals:
        goals, best = _join_names([label(each) for each in comparison.objective]), comparison.best
        is_tie = len(comparison.objective) < 2 <= len(best)
        lines.append(f"{'Tied for best' if is_tie else 'Best'} by mean {goals}: {_join_names(best)}.")
    return lines


def _size_text(comparison: Comparison, diff: Difference) -> str:
    return f"within {comparison.tolerance:g}" if diff.verdict == "equivalent" else signed(diff.value, 2)


def _leaders_text(comparison: Comparison, stop: EarlyStop) -> str:
    leaders, measure = stop.leaders, stop.measure or ""
    if stop.are_equivalent:
        return f"{_join_names(leaders)} lead on {label(measure)}, and are equivalent (within {comparison.tolerance:g})."
    if len(leaders) > 1 and any(arm.unfinished for arm in comparison.arms if not arm.behind):
        return f"No winner on {label(measure)} yet: the sweep is unfinished."
    if len(leaders) == 1:
        return f"{leaders[0]} wins on {label(measure)}: every other arm is surely behind another."
    return f"No winner on {label(measure)}: the sweep cannot tell {_join_names(leaders)} apart."


def _saving_text(comparison: Comparison, stop: EarlyStop) -> str:
    ended = [f"{arm.name} {arm.done:,}" for arm in comparison.arms if arm.has_stopped]
    if not ended:
        return "No arm has stopped early."
    parts = [f"Stopped early, after this many of {stop.planned:,} {stop.unit}: {_join_names(ended)}."]
    if stop.saved_tokens is not None:
        dollars = f" and {amount('cost', stop.saved_usd)}" if stop.saved_usd else ""
        share = f"{stop.saved_share:.0%} of the full sweep"
        parts.append(f"That saved about {roughly(stop.saved_tokens):,} tokens{dollars}, {share}.")
    if stop.uncounted:
        parts.append(f"Items under way at a stop, and so paid for but not counted: {stop.uncounted:,}.")
    return " ".join(parts)


def _spending_text(comparison: Comparison, measure: str, diff: Difference) -> str:
    base = comparison.base.measures[measure].mean
    size = f"{number(abs(100 * diff.value / base), 2)}%" if base else amount(measure, abs(diff.value))
    more, fewer = ("more", "more") if diff.value > 0 else ("less", "fewer")
    forms = {"cost": f"costs {size} {more}", "tokens": f"uses {size} {fewer} tokens"}
    return forms.get(measure, f"takes {size} {more} time")


def caveats(comparison: Comparison) -> list[str]:
    """List what the means do not show."""
    lines = [_saving_text(comparison, comparison.early_stop)] if comparison.early_stop else []
    for arm in comparison.arms:
        found = [f"failed runs: {_join_names(arm.failed)}"] if arm.failed else []
        found += [f"unfinished runs: {_join_names(arm.unfinished)}"] if arm.unfinished else []
        found += [f"copies from the cache, counted once: {arm.duplicates}"] if arm.duplicates else []
        found += ["tokens and cost are partly estimated"] if arm.estimated else []
        for measure in (each for each in comparison.judged if each.startswith(SCORE)):
            own = arm.measures[measure]
            found += [f"{label(measure)} counts {own.failed} failed as the worst score"] if own.failed else []
            found += [f"{label(measure)} has {own.unscored} unscored"] if own.unscored else []
        found += [f"{label(measure)} is not compared, because {why}" for measure, why in arm.not_compared.items()]
        # Scores come first, and spending seldom has other items.
        if diff := next((diff for diff in arm.differences.values() if diff.left_out), None):
            found += [_left_out_text(comparison, diff)]
        lines += [f"{arm.name}: {'; '.join(found)}."] if found else []
    return lines + ["No item's score differs between the arms."] * (comparison.flips == [])


def _left_out_text(comparison: Comparison, diff: Difference) -> str:
    if not diff.paired:
        return f"compared run by run, because its items are not those of {comparison.baseline}"
    others = "1 other is" if diff.left_out == 1 else f"{diff.left_out:,} others are"
    return f"compared on the {diff.items:,} items that it shares with {comparison.baseline}, and {others} left out"


def method(comparison: Comparison) -> str:
    diffs = [diff for arm in comparison.rivals for diff in arm.differences.values() if diff.low is not None]
    items = max((diff.items or 0 for diff in diffs), default=0)
    has_intervals = any(each.low is not None for arm in comparison.arms for each in arm.measures.values())
    parts = ["Means per run, with 95% intervals." if has_intervals else "Add repeats=N for intervals."]
    has_stopped = any(arm.done for arm in comparison.arms)
    paired = "the items that both arms did" if has_stopped else f"{items:,} items"
    parts += [f"Differences are paired over {paired}."] if any(diff.paired for diff in diffs) else []
    parts += ["Their intervals allow for the number of comparisons."] if diffs else []
    parts += ["All intervals allow for early stopping, and spending is given for a whole run."] if has_stopped else []
    is_dropping = any(arm.behind for arm in comparison.arms)
    parts += ["An arm is dropped by a one-sided test, so its interval may still hold 0."] if is_dropping else []
    return " ".join([*parts, "Cost is at list prices."])


def _join_names(names: Sequence[str], joint: str = "and") -> str:
    shown = [*names[:MAX_NAMED], f"{len(names) - MAX_NAMED} more"] if len(names) > MAX_NAMED + 1 else names
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
