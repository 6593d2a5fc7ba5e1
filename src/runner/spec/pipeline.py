"""A pipeline as its author writes it."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from runner.limits import TASKS
from runner.spec.base import Name, Spec
from runner.spec.task import AnyTask, Files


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
