"""An attempt's time limits. Time that it could not use is not held against it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

# A timeout is an outage once the provider's failures and rate limits have taken this share of it.
OUTAGE_SHARE = 0.1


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
