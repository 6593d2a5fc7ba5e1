"""Keeps a part of an upload that fails from stopping the other parts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from runner.tracking.destination import NoTracesError, RefusedError

NO_TRACES = "traces need an MLflow server of version 3.3 or newer, so this one gets everything but traces."
# After this many files or traces have failed, the others of their kind wait for the next upload.
MAX_FAILURES = 25


@dataclass
class Attempt:
    succeeded: bool = False


class Problems:
    def __init__(self, check_store: Callable[[], object]) -> None:
        """`check_store` raises if the store as a whole is out of reach."""
        self._check_store = check_store
        # What a later upload may get through, and what it would not.
        self.errors: list[str] = []
        self.refusals: list[str] = []
        self.no_traces = False

    @contextmanager
    def attempt(self, what: str, *, is_last: bool = True) -> Iterator[Attempt]:
        """Record a failure and go on, unless the store is down. One that is tried again at once is not recorded."""
        attempt = Attempt()
        try:
            yield attempt
            attempt.succeeded = True
        except NoTracesError:
            self.no_traces = True
        except RefusedError as refusal:
            self.refusals += [f"{what} ({refusal})"] if is_last else []
        except Exception as failure:  # each kind of store has errors of its own
            self._check_store()
            self.errors += [f"{what}: {describe(failure)}"] if is_last else []

    @property
    def error(self) -> str | None:
        count = f"{len(self.errors)} parts failed, first " if len(self.errors) > 1 else ""
        return count + self.errors[0] if self.errors else None

    def notes(self, run_id: str) -> list[str]:
        notes = [NO_TRACES] if self.no_traces else []
        if self.refusals:
            more = f" and {len(self.refusals) - 1} more" if len(self.refusals) > 1 else ""
            notes.append(f"the server refused {self.refusals[0]}{more}. Once it allows that, `sync {run_id}`.")
        return notes


def describe(failure: Exception) -> str:
    return f"{type(failure).__name__}: {failure}"
