"""The board and the timeline as Markdown."""

from datetime import UTC, datetime

from runner.store.board import Board, Change
from runner.store.files import write_atomically
from runner.store.folder import RunFolder
from runner.store.sessionlog import fenced
from runner.team.inbox import team_folder
from runner.team.words import board_text, card_text


def write_pages(folder: RunFolder, unit: str) -> None:
    board, place = folder.state.boards[unit], team_folder(folder, unit)
    write_atomically(place / "board.md", f"# Board\n\n{fenced(board_text(board))}\n")
    write_atomically(place / "timeline.md", _timeline(board))


def happenings(change: Change) -> list[tuple[str, str]]:
    """Who did what, and the words that go with it."""
    found = [("board", card_text(card)) for card in change.cards]
    found += [(f"{mail.sender} to {mail.to}", mail.text) for mail in change.mail]
    if ended := change.ended:
        found.append((f"{ended.member} {'failed' if ended.error else 'ended its turn'}", ended.error or ended.text))
    return found


def _timeline(board: Board) -> str:
    parts = [
        f"### {datetime.fromtimestamp(time, UTC):%H:%M:%S} {what}\n\n{fenced(text)}"
        for time, change in board.history
        for what, text in happenings(change)
    ]
    return "\n\n".join(["# Timeline (UTC)", *parts]) + "\n"
