"""A unit of work: a task, or one item of it. An attempt is one try at a unit."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runner.engine.batch import Scope, Stop
from runner.engine.context import RunContext
from runner.engine.timeouts import Timeouts
from runner.engine.workspaces.folder import Folder
from runner.errors import TaskError
from runner.graph.templates import Variables, render
from runner.spec.pipeline import Task, inside_workspace
from runner.spec.run import judge_seat
from runner.store.records import Result, Usage, Verdict, is_judge, unit_name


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

    @cached_property
    def scopes(self) -> list[Scope]:
        """What can stop it. A judge that only scores cannot, since the work is kept for a later judging."""
        spec = self.run.spec
        seats = [self.name, *(judge_seat(check.agent) for check in self.task.checks.values() if check.judge)]
        agents = [*(spec.agent(seat) for seat in seats if seat in spec.seats), *spec.members(self.name).values()]
        return [*self.run.scopes, *(self.run.batch.accounts[agent.model.account] for agent in agents)]

    @property
    def stopped(self) -> Stop | None:
        return next((scope.stopped for scope in self.scopes if scope.stopped), None)

    @property
    def next_attempt(self) -> int:
        """A journal that lost its end has forgotten attempts whose logs are still there."""
        number = self.run.folder.state.attempts[self.label] + 1
        with suppress(FileNotFoundError, NotADirectoryError):
            taken = (name.partition(".")[0] for name in os.listdir(self.run.folder.sessions / self.label))
            return max([number, *(int(each) + 1 for each in taken if each.isdecimal())])
        return number

    @staticmethod
    async def path(template: str, variables: Variables) -> str:
        try:
            return inside_workspace(await render(template, variables))
        except ValueError as error:
            raise TaskError(str(error)) from error

    def result(self, **fields: Any) -> Result:
        return Result(task=self.name, key=self.key, item=self.item, **fields)

    def record(self, result: Result, event: str = "result") -> Result:
        """Journal the result. What comes back is what the journal holds, without secrets."""
        masked = result.masked(self.run.services.project.redact)
        self.run.folder.append(event, result=masked.model_dump(mode="json", exclude_defaults=True))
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
    timeouts: Timeouts = field(default_factory=Timeouts)
    # The task's `outputs`, with their templates filled in.
    outputs: list[str] = field(default_factory=list)
    # The form of the check that is being carried out.
    checking: str | None = None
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

    def charge(self, usage: Usage, *, role: str, **facts: Any) -> None:
        """Count a call against the budgets, and journal it."""
        if not is_judge(role):
            self.usage.add(usage)
        for scope in self.run.scopes:
            scope.charge(usage, self.worker)
        place = {"task": self.unit.name, "key": self.unit.key, "role": role, "judge": is_judge(role)}
        self.run.folder.append("spent", **place, **facts, usage=usage.model_dump())
