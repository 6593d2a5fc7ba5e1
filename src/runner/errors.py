"""Errors that are the user's to fix. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from unicodedata import normalize

MOST_CHOICES = 30


class UserError(Exception):
    """Bad config or usage. The message names the cause and the fix."""


class TaskError(Exception):
    """One attempt at a task failed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, and what would be."""
    names = sorted(known)
    folded = {_folded(each): each for each in names}
    if close := get_close_matches(_folded(name[:200]), folded, n=1):
        return f"unknown {kind} '{name}'. Did you mean '{folded[close[0]]}'?"
    choices = ", ".join(names[:MOST_CHOICES]) + (" and more" if len(names) > MOST_CHOICES else "")
    return f"unknown {kind} '{name}'. " + (f"Choose from: {choices}." if names else "There are none.")


def _folded(name: str) -> str:
    return normalize("NFKC", name).casefold()


@contextmanager
def located(place: str, joint: str = ": ") -> Iterator[None]:
    """While config is being read, say where a problem lies."""
    try:
        yield
    except (UserError, TaskError, ValueError) as error:
        raise UserError(f"{place}{joint}{error}") from error
