"""`team`: a leader and its members, given a goal."""

import asyncio
from functools import partial
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from runner.engine.unit import Answer, Attempt, Unit
from runner.errors import TaskError
from runner.graph.templates import render
from runner.spec.base import digest
from runner.spec.task import Task, Uses
from runner.spec.team import RUNNER
from runner.store.folder import RunFolder
from runner.store.team_board import Change, TeamMessage
from runner.tasks.team import start
from runner.tasks.team.inbox import Inbox
from runner.tasks.team.loop import TeamLoop
from runner.tasks.team.member import was_delivered
from runner.tasks.team.pages import write_pages
from runner.tasks.team.state import TeamState


class TeamTask(Task):
    template_keys = ("goal",)

    team: str
    goal: str | None = Field(None, pattern=r"\S")
    revisions: NonNegativeInt = 0

    @model_validator(mode="after")
    def _has_goal(self) -> Self:
        if self.goal is None or self.cache:
            raise ValueError("a `team` task needs a `goal`, and is never cached.")
        return self

    @property
    def uses(self) -> Uses:
        return Uses(team=self.team)

    def time_limit(self, unit: Unit) -> float:
        """Add the team's own time limit to the task's, which is then for its checks."""
        return self.timeout + (0 if "timeout" in self.model_fields_set else unit.run.spec.teams[unit.name].limits.time)

    def has_new_input(self, folder: RunFolder, unit_id: str) -> bool:
        return bool(Inbox(folder, unit_id).waiting())

    async def execute(self, attempt: Attempt) -> Answer:
        attempt.prompt = await render(self.goal or "", attempt.unit.variables)
        if not attempt.prompt.strip():
            raise TaskError("the goal is empty once it is rendered.")
        state = TeamState(attempt)
        await _start(state, attempt.prompt)
        attempt.resources.callback(write_pages, attempt.run.folder, attempt.unit.id)
        loop = TeamLoop(state)

        async def revise(problems: str) -> Answer:
            state.post(Change(messages=[TeamMessage(sender=RUNNER, to=state.team.leader, text=problems)]))
            return Answer(await loop.run(), None, revise, self.revisions)

        return Answer(await loop.run(), None, revise, self.revisions)


async def _start(state: TeamState, goal: str) -> None:
    attempt, board = state.attempt, state.board
    if board.dissolved:
        raise TaskError("the team was dissolved. Start a new run.")
    basis = digest([goal, attempt.workspace.manifest])
    if attempt.is_retry or board.roster is None:
        state.post(start.from_scratch(state.team, goal, basis, board.said))
    elif board.roster.basis != basis:
        notice = f"{attempt.unit.id}: the goal or the starting files have changed, so the team starts afresh."
        attempt.run.folder.announce({"type": "notice", "text": notice})
        state.post(start.from_scratch(state.team, goal, basis))
    else:
        await asyncio.to_thread(attempt.workspace.restore, board.files)
        state.post(start.continued(state.team, goal, board, partial(was_delivered, state)))
