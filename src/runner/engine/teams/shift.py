"""Wakes the members who have mail, until all are idle."""

import asyncio

from runner.engine.teams.member import LimitReached, Member
from runner.engine.teams.office import Office
from runner.errors import TaskError
from runner.spec.team import RUNNER
from runner.store.board import Change, Mail
from runner.team.words import reminder

INBOX_SECONDS = 0.2


class Shift:
    """One attempt's work, and what it may use."""

    def __init__(self, office: Office) -> None:
        self._office = office
        self._members = {name: Member(office, name, self._admit) for name in office.team.members}
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._turns = 0
        self._deadline = asyncio.get_running_loop().time() + office.team.limits.time
        recording = office.attempt.run.recording
        self._recorded = recording.boards.get(office.attempt.unit.label) if recording else None

    async def work(self) -> str:
        """The leader's final answer."""
        office, timeouts = self._office, self._office.attempt.timeouts
        try:
            async with timeouts.after(self._deadline + timeouts.waited - asyncio.get_running_loop().time()):
                await self._until_done()
        except TimeoutError:
            raise self._limit("time", f"{office.team.limits.time:g} s") from None
        finally:
            for turn in self._busy.values():
                turn.cancel()
            await asyncio.gather(*self._busy.values(), return_exceptions=True)
            await office.checkpoint(is_last=True)
        return office.board.desks[office.team.leader].last_words

    async def _until_done(self) -> None:
        office, leader = self._office, self._office.team.leader
        reminded_at: set[str] | None = None
        while True:
            await self._until_idle()
            closed = {card.id for card in office.board.cards.values() if not card.is_open}
            if office.board.open_cards:
                if reminded_at == closed:
                    stuck = ", ".join(f"{card.id} ({card.status})" for card in office.board.open_cards)
                    raise TaskError(f"the team stalled: all are idle with {stuck} open, even after a reminder.")
                # Once a task has been closed, the next stall is a new one.
                reminded_at, text = closed, reminder(office.board)
            elif office.board.desks[leader].last_words:
                return
            elif reminded_at == closed:
                raise TaskError(f"the leader, {leader}, gave no final answer.")
            else:
                reminded_at, text = closed, "No task is open. Give the user your final answer."
            office.post(Change(mail=[Mail(sender=RUNNER, to=leader, text=text)]))

    async def _until_idle(self) -> None:
        office = self._office
        while True:
            office.read_inbox()
            office.stirred.clear()
            for name in [name for name, turn in self._busy.items() if turn.done()]:
                self._busy.pop(name).result()
            self._heed_budget()
            self._wake()
            if not self._busy:
                return
            # Not asyncio.timeout, which works by cancelling: a stop passes over a task that is being cancelled.
            tick = asyncio.get_running_loop().call_later(INBOX_SECONDS, office.stirred.set)
            await office.stirred.wait()
            tick.cancel()
            await office.checkpoint_if_due()

    def _heed_budget(self) -> None:
        """A budget spares the task that made the last call. Only the leader can still make that call the answer."""
        office = self._office
        if stop := office.attempt.unit.stopped:
            has_mail = any(desk.is_wanted for desk in office.board.desks.values())
            if has_mail or self._busy.keys() - {office.team.leader}:
                raise TaskError(stop.reason)

    def _wake(self) -> None:
        desks = self._office.board.desks
        wanted = {name: self._replayed(name) for name in desks if desks[name].is_wanted and name not in self._busy}
        ready = [name for name, count in wanted.items() if len(desks[name].mailbox) >= (count or 0)]
        for name in ready if ready or self._busy else wanted:
            self._turns += 1
            if self._turns > self._office.team.limits.turns:
                raise self._limit("turns", f"{self._turns - 1} turns")
            self._busy[name] = asyncio.create_task(self._members[name].take_turn(wanted[name]))
            self._busy[name].add_done_callback(lambda _: self._office.stirred.set())

    def _replayed(self, name: str) -> int | None:
        """A replay has other timing, so each turn waits for as much mail as it had in the recording."""
        turns = self._recorded.desks[name].turns if self._recorded else []
        return next(iter(turns[len(self._office.board.desks[name].turns) :]), None)

    def _admit(self) -> None:
        most = self._office.team.limits.tokens
        if self._office.attempt.usage.tokens.total >= most:
            raise self._limit("tokens", f"{most:,} tokens")

    def _limit(self, key: str, amount: str) -> LimitReached:
        team = self._office.attempt.unit.task.team
        return LimitReached(f"the team reached its limit of {amount}. Resume, or raise teams.{team}.limits.{key}.")
