"""Errors that are the user's to fix. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """Bad config or usage. The message names the cause and the fix."""


class TaskError(Exception):
    """One attempt at a task failed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, and what would be."""
    names = sorted(known)
    if close := get_close_matches(name, names, n=1, cutoff=0.5):
        return f"unknown {kind} '{name}'. Did you mean '{close[0]}'?"
    choices = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"unknown {kind} '{name}'. " + (f"Choose from: {choices}." if names else "There are none.")


@contextmanager
def located(place: str, joint: str = ": ") -> Iterator[None]:
    """While config is being read, say where a problem lies."""
    try:
        yield
    except (UserError, TaskError, ValueError) as error:
        raise UserError(f"{place}{joint}{error}") from error
