"""The observer that is told what a session does, and may delay or refuse its model calls."""

from typing import Protocol

from runner.errors import TaskError
from runner.store.records import Tokens
from runner.store.sessionlog import Entry


class Observer(Protocol):
    # Whether it must be told what a call uses while the reply is still coming.
    wants_progress: bool

    @property
    def is_refused(self) -> bool:
        """Whether any session has been told that the provider refuses this model's account."""

    def log(self, session_id: str, entries: list[Entry]) -> None: ...

    async def reserve(self, call: str, input_tokens: int) -> None:
        """Wait until a model call may be paid for. Raises TaskError to refuse it. `ended` always follows."""

    def admit(self, session_id: str) -> None:
        """Check the call just before it is made. Raises TaskError to refuse it."""

    def streamed(self, call: str, tokens: Tokens) -> None: ...

    def ended(self, call: str, session_id: str, tokens: Tokens | None, *, estimated: bool) -> None: ...

    def delayed(self, seconds: float) -> None:
        """Record time lost to the provider's errors and rate limits."""

    def refused(self, reason: str) -> None:
        """Record that the provider will refuse every call to this model."""


class IdleObserver:
    """The observer of a session that no task is using."""

    wants_progress = is_refused = False

    def log(self, session_id: str, entries: list[Entry]) -> None:
        """Ignore the entries."""

    async def reserve(self, call: str, input_tokens: int) -> None:
        raise TaskError("no task is using this session")

    def admit(self, session_id: str) -> None:
        """Do nothing. `reserve` refuses every call, so none reaches this method or those below."""

    def streamed(self, call: str, tokens: Tokens) -> None: ...

    def ended(self, call: str, session_id: str, tokens: Tokens | None, *, estimated: bool) -> None: ...

    def delayed(self, seconds: float) -> None: ...

    def refused(self, reason: str) -> None: ...
