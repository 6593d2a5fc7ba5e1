"""A team's folder in a run: its board and timeline as Markdown, and the inbox for what the user says to it."""

import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

from runner.spec.team import USER
from runner.store.files import write_atomically
from runner.store.folder import RunFolder
from runner.store.sessionlog import verbatim
from runner.store.team_board import Board, Change, TeamMessage
from runner.tasks.team.prompts import board_text, task_text


class Inbox:
    """A message waits in a file, as only the process that has locked a run may write its journal."""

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


def write_pages(folder: RunFolder, unit: str) -> None:
    board, place = folder.state.boards[unit], team_folder(folder, unit)
    write_atomically(place / "board.md", f"# Board\n\n{verbatim(board_text(board))}\n")
    write_atomically(place / "timeline.md", _timeline(board))


def timeline_entries(change: Change) -> list[tuple[str, str]]:
    """List who did what, with the text that goes with it."""
    found = [("board", task_text(task)) for task in change.board_tasks]
    found += [(f"{message.sender} to {message.to}", message.text) for message in change.messages]
    if ended := change.ended:
        found.append((f"{ended.member} {'failed' if ended.error else 'ended its turn'}", ended.error or ended.text))
    return found


def _timeline(board: Board) -> str:
    parts = [
        f"### {datetime.fromtimestamp(time, UTC):%H:%M:%S} {what}\n\n{verbatim(text)}"
        for time, change in board.history
        for what, text in timeline_entries(change)
    ]
    return "\n\n".join(["# Timeline (UTC)", *parts]) + "\n"
