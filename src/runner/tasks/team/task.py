"""`team`: a leader and its members, given a goal."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from runner.engine.unit import Answer, Attempt, Unit
from runner.errors import TaskError
from runner.graph.templates import render
from runner.spec.base import digest
from runner.spec.task import Task, Uses
from runner.spec.team import RUNNER, USER, Team
from runner.store.folder import RunFolder
from runner.store.team_board import Board, Change, Roster, TeamMessage
from runner.tasks.sessions import Opening, preview_text
from runner.tasks.team.files import Inbox, write_pages
from runner.tasks.team.loop import TeamLoop
from runner.tasks.team.member import member_setup, was_delivered
from runner.tasks.team.prompts import INTERRUPTED, board_text, turn_prompt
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

    async def preview(self, attempt: Attempt) -> Opening:
        leader = attempt.run.spec.teams[attempt.unit.name].leader
        goal = TeamMessage(sender=USER, to=leader, text=await preview_text(self.goal or "", attempt))
        return Opening(*member_setup(attempt, leader, lambda *_: None), {"goal": turn_prompt(1, [goal])})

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
        state.post(_from_scratch(state.team, goal, basis, board.said))
    elif board.roster.basis != basis:
        notice = f"{attempt.unit.id}: the goal or the starting files have changed, so the team starts afresh."
        attempt.run.folder.announce({"type": "notice", "text": notice})
        state.post(_from_scratch(state.team, goal, basis))
    else:
        await asyncio.to_thread(attempt.workspace.restore, board.files)
        state.post(_continued(state.team, goal, board, partial(was_delivered, state)))


def _from_scratch(team: Team, goal: str, basis: str, said: Sequence[TeamMessage] = ()) -> Change:
    """Make the change that starts a team anew. `said` is what the user has added to the goal."""
    again = [each if each.to in team.members else each.model_copy(update={"to": team.leader}) for each in said]
    messages = [TeamMessage(sender=USER, to=team.leader, text=goal), *again]
    return Change(clear="all", roster=_roster(team, basis), messages=messages)


def _continued(team: Team, goal: str, board: Board, was_delivered: Callable[[str], bool]) -> Change:
    """Make the change that lets a stopped team go on, with the members that it has now."""
    assert board.roster
    change = Change(roster=_roster(team, board.roster.basis))
    if not board.members:  # it was reset
        change.messages.append(TeamMessage(sender=USER, to=team.leader, text=goal))
        return change
    for name, member in board.members.items():
        if name in team.members and member.reading is not None:
            if was_delivered(name):
                change.messages.append(TeamMessage(sender=RUNNER, to=name, text=INTERRUPTED))
            else:
                change.undelivered.append(name)
    orphans = [task for task in board.open_tasks if task.owner and task.owner not in team.members]
    change.board_tasks = [task.model_copy(update={"owner": None, "status": "pending"}) for task in orphans]
    news = [f"{name} has joined the team." for name in team.members if name not in board.members]
    news += [f"{name} has left the team." for name in board.members if name not in team.members]
    news += [f"{task.id} has no owner now." for task in orphans]
    if (former := board.roster.leader) != team.leader:
        news.append(f"You now lead the team in place of {former}.\nThe goal: {goal}\nThe board:\n{board_text(board)}")
        if former in team.members:
            text = f"{team.leader} now leads the team."
            change.messages.append(TeamMessage(sender=RUNNER, to=former, text=text, wakes=False))
    if news:
        change.messages.append(TeamMessage(sender=RUNNER, to=team.leader, text="\n".join(news)))
    # What the user said to someone who has left must not be lost.
    unread = [each for name, member in board.members.items() if name not in team.members for each in member.mailbox]
    change.messages += [message.model_copy(update={"to": team.leader}) for message in unread if message.note]
    return change


def _roster(team: Team, basis: str) -> Roster:
    return Roster(leader=team.leader, members=list(team.members), basis=basis)
