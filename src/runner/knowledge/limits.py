"""Sizes past which a document is refused, and to which retrieved text is held."""

from runner.errors import UserError
from runner.limits import MB

FILE_BYTES = 100 * MB
TEXT_CHARS = 20_000_000
TEXT_LINES = 1_000_000
HEADING_CHARS = 800
QUERY_CHARS = 2_000
SESSION_CHARS = 24_000


def check_length(characters: int) -> None:
    if characters > TEXT_CHARS:
        raise UserError(f"its text is over the limit of {TEXT_CHARS:,} characters. Split it.")
