"""Measures each arm, and holds it against the baseline."""

from collections.abc import Sequence

from runner.comparison.arms import Arm
from runner.comparison.difference import estimate, series_difference
from runner.comparison.early_stop import describe_early_stop
from runner.comparison.objective import best_arms
from runner.comparison.records import ArmFigures, Comparison, Finding
from runner.comparison.samples import SUCCESS, Scale, series_of
from runner.comparison.scorers import unlike_scores
from runner.comparison.stopping_design import deciding_measures
from runner.errors import UserError, unknown
from runner.spec.settings import SCORE, SPENDING
from runner.store.records import Usage


def compare(
    arms: Sequence[Arm], baseline: str | None = None, lower_is_better: Sequence[str] = (), *, groups: int = 1
) -> Comparison:
    """`groups` is how many such comparisons share the chance of a false verdict."""
    base, figures = _baseline(arms, baseline), [_counts(arm) for arm in arms]
    names = dict.fromkeys(name for arm in arms for name in arm.scores if _has_values(arm, name, arms))
    scores, unlike = [SCORE + name for name in names], unlike_scores(arms, arms[base])
    for name in lower_is_better:
        if SCORE + name not in scores:
            raise UserError(f"lower_is_better: {unknown('score', name, [s.removeprefix(SCORE) for s in scores])}")
    lower = {*lower_is_better, *(name for arm in arms for name in arm.setup.settings.lower_is_better)}
    found = Comparison(
        baseline=arms[base].name,
        scripted=any(run.record.scripted for arm in arms for run in arm.runs),
        judged=[*scores, *([SUCCESS] if any(arm.failed for arm in figures) else [])],
        lower_is_better=[score for score in scores if score.removeprefix(SCORE) in lower],
        pairwise=[SCORE + name for name in names if any(name in arm.pairwise_scores for arm in arms)],
        arms=figures,
        objective=list(arms[0].setup.settings.objective),
        best=best_arms(arms),
        tolerance=min((each for arm in arms if (each := arm.setup.settings.tolerance)), default=None),
    )
    for family in (found.judged, SPENDING):
        for measure in family:
            series, is_lower = series_of(arms, measure), measure in found.lower_is_better
            scale = Scale.of(
                [each.by_run for each in series], is_judged=family is not SPENDING, lower_is_better=is_lower
            )
            for number, (arm, own) in enumerate(zip(found.arms, series, strict=True)):
                arm.measures[measure] = estimate(own.own, scale)
                if measure.startswith(SCORE) and (why := unlike[number].get(measure.removeprefix(SCORE))):
                    arm.not_compared[measure] = why
                elif number != base:
                    comparisons = groups * len(family) * (len(arms) - 1)
                    if diff := series_difference(own, series[base], scale, comparisons, found.tolerance):
                        arm.differences[measure] = diff
    for arm in found.rivals:
        arm.verdict = _overall(arm, deciding_measures(arms[base].setup.pipeline, arms[base].setup.settings))
    describe_early_stop(found, arms)
    return found


def _has_values(arm: Arm, score: str, arms: Sequence[Arm]) -> bool:
    """A pairwise score says something only beside another arm of its own sweep."""
    return score not in arm.pairwise_scores or sum(other.top == arm.top for other in arms) > 1


def _baseline(arms: Sequence[Arm], wanted: str | None) -> int:
    """Find the baseline by its name, its swept values as typed, or one of its runs."""
    for number, arm in enumerate(arms):
        if wanted in (None, arm.name):
            return number
    words, found = set((wanted or "").replace(",", " ").split()), []
    for number, arm in enumerate(arms):
        swept, records = arm.runs[0].record.arm, [run.record for run in arm.runs]
        known = {*swept.values(), *map("=".join, swept.items()), *(r.id for r in records), *(r.sweep for r in records)}
        found += [number] if wanted in known or (words and words <= known) else []
    if len(found) > 1:
        raise UserError(f"--baseline '{wanted}' fits several arms. Name one, such as '{arms[found[0]].name}'.")
    if not found:
        raise UserError(f"--baseline: {unknown('arm', wanted or '', [arm.name for arm in arms])}")
    return found[0]


def _counts(arm: Arm) -> ArmFigures:
    began = [run.record for run in arm.runs if run.record.tasks]
    billed = Usage.sum(began).cost_usd
    return ArmFigures(
        name=arm.name,
        runs=[run.record.id for run in arm.runs],
        failed=[run.record.id for run in arm.runs if run.record.outcome == "failed"],
        unfinished=[run.record.id for run in arm.runs if run.record.outcome == "unfinished"],
        duplicates=len(began) - len(arm.samples),
        estimated=Usage.sum(each for run in began for each in (run, run.reused)).estimated,
        billed_usd=billed / len(began) if began and billed is not None else None,
    )


def _overall(arm: ArmFigures, deciding: Sequence[str]) -> Finding:
    """Combine an arm's verdicts. Better on one score and worse on another is for the user to weigh."""
    found = {each.verdict for each in arm.differences.values()} & {"better", "worse"}
    verdicts = {
        arm.differences[each].verdict if each in arm.differences else None
        for each in deciding
        if each.startswith(SCORE)
    }
    if not found and verdicts == {"equivalent"}:
        return "equivalent"
    return "inconclusive" if len(found) != 1 else "better" if "better" in found else "worse"
