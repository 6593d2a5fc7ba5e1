"""Keeps lasting sessions open between their turns, so that a shell keeps its state. Idle ones are closed."""

import asyncio
from dataclasses import dataclass

from runner.harness.session import Session
from runner.spec.serve import Serve


@dataclass
class _Parked:
    session: Session
    # All that must be the same for the next turn to use it.
    condition: str
    timer: asyncio.TimerHandle


class WarmSessions:
    def __init__(self) -> None:
        self._parked: dict[str, _Parked] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def park(self, name: str, session: Session, condition: str, limits: Serve) -> None:
        self.release(name)
        timer = asyncio.get_running_loop().call_later(limits.idle_timeout, self.release, name)
        self._parked[name] = _Parked(session, condition, timer)
        if len(self._parked) > limits.max_idle:
            self.release(next(iter(self._parked)))

    def take(self, name: str, condition: str) -> Session | None:
        parked = self._parked.get(name)
        if parked is None or parked.condition != condition or not parked.session.runtime.alive:
            self.release(name)
            return None
        self._parked.pop(name).timer.cancel()
        return parked.session

    def release(self, name: str) -> None:
        if parked := self._parked.pop(name, None):
            parked.timer.cancel()
            self._closing.add(closing := asyncio.create_task(parked.session.close()))
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for name in list(self._parked):
            self.release(name)
        await asyncio.gather(*self._closing)
