"""A unit of work: a task, one item of it, or one round of either. An attempt is one try at a unit."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from runner.engine.budget_scope import Scope, Stop
from runner.engine.clock import Timeouts
from runner.engine.context import RunContext
from runner.errors import TaskError
from runner.graph.templates import Variables, render
from runner.spec.base import inside_workspace
from runner.spec.task import Task
from runner.store.records import Checkpoint, Result, Usage, Verdict, is_judge, pending_verdict, unit_id
from runner.workspaces.folder import Changes, Folder


@dataclass(frozen=True)
class Unit:
    run: RunContext
    name: str
    key: str | None = None
    item: Any = None
    # The hash of all that decides its result, and by name that of each score. `with_fingerprints` fills them in.
    fingerprint: str = ""
    scorers: Mapping[str, str] = field(default_factory=dict)
    # For one round of a loop: its number, a hash of the round before, and what all earlier ones have changed.
    round: int | None = None
    previous_hash: str = ""
    earlier_rounds: Changes = field(default_factory=dict)
    # `round` and `previous`. The loop as a whole has those of its last round.
    loop_variables: Variables = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.run.spec.pipeline.tasks[self.name]

    @property
    def id(self) -> str:
        return unit_id(self.run.caller, self.name, self.key, None if self.round is None else f"round-{self.round}")

    @property
    def path(self) -> str:
        """Its task's name, after those of the tasks that it lies in."""
        return self.run.task_prefix + self.name

    @property
    def variables(self) -> Variables:
        own = {} if self.key is None else {"item": self.item}
        return {"inputs": self.run.spec.inputs, "tasks": self.run.finished, **own, **self.loop_variables}

    @property
    def scopes(self) -> list[Scope]:
        return self.run.scopes_of(self.name)

    @property
    def stopped(self) -> Stop | None:
        return next((scope.stopped for scope in self.scopes if scope.stopped), None)

    @property
    def refusal(self) -> Stop | None:
        """The stop of one of its models' accounts, if that is all that stops it."""
        return None if self.run.stopped else self.stopped

    @property
    def next_attempt(self) -> int:
        """A journal that lost its end has forgotten attempts whose logs are still there."""
        number = self.run.folder.state.attempts[self.id] + 1
        with suppress(FileNotFoundError, NotADirectoryError):
            taken = (name.partition(".")[0] for name in os.listdir(self.run.folder.sessions / self.id))
            return max([number, *(int(each) + 1 for each in taken if each.isdecimal())])
        return number

    @property
    def may_write(self) -> bool:
        spec, uses = self.run.spec, self.task.all_uses
        agents = spec.agents_for(self.name, uses).values()
        sandboxes = [agent.sandbox for agent in agents if agent.has_tools]
        sandboxes += [spec.sandbox(self.name) for each in uses if each.commands]
        is_unconfined = any(each.function for each in uses) or any(agent.plugin_files for agent in agents)
        return is_unconfined or any(sandbox.mode != "read-only" for sandbox in sandboxes)

    @property
    def result(self) -> Result:
        """Its latest result in the journal, without secrets."""
        return self.run.folder.state.results[self.id]

    @property
    def unscored(self) -> list[str]:
        """The scores that are due, and that its result lacks."""
        return [name for name in self.result.unscored if name in self.scorers]

    def new_result(self, **fields: Any) -> Result:
        own = {"unit": self.id, "task": self.path, "key": self.key, "item": self.item, "round": self.round}
        return Result(**own, fingerprint=self.fingerprint, **fields)

    def record(self, result: Result) -> None:
        """Journal the work, with its scores pending, so that nothing that happens to them can lose it."""
        if result.status == "succeeded":
            pending = {name: pending_verdict(scorer) for name, scorer in self.scorers.items()}
            result = result.model_copy(update={"scores": result.scores | pending})
        masked = result.masked(self.run.services.project.redact)
        self.run.folder.append("result", result=masked.model_dump(mode="json", exclude_defaults=True))
        if result.status == "succeeded":
            self.run.workspaces.accept(result)

    def record_item(self) -> None:
        """Bring the item of a kept result up to date. It may differ in fields that the work does not read."""
        redact = self.run.services.project.redact
        if self.key is not None and self.result.unmasked(redact).item != self.item:
            self.amend(self.result.with_item(self.item, redact))

    def amend(self, result: Result) -> None:
        self.run.folder.append("item", result=result.model_dump(mode="json", exclude_defaults=True))

    def record_score(self, name: str, verdict: Verdict | None) -> None:
        """Journal one score of its result, or with None remove one."""
        stored = verdict and {**verdict.model_dump(exclude_defaults=True), "scorer": self.scorers.get(name, "")}
        self.run.folder.append("scored", unit=self.id, check=name, verdict=stored)


async def workspace_path(template: str, variables: Variables) -> str:
    try:
        return inside_workspace(await render(template, variables))
    except ValueError as error:
        raise TaskError(str(error)) from error


@dataclass(frozen=True)
class Answer:
    """What a task's `execute` returns."""

    text: str
    data: Any = None
    # Sends the reasons why checks failed back to whoever answered, up to `revisions` times.
    revise: Callable[[str], Awaitable[Answer]] | None = None
    revisions: int = 0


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
    # The check in progress, if its time is not the agent's doing.
    own_check: str | None = None
    has_passed: bool = False
    log_suffix: str = ""
    started: float = field(default_factory=time.time)
    prompt: str = ""
    answer: Answer = Answer("")
    usage: Usage = field(default_factory=Usage)
    sessions: dict[str, str] = field(default_factory=dict)
    skills_loaded: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    checks: dict[str, Verdict] = field(default_factory=dict)
    # The finished step of an earlier attempt that it goes on from, and the time that the work had taken by then.
    checkpoint: Checkpoint | None = None
    earlier_seconds: float = 0
    # What it has changed, if its last checkpoint is known to have all of that.
    final_changes: Changes | None = None
    # When stored work is scored: its files that are not stored.
    missing_files: list[str] = field(default_factory=list)

    @property
    def run(self) -> RunContext:
        return self.unit.run

    @property
    def seconds(self) -> float:
        return round(time.time() - self.started - self.timeouts.waited + self.earlier_seconds, 3)

    def charge(self, usage: Usage, *, role: str, **facts: Any) -> None:
        """Count a call against the budgets, and journal it."""
        if not is_judge(role):
            self.usage.add(usage)
        for scope in self.run.scopes:
            scope.charge(usage, self.worker)
        facts |= {"unit": self.unit.id, "role": role, "judge": is_judge(role)}
        self.run.folder.append("spent", **facts, usage=usage.model_dump())
