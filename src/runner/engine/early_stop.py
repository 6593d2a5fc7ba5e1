"""What the engine asks of a sweep that may end its arms early. Runs go by their ids."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from runner.store.records import Result


class EarlyStop(Protocol):
    # The fan-out whose items the arms go through together, or None if arms end between repeats.
    task: str | None

    def skips(self, run: str) -> bool:
        """Whether the run is not needed, since its arm has ended."""

    def begin(self, run: str, items: list[Any]) -> None:
        """Note that the run has reached its items, which are in the sweep's order."""

    def turn(self, run: str, place: int) -> AbstractAsyncContextManager[None]:
        """Wait until the item at this place may start, or its arm has ended before it."""

    def has_ended(self, run: str, place: int) -> bool: ...

    def report(self, run: str, place: int, result: Result) -> None: ...

    def settled(self, run: str) -> AbstractAsyncContextManager[None]:
        """Note that the run starts no more items, and wait until it is known where its arm ends."""

    def leave(self, run: str) -> None:
        """Note that the run has ended."""
