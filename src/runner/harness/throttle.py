"""Paces model calls to one provider: fewer at once after a 429, more again as calls succeed."""

import asyncio
import logging
import math
import random
import time
from collections import Counter, deque
from contextlib import suppress
from email.utils import parsedate_to_datetime

# A failure's code -> how often one call is tried again, within the model's `retry_for`.
RETRIES = {
    **dict.fromkeys(["RATE_LIMIT", "OVERLOADED"], math.inf),
    **dict.fromkeys(["SERVER", "TRANSPORT", "STREAM_CLOSED"], 5),
    **dict.fromkeys(["TIMEOUT", "EMPTY_RESPONSE", "MALFORMED_RESPONSE"], 2),
}
FIRST_DELAY, MAX_DELAY = 0.25, 30.0
# A wait is reported once it has lasted this long, and then at most once a minute.
QUIET_SECONDS, NOTICE_EVERY_SECONDS = 10, 60


class Backoff:
    """The failures in a row of one call."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._tries: Counter[str] = Counter()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def next_delay(self, code: str, retry_for: float) -> float | None:
        """Count a failure. Returns the seconds to wait before the next try, or None to give up."""
        self._tries[code] += 1
        if self._tries[code] > RETRIES.get(code, 0) or self.seconds >= retry_for:
            return None
        delay = min(MAX_DELAY, FIRST_DELAY * 2.0 ** min(20, self._tries.total() - 1)) * random.uniform(0.8, 1.2)
        return min(delay, retry_for - self.seconds)


class Throttle:
    def __init__(self) -> None:
        self.limit = math.inf
        self._active = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._paused_until = 0.0
        self._last_decrease = 0.0
        self._last_notice = -math.inf

    async def acquire(self) -> float:
        """Wait for a slot. Returns the time to give to `release`."""
        slot = asyncio.get_running_loop().create_future()
        self._waiting.append(slot)
        self._admit()
        try:
            await slot
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
        except asyncio.CancelledError:
            if not slot.cancelled():
                self._active -= 1
                self._admit()
            raise
        return time.monotonic()

    def release(self, acquired: float, *, rate_limited: bool) -> None:
        if not rate_limited:
            self.limit += 1 / math.sqrt(self.limit)
        elif acquired > self._last_decrease:  # calls that were already in flight say nothing new
            self.limit, self._last_decrease = max(1.0, min(self.limit, self._active) / 2), time.monotonic()
        self._active -= 1
        self._admit()

    def pause(self, retry_after: str) -> None:
        """Honour a Retry-After header, in seconds or as a date. The task's timeout bounds the wait."""
        with suppress(ValueError):
            is_date = ":" in retry_after
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time() if is_date else float(retry_after)
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def report_wait(self, backoff: Backoff, cause: str) -> None:
        """Tell the user why nothing moves."""
        if backoff.seconds >= QUIET_SECONDS and time.monotonic() >= self._last_notice + NOTICE_EVERY_SECONDS:
            self._last_notice = time.monotonic()
            logging.getLogger(__name__).warning("%s Trying again, for as long as model.retry_for allows.", cause)

    def _admit(self) -> None:
        while self._waiting and self._active + 1 <= self.limit:
            slot = self._waiting.popleft()
            if not slot.cancelled():
                self._active += 1
                slot.set_result(None)
