"""The observer that is told what a session does, and may delay or refuse its model calls."""

from contextlib import AbstractContextManager, nullcontext

from runner.errors import TaskError
from runner.store.records import Tokens
from runner.store.sessionlog import Entry


class Observer:
    """As it is, it observes a session that no task is using, and so refuses every call."""

    # Whether it must be told what a call uses while the reply is still coming.
    wants_progress = False
    # Whether a request goes to `on_withheld`, and not to the model.
    withholds_requests = False

    def is_refused(self) -> bool:
        """Whether any session has been told that the provider refuses this model's account."""
        return False

    def log(self, session_id: str, entries: list[Entry]) -> None: ...

    async def before_step(self, session_id: str) -> None:
        """Note that the agent is about to call the model, and so that its earlier steps have finished."""

    async def reserve(self, call: str, input_tokens: int) -> None:
        """Wait until a model call may be paid for. Raises TaskError to refuse it. `on_call_end` always follows."""
        raise TaskError("no task is using this session")

    def admit(self, session_id: str) -> None:
        """Check the call just before it is made. Raises TaskError to refuse it."""

    def on_progress(self, call: str, tokens: Tokens) -> None: ...

    def on_call_end(self, call: str, session_id: str, tokens: Tokens | None, *, estimated: bool) -> None: ...

    def waiting(self) -> AbstractContextManager[None]:
        """Return a context for a wait that is not the agent's doing."""
        return nullcontext()

    def on_withheld(self, body: str) -> None: ...

    def on_delay(self, seconds: float) -> None:
        """Record time lost to the provider's errors and rate limits."""

    def on_account_refused(self, reason: str) -> None:
        """Record that the provider will refuse every call to this model."""
