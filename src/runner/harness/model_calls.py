"""A session's model calls: admits each, counts what it used, and decides whether a failed one is tried again."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runner.errors import AccountRefused, Outage, TaskError
from runner.harness.calls import Call
from runner.harness.observer import Observer
from runner.harness.provider_errors import WINDOW_EXCEEDED, Diagnosis, diagnose
from runner.harness.providers import limit_fields, max_output
from runner.harness.runtime import Message
from runner.harness.shared_prefixes import STORE_SECONDS
from runner.harness.throttle import Backoff, Throttle
from runner.spec.agent import Model
from runner.store.records import estimated_tokens


class ModelCalls:
    def __init__(self, model: Model, throttle: Throttle, observer: Observer, fail: Callable[[Exception], None]) -> None:
        """`fail` ends the session's turn with an error."""
        self.observer = observer
        # Set once the first call has filled the provider's prefix cache, if other sessions wait for that.
        self.prefix_cached: asyncio.Event | None = None
        self._model, self._throttle, self._fail = model, throttle, fail
        self._open: dict[str, Call] = {}
        # By session, of which each subagent has its own: what the adapter reported of its last call.
        self._reports: dict[str, dict[str, Any]] = {}
        self._backoffs: dict[str, Backoff] = defaultdict(Backoff)
        # The outage that its last compaction met. The harness goes on without one, until the window is full.
        self._compaction_outages: dict[str, Diagnosis] = {}
        self._steps_left = self._max_steps = 0

    def begin_turn(self, max_steps: int, taken: int) -> None:
        self._steps_left, self._max_steps = max_steps - taken, max_steps

    def release_prefix(self) -> None:
        if self.prefix_cached:
            self.prefix_cached.set()
            self.prefix_cached = None

    def diagnose(self, session_id: str, failure: dict[str, str]) -> Diagnosis:
        if failure["code"] == WINDOW_EXCEEDED and session_id in self._compaction_outages:
            return self._compaction_outages[session_id]
        return diagnose(failure, self._reports.get(session_id, {}), self._model)

    async def admit(self, request: Message) -> dict[str, Any]:
        """Wait until a call may be made, and tell the adapter how to make it."""
        if self._steps_left <= 0:
            raise TaskError(f"the agent did not finish within {self._max_steps} model calls. Raise its max_steps.")
        self._steps_left -= 1
        call_id, size = uuid.uuid4().hex, estimated_tokens(request["size"])
        call = Call(request["session"], request.get("purpose") == "compaction")
        await self.observer.before_step(call.session)
        await self.observer.reserve(call_id, size)
        self._open[call_id] = call
        try:
            with self._measure_delay():
                call.admitted_at = await self._throttle.acquire()
            self.observer.admit(call.session)
        except BaseException:
            if call_id in self._open:
                self._end(call_id)
            raise
        wanted = request.get("limit") if call.is_compaction else None
        return {
            "call": call_id,
            "progress": self.observer.wants_progress or self.prefix_cached is not None,
            "fields": limit_fields(self._model, size, wanted or max_output(self._model)),
            "withhold": self.observer.withholds_requests,
        }

    def update(self, message: Message) -> None:
        if call := self._open.get(message["call"]):
            call.report = message["seen"]
            if message["kind"] == "called":
                self._end(message["call"])
            elif tokens := call.tokens()[0]:
                self.observer.on_progress(message["call"], tokens)
            if self.prefix_cached and call.report["received"]:
                asyncio.get_running_loop().call_later(STORE_SECONDS, self.release_prefix)

    def end_all(self) -> None:
        for call_id in list(self._open):
            self._end(call_id)

    def _end(self, call_id: str) -> None:
        call = self._open.pop(call_id)
        error, code = diagnose(call.failure, call.report, self._model) if call.failure else (None, "")
        if not call.is_compaction:
            self._reports[call.session] = call.report
        elif isinstance(error, Outage):
            self._compaction_outages[call.session] = Diagnosis(error, code)
        else:
            self._compaction_outages.pop(call.session, None)
        if call.admitted_at is not None:
            self._throttle.release(call.admitted_at, rate_limited=code == "RATE_LIMIT")
        tokens, estimated = call.tokens()
        if "status" not in call.report and self.observer.is_refused():  # it was cut before its own refusal came
            tokens = None
        self.observer.on_call_end(call_id, call.session, tokens, estimated=estimated)
        if not error:
            self.release_prefix()
            self._backoffs.pop(call.session, None)
            return
        self._steps_left += 1
        if isinstance(error, AccountRefused):
            self.observer.on_account_refused(str(error))
            self._fail(error)
        elif isinstance(error, Outage):
            self.observer.on_delay(call.seconds)

    async def should_retry(self, request: Message, *, is_subagent: bool) -> bool:
        """Say whether a failed call is tried again, after waiting as long as it should."""
        session = request["session"]
        if body := self._reports.get(session, {}).get("body"):
            self.observer.on_withheld(body)
            return False
        error, code = self.diagnose(session, request["failure"])
        if (delay := self._backoffs[session].next_delay(code, self._model.retry_for)) is None:
            del self._backoffs[session]
            if is_subagent and isinstance(error, Outage):
                raise error  # its parent would take the outage for the subagent's answer
            return False
        self._throttle.report_wait(self._backoffs[session], str(error))
        with self._measure_delay():
            await asyncio.sleep(delay)
        return True

    @contextmanager
    def _measure_delay(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.observer.on_delay(time.monotonic() - began)
