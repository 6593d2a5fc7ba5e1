"""The board and the timeline as Markdown."""

from datetime import UTC, datetime

from runner.store.files import write_atomically
from runner.store.folder import RunFolder
from runner.store.sessionlog import fenced
from runner.store.team_board import Board, Change
from runner.tasks.team.inbox import team_folder
from runner.tasks.team.prompts import board_text, task_text


def write_pages(folder: RunFolder, unit: str) -> None:
    board, place = folder.state.boards[unit], team_folder(folder, unit)
    write_atomically(place / "board.md", f"# Board\n\n{fenced(board_text(board))}\n")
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
        f"### {datetime.fromtimestamp(time, UTC):%H:%M:%S} {what}\n\n{fenced(text)}"
        for time, change in board.history
        for what, text in timeline_entries(change)
    ]
    return "\n\n".join(["# Timeline (UTC)", *parts]) + "\n"
