"""A unit of work: a task, or one item of it. An attempt is one try at a unit."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from runner.engine.context import RunContext
from runner.engine.workspaces.folder import Folder
from runner.errors import TaskError
from runner.graph.templates import Variables, render
from runner.spec.pipeline import Task, inside_workspace
from runner.store.records import Result, Usage, Verdict, unit_name


@dataclass(frozen=True)
class Unit:
    run: RunContext
    name: str
    key: str | None = None
    item: Any = None

    @property
    def task(self) -> Task:
        return self.run.spec.pipeline.tasks[self.name]

    @property
    def label(self) -> str:
        return unit_name(self.name, self.key)

    @property
    def variables(self) -> Variables:
        own = {} if self.key is None else {"item": self.item}
        return {"inputs": self.run.spec.inputs, "tasks": self.run.finished, **own}

    @property
    def outputs(self) -> list[str]:
        return [self.path(output, self.variables) for output in self.task.outputs]

    @staticmethod
    def path(template: str, variables: Variables) -> str:
        try:
            return inside_workspace(render(template, variables))
        except ValueError as error:
            raise TaskError(str(error)) from error

    def result(self, **fields: Any) -> Result:
        return Result(task=self.name, key=self.key, item=self.item, **fields)

    def record(self, result: Result) -> Result:
        """Journal the result. What comes back is what the journal holds, without secrets."""
        self.run.folder.append("result", result=result.model_dump(mode="json", exclude_defaults=True))
        return self.run.folder.state.results[self.label]


@dataclass(frozen=True)
class Answer:
    """What a task's kind hands in."""

    text: str
    data: Any = None
    # Sends the reasons why checks failed back to whoever answered.
    revise: Callable[[str], Awaitable["Answer"]] | None = None


@dataclass
class Attempt:
    """Gathers what happens, so that the result has it however the attempt ends."""

    unit: Unit
    number: int
    workspace: Folder
    worker: asyncio.Task[Any] | None
    # Whether it follows a failure under `retries`, and so must take nothing over from earlier attempts.
    is_retry: bool = False
    # Closed when the work is done, before its files are read.
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    prompt: str = ""
    answer: Answer = Answer("")
    usage: Usage = field(default_factory=Usage)
    sessions: dict[str, str] = field(default_factory=dict)
    skills_loaded: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    checks: dict[str, Verdict] = field(default_factory=dict)
    scores: dict[str, Verdict] = field(default_factory=dict)

    @property
    def run(self) -> RunContext:
        return self.unit.run
