"""Wakes the members who have messages, until all are idle."""

import asyncio

from runner.errors import TaskError
from runner.spec.team import RUNNER
from runner.store.team_board import Change, TeamMessage
from runner.tasks.team.member import LimitReached, Member
from runner.tasks.team.prompts import reminder
from runner.tasks.team.state import TeamState

INBOX_SECONDS = 0.2


class TeamLoop:
    """One attempt's work, and what it may use."""

    def __init__(self, state: TeamState) -> None:
        self._state = state
        self._members = {name: Member(state, name, self._admit) for name in state.team.members}
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._turns = 0
        self._deadline = asyncio.get_running_loop().time() + state.team.limits.time

    async def run(self) -> str:
        """Run turns until no task is open, and return the leader's final answer."""
        state, timeouts = self._state, self._state.attempt.timeouts
        try:
            async with timeouts.after(self._deadline + timeouts.waited - asyncio.get_running_loop().time()):
                await self._until_done()
        except TimeoutError:
            raise self._limit("time", f"{state.team.limits.time:g} s") from None
        finally:
            for turn in self._busy.values():
                turn.cancel()
            await asyncio.gather(*self._busy.values(), return_exceptions=True)
            await state.checkpoint(is_last=True)
        return state.board.members[state.team.leader].last_reply

    async def _until_done(self) -> None:
        state, leader = self._state, self._state.team.leader
        reminded_at: set[str] | None = None
        while True:
            await self._until_idle()
            closed = {task.id for task in state.board.tasks.values() if not task.is_open}
            if state.board.open_tasks:
                if reminded_at == closed:
                    stuck = ", ".join(f"{task.id} ({task.status})" for task in state.board.open_tasks)
                    raise TaskError(f"the team stalled: all are idle with {stuck} open, even after a reminder.")
                # Once a task has been closed, the next stall is a new one.
                reminded_at, text = closed, reminder(state.board)
            elif state.board.members[leader].last_reply:
                return
            elif reminded_at == closed:
                raise TaskError(f"the leader, {leader}, gave no final answer.")
            else:
                reminded_at, text = closed, "No task is open. Give the user your final answer."
            state.post(Change(messages=[TeamMessage(sender=RUNNER, to=leader, text=text)]))

    async def _until_idle(self) -> None:
        state = self._state
        while True:
            state.read_inbox()
            state.changed.clear()
            for name in [name for name, turn in self._busy.items() if turn.done()]:
                self._busy.pop(name).result()
            self._check_budget()
            self._wake()
            if not self._busy:
                return
            # Not asyncio.timeout, which works by cancelling: a stop passes over a task that is being cancelled.
            tick = asyncio.get_running_loop().call_later(INBOX_SECONDS, state.changed.set)
            await state.changed.wait()
            tick.cancel()
            await state.checkpoint_if_due()

    def _check_budget(self) -> None:
        """End the team once it is stopped, unless the leader can still make its last reply the answer."""
        state = self._state
        if stop := state.attempt.unit.stopped:
            has_messages = any(member.has_waking_message for member in state.board.members.values())
            if has_messages or self._busy.keys() - {state.team.leader}:
                raise TaskError(stop.reason)

    def _wake(self) -> None:
        members = self._state.board.members
        waking = [name for name in members if members[name].has_waking_message and name not in self._busy]
        wanted = {name: self._messages_due(name) for name in waking}
        ready = [name for name, count in wanted.items() if len(members[name].mailbox) >= (count or 0)]
        for name in ready if ready or self._busy else wanted:
            self._turns += 1
            if self._turns > self._state.team.limits.turns:
                raise self._limit("turns", f"{self._turns - 1} turns")
            self._busy[name] = asyncio.create_task(self._members[name].take_turn(wanted[name]))
            self._busy[name].add_done_callback(lambda _: self._state.changed.set())

    def _messages_due(self, name: str) -> int | None:
        unit = self._state.attempt.unit
        return unit.run.external.messages_in_turn(unit.id, name, len(self._state.board.members[name].turns))

    def _admit(self) -> None:
        most = self._state.team.limits.tokens
        if self._state.attempt.usage.tokens.total >= most:
            raise self._limit("tokens", f"{most:,} tokens")

    def _limit(self, key: str, amount: str) -> LimitReached:
        team = self._state.attempt.unit.task.uses.team
        return LimitReached(f"the team reached its limit of {amount}. Resume, or raise teams.{team}.limits.{key}.")
