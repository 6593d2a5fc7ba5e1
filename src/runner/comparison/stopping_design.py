"""What a sweep that may stop early decides on, and whether it stops between items or between repeats."""

from runner.graph.items import item_sources
from runner.graph.order import Graph
from runner.spec.pipeline import Pipeline
from runner.spec.settings import SCORE, Settings


def deciding_measures(pipeline: Pipeline, settings: Settings) -> list[str]:
    """Name the objective, or else the scores. A pairwise one is judged only once all work is done."""
    checks = {name: check for task in pipeline.tasks.values() for name, check in task.all_scores.items()}
    usable = [SCORE + name for name, check in checks.items() if not check.is_pairwise]
    if settings.stop == "best" and settings.objective:
        return [each for each in settings.objective if each in usable or not each.startswith(SCORE)]
    return [each for each in settings.objective if each in usable] or usable


def stopped_fan_out(pipeline: Pipeline, settings: Settings) -> str | None:
    """Name the fan-out whose items are the observations. Without one, they are whole runs."""
    fan_outs = [name for name, task in pipeline.tasks.items() if task.for_each is not None]
    if len(fan_outs) != 1 or item_sources(pipeline.tasks[name := fan_outs[0]]):
        return None
    graph, measures = Graph.of(pipeline), deciding_measures(pipeline, settings)
    others = {other: task for other, task in pipeline.tasks.items() if other != name}
    # One answer of a model that all items build on would be a single draw for them all.
    is_clustered = any(task.calls_model and graph.precedes(other, name) for other, task in others.items())
    is_scored_elsewhere = any(SCORE + score in measures for task in others.values() for score in task.all_scores)
    # A run's time is no sum over its items.
    return None if is_clustered or is_scored_elsewhere or "time" in measures else name
