"""Reads a run that another process is writing, each event once."""

import json

from runner.errors import UserError
from runner.store.folder import RunFolder
from runner.store.journal import Event, State
from runner.store.migration import migrate_events


class Follower:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.state = State(folder.id, str(folder.path))
        self._offset = 0

    def catch_up(self) -> list[Event]:
        """Apply the events that have been written since the last call, and return them."""
        try:
            with self.folder.journal.open("rb") as journal:
                journal.seek(self._offset)
                *lines, rest = (data := journal.read()).split(b"\n")
            events = [json.loads(line) for line in lines]
            if not self._offset:
                events = migrate_events(events, self.folder.path / "spec.json")
            for event in events:
                self.state.apply(event)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"cannot read the journal of run {self.folder.id}: {error!r:.100}") from error
        self._offset += len(data) - len(rest)
        return events
