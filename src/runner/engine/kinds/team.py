"""`team`: a leader and its members, given a goal."""

import asyncio
from functools import partial

from runner.engine.teams.member import has_heard
from runner.engine.teams.office import Office
from runner.engine.teams.shift import Shift
from runner.engine.unit import Answer, Attempt
from runner.errors import TaskError
from runner.graph.templates import render
from runner.spec.base import digest
from runner.spec.team import RUNNER
from runner.store.board import Change, Mail
from runner.team import forming
from runner.team.pages import write_pages


async def perform(attempt: Attempt) -> Answer:
    attempt.prompt = await render(attempt.unit.task.goal or "", attempt.unit.variables)
    if not attempt.prompt.strip():
        raise TaskError("the goal is empty once it is rendered.")
    office = Office(attempt)
    await _form(office, attempt.prompt)
    attempt.resources.callback(write_pages, attempt.run.folder, attempt.unit.label)
    shift = Shift(office)

    async def revise(problems: str) -> Answer:
        office.post(Change(mail=[Mail(sender=RUNNER, to=office.team.leader, text=problems)]))
        return Answer(await shift.work(), revise=revise)

    return Answer(await shift.work(), revise=revise)


async def _form(office: Office, goal: str) -> None:
    attempt, board = office.attempt, office.board
    if board.dissolved:
        raise TaskError("the team was dissolved. Start a new run.")
    basis = digest([goal, attempt.workspace.manifest])
    if attempt.is_retry or board.roster is None:
        office.post(forming.afresh(office.team, goal, basis, board.said))
    elif board.roster.basis != basis:
        notice = f"{attempt.unit.label}: the goal or the starting files have changed, so the team starts afresh."
        attempt.run.folder.announce({"type": "notice", "text": notice})
        office.post(forming.afresh(office.team, goal, basis))
    else:
        await asyncio.to_thread(attempt.workspace.restore, board.files)
        office.post(forming.continued(office.team, goal, board, partial(has_heard, office)))
