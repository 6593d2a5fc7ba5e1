"""What `objective=` is worth for an arm: the value that a Hydra job returns to its sweeper."""

from collections.abc import Sequence
from statistics import fmean

from runner.comparison.arms import Arm, Run
from runner.comparison.samples import Scale, series_of
from runner.errors import TaskError
from runner.spec.settings import SCORE
from runner.store.folder import RunFolder


def job_value(repeats: Sequence[RunFolder]) -> float | list[float] | None:
    """Return the objective as Hydra's sweepers take it: a number, or a list of them."""
    arm = Arm("", [Run(folder, folder.read()) for folder in repeats])
    if not arm.setup.settings.objective:
        return None
    values = _values(arm)
    return values if len(values) > 1 else values[0]


def _values(arm: Arm) -> list[float]:
    """Measure the objective. Raises TaskError if a run failed, since that would look cheap and quick."""
    settings, values = arm.setup.settings, []
    for run in arm.runs:
        if run.record.outcome != "succeeded":
            raise TaskError(f"run {run.record.id} did not succeed: {run.record.error or run.record.status}")
    for measure in settings.objective:
        samples = [each.own for each in series_of([arm], measure)]
        scale = Scale.of(samples, is_judged=measure.startswith(SCORE), lower_is_better=settings.minimises(measure))
        if not samples[0].filled(scale.worst, None).runs:
            raise TaskError(f"run {arm.runs[0].record.id} has no {measure}")
        # A sweeper must not learn to leave its hard items unscored.
        values.append(fmean(samples[0].filled(scale.worst, scale.worst).runs))
    return values


def best_arms(arms: Sequence[Arm]) -> list[str]:
    """Return those that no other arm beats. With several objectives, that is the Pareto front."""
    settings, losses = arms[0].setup.settings, {}
    signs = [1 if settings.minimises(measure) else -1 for measure in settings.objective]
    for arm in (arm for arm in arms if signs and arm.setup.settings.objective == settings.objective):
        try:
            losses[arm.name] = [sign * value for sign, value in zip(signs, _values(arm), strict=True)]
        except TaskError:
            continue
    front: dict[tuple[float, ...], list[str]] = {}
    for name in sorted(losses, key=losses.__getitem__):
        loss = tuple(losses[name])
        if not any(kept != loss and all(a <= b for a, b in zip(kept, loss, strict=True)) for kept in front):
            front.setdefault(loss, []).append(name)
    return [name for names in front.values() for name in names]
