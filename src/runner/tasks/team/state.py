"""Where a team at work keeps its state: the board in the journal, and checkpoints of its files."""

import asyncio
import time

from runner.engine.unit import Attempt
from runner.errors import TaskError, is_disk_full
from runner.store.sessionlog import Entry
from runner.store.team_board import Board, Change
from runner.tasks.team.files import Inbox

CHECKPOINT_SECONDS = 1.0


class TeamState:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.team = attempt.run.spec.teams[attempt.unit.name]
        self.board: Board = attempt.run.folder.state.boards.setdefault(attempt.unit.id, Board())
        # Logs that were read at the start, until their members' sessions open.
        self.conversations: dict[str, list[Entry]] = {}
        # Set whenever there may be something new to do.
        self.changed = asyncio.Event()
        self._inbox = Inbox(attempt.run.folder, attempt.unit.id)
        # While every member is confined, a link that leads out gives none of them more rights.
        self._is_confined = all(each.sandbox.confined for each in attempt.run.spec.members(attempt.unit.name).values())
        self._looking = asyncio.Lock()
        self._next_checkpoint = 0.0

    def post(self, change: Change) -> None:
        """Journal a change, which puts it on the board, and wake the loop."""
        stored = change.model_dump(mode="json", exclude_defaults=True)
        self.attempt.run.folder.append("team", unit=self.attempt.unit.id, change=stored)
        self.changed.set()

    def read_inbox(self) -> None:
        for path, message in self._inbox.waiting().items():
            if message.note not in self.board.notes:  # a kill may have come between the two steps below
                to = message.to if message.to in self.team.members else self.team.leader
                self.post(Change(messages=[message.model_copy(update={"to": to})]))
            path.unlink()

    async def checkpoint(self, *, is_last: bool = False) -> None:
        """Journal the workspace, so that a resumed team finds what its conversations speak of."""
        async with self._looking:
            began = time.monotonic()
            try:
                remove = is_last or not self._is_confined
                self._post_files(
                    await asyncio.to_thread(self.attempt.workspace.changes, remove_links=remove, everything=True)
                )
            except (OSError, TaskError) as error:
                # Members are at work. What is still wrong with the files at the end fails the task then.
                if is_disk_full(error):
                    raise
            self._next_checkpoint = time.monotonic() + max(CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))

    async def checkpoint_if_due(self) -> None:
        if time.monotonic() > self._next_checkpoint:
            await self.checkpoint()

    def _post_files(self, now: dict[str, str | None]) -> None:
        known = self.board.files
        if now != known:
            files = {name: entry for name, entry in now.items() if known.get(name, "") != entry}
            self.post(Change(files=files, restored=[name for name in known if name not in now]))
