"""The time of a run, for `budget.time`, and of an attempt, for `timeout`. Waits for others do not count."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Literal

# An attempt is `queued` for a slot, `holding` one, and while it holds one `working` unless it waits for something else.
# Work that is `blocked` waits for a workspace, a budget, or an identical task of another run.
Activity = Literal["queued", "holding", "working", "blocked"]
REPORT_SECONDS = 2
# A timeout is an outage once the provider's failures and rate limits have taken this share of it.
OUTAGE_SHARE = 0.1


class RunClock:
    def __init__(self, concurrency: int, report: Callable[[float], None] = lambda _: None) -> None:
        """`report` is told of the seconds that did not count, now and then."""
        self._concurrency = concurrency
        self._report = report
        self._counts: Counter[Activity] = Counter()
        self._since = time.monotonic()
        self._elapsed = self._unreported = 0.0
        self._alarm: tuple[float, Callable[[], None]] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def _rate(self) -> float:
        """The share of its work that the run is doing, of what it would do alone."""
        counts = self._counts
        if counts["working"] <= 0:
            return 0 if counts["queued"] or counts["blocked"] else 1
        return counts["holding"] / min(self._concurrency, counts["holding"] + counts["queued"])

    @contextmanager
    def running(self, seconds: float | None, on_time: Callable[[], None]) -> Iterator[None]:
        """Count time while this lasts, and call `on_time` once `seconds` have counted."""
        self._alarm, self._since = None if seconds is None else (seconds, on_time), time.monotonic()
        self._change("working", 0)
        try:
            yield
        finally:
            self._alarm = None
            self._change("working", 0, report_over=0.01)

    @asynccontextmanager
    async def slot(self, slots: asyncio.Semaphore) -> AsyncIterator[None]:
        with self._counted("queued"):
            await slots.acquire()
        try:
            with self._counted("holding"), self._counted("working"):
                yield
        finally:
            slots.release()

    @asynccontextmanager
    async def waiting_for(self, lock: AbstractAsyncContextManager[object]) -> AsyncIterator[None]:
        """Hold a lock, and do not count the wait for it."""
        async with AsyncExitStack() as held:
            with self._counted("blocked"):
                await held.enter_async_context(lock)
            yield

    @contextmanager
    def blocked(self) -> Iterator[None]:
        """Do not count a wait inside a slot."""
        with self._counted("blocked"), self._counted("working", -1):
            yield

    @contextmanager
    def _counted(self, activity: Activity, amount: int = 1) -> Iterator[None]:
        try:
            self._change(activity, amount)
            yield
        finally:
            self._change(activity, -amount)

    def _change(self, activity: Activity, amount: int, report_over: float = REPORT_SECONDS) -> None:
        now = time.monotonic()
        counted = (now - self._since) * self._rate
        self._elapsed += counted
        self._unreported += now - self._since - counted
        self._since = now
        self._counts[activity] += amount
        if self._timer:
            self._timer.cancel()
        if self._alarm and self._rate:
            seconds, on_time = self._alarm
            self._timer = asyncio.get_running_loop().call_later((seconds - self._elapsed) / self._rate, on_time)
        if self._unreported > report_over:
            seconds, self._unreported = self._unreported, 0
            self._report(round(seconds, 3))


class Timeouts:
    def __init__(self) -> None:
        # Seconds spent waiting for room in a budget, and lost to a provider's failures and rate limits.
        self.waited = 0.0
        self.lost = 0.0
        # Each open limit, and while they are paused, the seconds that it has left.
        self._limits: dict[asyncio.Timeout, float] = {}
        self._pauses = 0
        self._paused_at = 0.0

    @asynccontextmanager
    async def after(self, seconds: float) -> AsyncIterator[None]:
        """Limit time as `asyncio.timeout` does, but not while `paused`."""
        async with asyncio.timeout(None if self._pauses else seconds) as limit:
            self._limits[limit] = seconds
            try:
                yield
            finally:
                del self._limits[limit]

    def is_outage(self, seconds: float) -> bool:
        return self.lost > OUTAGE_SHARE * seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        if not self._pauses:
            self._paused_at = now()
            for limit in self._unexpired():
                self._limits[limit] = (limit.when() or 0) - now()
                limit.reschedule(None)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.waited += now() - self._paused_at
                for limit in self._unexpired():
                    limit.reschedule(now() + self._limits[limit])

    def _unexpired(self) -> list[asyncio.Timeout]:
        return [limit for limit in self._limits if not limit.expired()]
