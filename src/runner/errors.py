"""Errors that are the user's to fix. Anything else is a bug and keeps its traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import PurePath
from traceback import extract_tb
from typing import Literal
from unicodedata import normalize

MAX_CHOICES = 30


class UserError(Exception):
    """Bad config or usage. The message names the cause and the fix."""


# What made work fail. Only the agent's own failures count against it in a score.
Failure = Literal["agent", "check", "runner", "outage", "account"]


class TaskError(Exception):
    """One attempt at a task failed."""

    failure: Failure = "agent"


class CheckError(TaskError):
    """A check could not be carried out, so the work is neither right nor wrong."""

    failure: Failure = "check"


class Outage(TaskError):
    """A service that the task needs did not work."""

    failure: Failure = "outage"


class AccountRefused(Outage):
    """The provider refuses every call, as for a bad key or an empty balance."""

    failure: Failure = "account"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def classify_error(error: BaseException) -> tuple[Failure, str]:
    """Return whose failure this is, and its message. A full disk is raised again, since nothing can be recorded."""
    if is_disk_full(error):
        raise error
    if isinstance(error, TaskError | UserError | OSError):
        return getattr(error, "failure", "agent"), str(error)
    places = [f"{PurePath(frame.filename).name}:{frame.lineno}" for frame in extract_tb(error.__traceback__)[-3:]]
    return "runner", f"dsh-runner failed with {type(error).__name__}: {str(error)[:300]} (at {', '.join(places)})"


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, and what would be."""
    names = sorted(known)
    folded = {_fold_case(each): each for each in names}
    if close := get_close_matches(_fold_case(name[:200]), folded, n=1):
        return f"unknown {kind} '{name}'. Did you mean '{folded[close[0]]}'?"
    choices = ", ".join(names[:MAX_CHOICES]) + (" and more" if len(names) > MAX_CHOICES else "")
    return f"unknown {kind} '{name}'. " + (f"Choose from: {choices}." if names else "There are none.")


def _fold_case(name: str) -> str:
    return normalize("NFKC", name).casefold()


@contextmanager
def error_context(place: str, joint: str = ": ") -> Iterator[None]:
    """Prefix errors in the block with the place in the config, and raise them as UserError."""
    try:
        yield
    except (UserError, TaskError, ValueError) as error:
        raise UserError(f"{place}{joint}{error}") from error
