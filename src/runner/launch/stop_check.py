"""Refuses `stop=decided` or `stop=best` for a sweep that has nothing to stop on."""

from collections.abc import Sequence

from runner.comparison.stopping_design import deciding_measures, stopped_fan_out
from runner.config.build import Builder
from runner.errors import UserError, error_context
from runner.graph.definition import scorer_definitions
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.spec.settings import SCORE

# With fewer there is no look before the last that could decide anything.
FEWEST = 10


def check_early_stop(builder: Builder, specs: Sequence[RunSpec]) -> None:
    arms, settings = [spec for spec in specs if not spec.repeat], specs[0].settings
    with error_context(f"stop={settings.stop}"):
        if len(arms) < 2:
            raise UserError(
                "there is only one arm, so nothing to decide. Sweep a key, as in -m persona=analyst,critic."
            )
        designs = {
            (*deciding_measures(each.pipeline, each.settings), stopped_fan_out(each.pipeline, each.settings))
            for each in arms
        }
        if len(designs) > 1 or len({(each.settings.repeats, each.settings.seed) for each in arms}) > 1:
            raise UserError(
                "the arms must have the same scores, the same name for their fan-out, `repeats` and `seed`."
            )
        _check_measures(arms, measures := deciding_measures(arms[0].pipeline, settings))
        if task := stopped_fan_out(arms[0].pipeline, settings):
            _check_items(builder, arms, task)
        elif settings.repeats < FEWEST:
            why = (
                "time is measured for a whole run"
                if "time" in measures
                else "its pipeline is not one scored fan-out over a dataset"
            )
            raise UserError(
                f"this sweep can stop only between repeats, since {why}. Set repeats={FEWEST} or more, or put all work "
                "on an item into one called pipeline."
            )


def _check_measures(arms: Sequence[RunSpec], measures: list[str]) -> None:
    if not measures:
        raise UserError("there is no score to decide on. Add one to a task. `prefer` is judged only after all work.")
    if arms[0].settings.stop == "best" and (len(measures) > 1 or len(arms[0].settings.objective) > 1):
        raise UserError(f"an arm is best on one measure. Choose it, as in objective={measures[0]}.")
    scorers = [scorer_definitions(spec) for spec in arms]
    for name in (each.removeprefix(SCORE) for each in measures if each.startswith(SCORE)):
        if any(each[name] != scorers[0][name] for each in scorers):
            raise UserError(f"the arms work out '{name}' in different ways, so it cannot decide between them.")


def _check_items(builder: Builder, arms: Sequence[RunSpec], task: str) -> None:
    # Arms that read one file get the same list.
    lists = {
        id(items): items or []
        for spec in arms
        for items in [builder.datasets.items(spec.pipeline.tasks[task], spec.inputs)]
    }
    if len({spec.settings.limit for spec in arms}) > 1 or (len(lists) > 1 and len({*map(digest, lists.values())}) > 1):
        raise UserError(f"the arms of '{task}' have different items, so they cannot be compared as they go.")
    count = len(next(iter(lists.values())))
    if (count := min(count, arms[0].settings.limit or count)) < FEWEST:
        raise UserError(
            f"'{task}' has {count} items, too few to stop early. It needs {FEWEST}, and gains from about 100."
        )
