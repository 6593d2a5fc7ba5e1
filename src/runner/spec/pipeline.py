"""A pipeline as its author writes it."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from runner.limits import TASKS
from runner.spec.base import Name, Spec
from runner.spec.task import AnyTask, Files, Task


class SharedWorkspace(Spec):
    git: str | None = None
    path: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.git is None) == (self.path is None):
            raise ValueError("give either `git` or `path`.")
        return self


def _some_tasks(tasks: Any) -> Any:
    if isinstance(tasks, dict) and not 0 < len(tasks) <= TASKS:
        raise ValueError(
            f"a pipeline has 1 to {TASKS:,} tasks, and this has {len(tasks):,}. For many items use for_each."
        )
    return tasks


class Pipeline(Spec):
    description: str = ""
    inputs: dict[Name, Any] = {}
    files: Files = {}
    workspace: SharedWorkspace | None = None
    tasks: Annotated[dict[Name, AnyTask], BeforeValidator(_some_tasks)]
    # Templates whose values become the `data` of a task that calls it.
    returns: dict[Name, Any] | None = None

    def all_tasks(self, prefix: str = "") -> dict[str, Task]:
        """List its tasks and all tasks inside them, by their paths, such as `each/draft`."""
        found: dict[str, Task] = {}
        for name, task in self.tasks.items():
            found |= {prefix + name: task} | (task.inner.all_tasks(f"{prefix}{name}/") if task.inner else {})
        return found

    def task_at(self, path: str) -> Task | None:
        name, _, rest = path.partition("/")
        if (task := self.tasks.get(name)) is None or not rest:
            return task
        return task.inner.task_at(rest) if task.inner else None

    def map_tasks(self, change: Callable[[str, Task], Task], prefix: str = "") -> Self:
        """Return it with each task changed, at any depth. `change` also gets the task's path."""
        tasks = {}
        for name, task in self.tasks.items():
            inner = {"pipeline": task.inner.map_tasks(change, f"{prefix}{name}/")} if task.inner else {}
            tasks[name] = change(prefix + name, task.model_copy(update=inner))
        return self.model_copy(update={"tasks": tasks})
