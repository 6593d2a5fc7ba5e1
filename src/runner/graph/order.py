"""Which task needs which."""

from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runner.errors import unknown
from runner.graph.references import check_task_references, check_template, templates_in
from runner.spec.pipeline import Pipeline
from runner.spec.task import Task


@dataclass(frozen=True)
class Graph:
    # In an order where each task follows its needs.
    needs: dict[str, tuple[str, ...]]
    # One bit per task, so that a long chain does not store a set for every link.
    _bit: dict[str, int]
    _ancestors: dict[str, int]

    @classmethod
    def of(cls, pipeline: Pipeline) -> Graph:
        """Order the tasks. Raises ValueError, starting with the key, when they do not form a graph."""
        needs = {}
        for name, task in pipeline.tasks.items():
            try:
                needs[name] = _needs(pipeline, task)
            except ValueError as error:
                raise ValueError(f"tasks.{name}.{error}") from error
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            raise ValueError(f"tasks.{cycle[0]}.needs: a cycle, {' -> '.join(cycle)}. Remove one link.") from error
        for key, source in templates_in(pipeline.returns, "returns"):
            check_template(pipeline, key, source, ["inputs", "tasks"])
        bit = {name: 1 << index for index, name in enumerate(order)}
        ancestors = dict.fromkeys(order, 0)
        for name in order:
            for need in needs[name]:
                ancestors[name] |= ancestors[need] | bit[need]
        return cls({name: needs[name] for name in order}, bit, ancestors)

    def precedes(self, earlier: str, later: str) -> bool:
        return bool(self._ancestors[later] & self._bit[earlier])

    @property
    def last_tasks(self) -> list[str]:
        """Those that nothing needs. Their results are the run's."""
        needed = {need for needs in self.needs.values() for need in needs}
        return [name for name in self.needs if name not in needed]


def _needs(pipeline: Pipeline, task: Task) -> tuple[str, ...]:
    forked = [session] if (session := task.uses.session) else []
    for key, names in (("needs", task.needs), ("session", forked)):
        for name in names:
            if name not in pipeline.tasks:
                raise ValueError(f"{key}: {unknown('task', name, pipeline.tasks)}")
    for name in forked:
        if not pipeline.tasks[name].uses.agent or pipeline.tasks[name].for_each is not None:
            raise ValueError(f"session: '{name}' is not one conversation. Name a prompt task without for_each.")
    return tuple(dict.fromkeys([*task.needs, *forked, *sorted(check_task_references(pipeline, task))]))


def outline(pipeline: Pipeline, graph: Graph, *, pairwise: bool = False) -> dict[str, dict[str, Any]]:
    """Describe each task as far as its run's record needs to know it. Pairwise scores are listed only on request."""
    found = {}
    for name, needs in graph.needs.items():
        task = pipeline.tasks[name]
        scores = [key for key in task.all_scores if pairwise or key not in task.pairwise_scores]
        found[name] = {"needs": list(needs), "score_names": scores, "has_items": task.for_each is not None}
    return found


def in_order(pipeline: Pipeline, prefix: str = "") -> Iterator[tuple[str, Task, tuple[str, ...]]]:
    """Yield each task's path, the task and the names of its needs. The tasks inside one come right after it."""
    for name, needs in Graph.of(pipeline).needs.items():
        yield prefix + name, (task := pipeline.tasks[name]), needs
        if task.inner:
            yield from in_order(task.inner, f"{prefix}{name}/")
