"""Records a prompt task's session, with a checkpoint after each finished step."""

import time

from runner.engine.checkpoints import save_checkpoint, stored_changes
from runner.engine.unit import Answer, Attempt
from runner.harness.sandbox import PATH_ARGUMENTS
from runner.spec.agent import Agent
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import FIRST_EVENT, SETTLED, Entry
from runner.tasks.sessions import Recorder
from runner.workspaces.folder import Changes

# Files that take longer than this to store are stored only so often that it adds a tenth to the time.
SLOW_SECONDS, SLOW_FACTOR = 1.0, 10


class StepRecorder(Recorder):
    def __init__(self, attempt: Attempt, agent: Agent, inherited: int) -> None:
        """`inherited` is how many events the conversation has before this task's own."""
        super().__init__(attempt, agent, MAIN_ROLE)
        earlier = attempt.checkpoint
        self.revisions = earlier.revisions if earlier else 0
        # The model calls of the current turn.
        self.steps = 0
        self._first_event = earlier.first_event if earlier else inherited
        self._settled = self._saved = earlier.events if earlier else 0
        # None once they may have changed.
        self._files: Changes | None = None
        self._next_save = 0.0
        # Whether its files change only while a tool call lasts. What a shell has started may go on.
        self._is_quiet = not (agent.plugin_files or attempt.unit.task.checks)
        if earlier:  # its subagents' logs stay, and the new ones are numbered after them
            subagents = {role: log for role, log in earlier.work.sessions.items() if role != MAIN_ROLE}
            attempt.sessions |= subagents
            self._earlier_subagents = len(subagents)

    def log(self, session_id: str, entries: list[Entry]) -> None:
        if self._role_of(session_id) != MAIN_ROLE:
            return super().log(session_id, entries)
        if entries[0]["type"] == "session" and self._attempt.checkpoint:
            entries = [{**entries[0], FIRST_EVENT: self._first_event}, *entries[1:]]
        for entry in (entry for entry in entries if entry.get("seq", -1) >= self._first_event):
            kind = entry["type"]
            self._settled = entry["seq"] + 1 if kind in SETTLED else self._settled
            if kind == "assistant/message":
                self.steps, self._own_replies = self.steps + 1, self._own_replies + 1
            elif kind == "user/message" and entry["data"]["source"]["kind"] == "user":
                self.steps, self._files = 0, None
            elif kind == "tool/result":
                self._files = None
            elif kind == "tool/call":
                self._is_quiet &= entry["data"]["name"] in PATH_ARGUMENTS
                self._files = None
        return super().log(session_id, entries)

    def close(self) -> None:
        super().close()
        self._attempt.final_changes = self._files if self._is_quiet else None

    async def before_step(self, session_id: str) -> None:
        if self._role_of(session_id) == MAIN_ROLE and self._own_replies and time.monotonic() > self._next_save:
            await self.save()

    async def save(self, answer: Answer | None = None) -> None:
        events, began = self._settled, time.monotonic()
        if events <= self._saved:
            return
        if self._files is None:
            self._files = await stored_changes(self._attempt) if self._attempt.unit.may_write else {}
        if self._files is not None:
            place = {"first_event": self._first_event, "events": events, "revisions": self.revisions}
            save_checkpoint(self._attempt, self._files, answer, **place)
            self._saved = events
        if (took := time.monotonic() - began) > SLOW_SECONDS:
            self._next_save = time.monotonic() + SLOW_FACTOR * took
