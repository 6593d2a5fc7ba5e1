"""Paces model calls to one provider: fewer at once after a 429, more again as calls succeed."""

import asyncio
import math
import random
import time
from collections import deque
from contextlib import suppress
from email.utils import parsedate_to_datetime

# The harness's failure code -> how often one call is tried again.
RETRIES = {
    "RATE_LIMIT": 12,
    **dict.fromkeys(["SERVER", "TRANSPORT", "STREAM_CLOSED"], 5),
    **dict.fromkeys(["TIMEOUT", "EMPTY_RESPONSE", "MALFORMED_RESPONSE"], 2),
}
FIRST_DELAY, MAX_DELAY = 0.25, 30.0


def retry_delay(code: str, tries: int) -> float | None:
    """Return the seconds to wait after the `tries`-th failure in a row, or None to give up."""
    if tries > RETRIES.get(code, 0):
        return None
    return min(MAX_DELAY, FIRST_DELAY * 2.0 ** (tries - 1)) * random.uniform(0.8, 1.2)


class Throttle:
    def __init__(self) -> None:
        self.limit = math.inf
        self._active = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._paused_until = 0.0
        self._last_decrease = 0.0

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

    def _admit(self) -> None:
        while self._waiting and self._active + 1 <= self.limit:
            slot = self._waiting.popleft()
            if not slot.cancelled():
                self._active += 1
                slot.set_result(None)
