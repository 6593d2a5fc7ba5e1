"""What a comparison says of a sweep that may stop early: how far each arm got, who leads, and what was saved."""

from collections.abc import Sequence
from itertools import combinations

from runner.comparison.arms import Arm, Run
from runner.comparison.difference import series_difference
from runner.comparison.records import Comparison, EarlyStop
from runner.comparison.samples import Scale, Series, series_of
from runner.comparison.stopping_design import deciding_measures
from runner.comparison.stopping_rule import LEADERS, is_behind, one_sided
from runner.spec.settings import SPENDING
from runner.store.records import Usage


def describe_early_stop(found: Comparison, arms: Sequence[Arm]) -> None:
    for arm, figures in zip(arms, found.arms, strict=True):
        if look := arm.look:
            figures.done, figures.has_stopped = _finished(arm), look.size < look.planned
    first, settings = arms[0], arms[0].setup.settings
    if settings.stop == "never" or not first.look or len({arm.top for arm in arms}) > 1:
        return
    unit = "repeats" if first.stops_by_run else "items"
    found.early_stop = EarlyStop(rule=settings.stop, unit=unit, planned=first.look.planned, **_saved(arms))
    found.early_stop.uncounted = sum(_uncounted(run) for arm in arms for run in arm.runs)
    if settings.stop == "best" and len(measures := deciding_measures(first.setup.pipeline, settings)) == 1:
        _mark_dropped(found, arms, measures[0])
        found.early_stop.measure = measures[0]
        found.early_stop.leaders = found.best = [arm.name for arm in found.arms if not arm.behind]
        found.early_stop.are_equivalent = _are_equivalent(found, arms, measures[0])


def _finished(arm: Arm) -> int:
    if arm.stops_by_run:
        return sum(run.record.outcome != "unfinished" for run in arm.runs)
    tasks = (task for run in arm.runs for task in run.record.tasks.values() if task.planned)
    return min(sum(result.status not in ("interrupted", "waiting") for result in task.results) for task in tasks)


def _uncounted(run: Run) -> int:
    """Count the items that the run has paid for past its arm's end."""
    tasks = run.record.tasks.items()
    counted = {name: {each.unit for each in task.results} for name, task in tasks if len(task.results) < task.planned}
    results = run.folder.state.results.values() if run.folder and counted else ()
    paid = (each for each in results if each.task in counted and each.usage.calls and not each.is_part)
    return sum(each.unit not in counted[each.task] for each in paid)


def _saved(arms: Sequence[Arm]) -> dict[str, float | None]:
    """Hold what all the work would have taken against what was done, wherever that was paid for."""
    if not all(run.record.compared for arm in arms for run in arm.runs):
        return {}
    whole, done = list[tuple[float, Usage]](), list[Usage]()
    for arm in arms:
        records = [run.record for run in arm.runs]
        whole += [(1 + arm.skipped / len(arm.runs), record.compared) for record in records if record.compared]
        for record in records:
            counted = Usage.sum(result.spending for result in record.results)
            done.append(max(counted, Usage.sum([record, record.reused]), key=lambda each: each.tokens.total))
    tokens, spent = sum(times * each.tokens.total for times, each in whole), Usage.sum(done)
    saved = max(0, round(tokens - spent.tokens.total))
    dollars = sum(times * (each.list_usd or 0) for times, each in whole)
    usd = None if spent.list_usd is None else max(0, dollars - spent.list_usd)
    return {"saved_tokens": saved, "saved_usd": usd, "saved_share": saved / tokens if tokens else 0}


def _series(arms: Sequence[Arm], measure: str) -> tuple[list[Series], Scale]:
    lower, series = arms[0].setup.settings.minimises(measure), series_of(arms, measure)
    return series, Scale.of([each.by_run for each in series], is_judged=measure not in SPENDING, lower_is_better=lower)


def _are_equivalent(found: Comparison, arms: Sequence[Arm], measure: str) -> bool:
    """Whether there are several leaders, each surely within the tolerance of every other."""
    series, scale = _series(arms, measure)
    leaders = [own for own, arm in zip(series, found.arms, strict=True) if not arm.behind]
    comparisons = len(found.judged) * (len(arms) - 1)
    gaps = (series_difference(*pair, scale, comparisons, found.tolerance) for pair in combinations(leaders, 2))
    return bool(
        found.tolerance
        and comparisons
        and len(leaders) > 1
        and all(gap and gap.verdict == "equivalent" for gap in gaps)
    )


def _mark_dropped(found: Comparison, arms: Sequence[Arm], measure: str) -> None:
    """Work out from the results who is surely behind, so that it also holds after a rescore."""
    lower, (series, scale) = arms[0].setup.settings.minimises(measure), _series(arms, measure)

    def rank(number: int) -> tuple[int, float]:
        mean = found.arms[number].measures[measure].mean if measure in found.arms[number].measures else None
        return -(found.arms[number].done or 0), (mean or 0) * (1 if lower else -1)

    ranked = sorted(range(len(arms)), key=rank)
    for number, arm in enumerate(found.arms):
        for other in (each for each in (ranked if arm.has_stopped else ranked[:LEADERS]) if each != number):
            gap = series_difference(series[number], series[other], scale, one_sided(len(arms)))
            if is_behind(gap, lower_is_better=lower):
                arm.behind = found.arms[other].name
                break
