"""Measures each arm, and holds it against the baseline."""

from collections.abc import Sequence

from runner.comparison.arm import Arm
from runner.comparison.figures import ArmFigures, Comparison, Finding
from runner.comparison.objective import best_arms
from runner.comparison.samples import SUCCESS, Scale, samples_of
from runner.comparison.verdicts import difference, estimate
from runner.errors import UserError, unknown
from runner.spec.sweep import SCORE, SPENDING
from runner.store.records import Usage


def compare(arms: Sequence[Arm], baseline: str | None = None, lower_is_better: Sequence[str] = ()) -> Comparison:
    base, figures = _baseline(arms, baseline), [_counts(arm) for arm in arms]
    scores = list(dict.fromkeys(score for arm in arms for score in arm.scores))
    for name in lower_is_better:
        if SCORE + name not in scores:
            raise UserError(f"lower_is_better: {unknown('score', name, [s.removeprefix(SCORE) for s in scores])}")
    lower = {*lower_is_better, *(name for arm in arms for name in arm.spec.settings.lower_is_better)}
    found = Comparison(
        baseline=arms[base].name,
        scripted=any(run.record.scripted for arm in arms for run in arm.runs),
        judged=[*scores, *([SUCCESS] if any(arm.failed for arm in figures) else [])],
        lower_is_better=[score for score in scores if score.removeprefix(SCORE) in lower],
        arms=figures,
        objective=list(arms[0].spec.settings.objective),
        best=best_arms(arms),
    )
    for family in (found.judged, SPENDING):
        for measure in family:
            samples = samples_of(arms, measure)
            scale = Scale.of(
                samples, is_judged=family is not SPENDING, lower_is_better=measure in found.lower_is_better
            )
            for number, (arm, sample) in enumerate(zip(found.arms, samples, strict=True)):
                arm.measures[measure] = estimate(sample, scale)
                if number != base and (diff := difference(sample, samples[base], scale, len(family) * (len(arms) - 1))):
                    arm.differences[measure] = diff
    for arm in found.rivals:
        arm.verdict = _overall(arm)
    return found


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
        failed=[run.record.id for run in arm.runs if run.outcome == "failed"],
        unfinished=[run.record.id for run in arm.runs if run.outcome == "unfinished"],
        duplicates=len(began) - len(arm.samples),
        estimated=Usage.sum(each for run in began for each in (run, run.reused)).estimated,
        billed_usd=billed / len(began) if began and billed is not None else None,
    )


def _overall(arm: ArmFigures) -> Finding:
    """Combine an arm's verdicts. Better on one score and worse on another is for the user to weigh."""
    found = {each.verdict for each in arm.differences.values()} & {"better", "worse"}
    return "inconclusive" if len(found) != 1 else "better" if "better" in found else "worse"
