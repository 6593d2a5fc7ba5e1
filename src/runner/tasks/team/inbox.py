"""What the user says to a team. It waits in a file, as only the process that locks a run writes its journal."""

import time
import uuid
from pathlib import Path

from runner.spec.team import USER
from runner.store.files import write_atomically
from runner.store.folder import RunFolder
from runner.store.team_board import TeamMessage


class Inbox:
    def __init__(self, folder: RunFolder, unit: str) -> None:
        self._redact = folder.project.redact
        self._path = team_folder(folder, unit) / ".inbox"

    def put(self, to: str, text: str) -> Path:
        name = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
        message = TeamMessage(sender=USER, to=to, text=self._redact(text.encode(errors="replace").decode()), note=name)
        write_atomically(self._path / name, message.model_dump_json())
        return self._path / name

    def waiting(self) -> dict[Path, TeamMessage]:
        return {path: TeamMessage.model_validate_json(path.read_bytes()) for path in sorted(self._path.glob("*.json"))}


def team_folder(folder: RunFolder, unit: str) -> Path:
    return folder.path / "team" / unit
