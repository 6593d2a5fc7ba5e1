"""Keeps persistent sessions open between their turns, so that a shell keeps its state. Idle ones are closed."""

import asyncio
from dataclasses import dataclass

from runner.harness.session import Session
from runner.spec.settings import Serve


@dataclass
class _IdleSession:
    session: Session
    # All that must be the same for the next turn to use it.
    fingerprint: str
    timer: asyncio.TimerHandle


class IdleSessions:
    def __init__(self) -> None:
        self._idle: dict[str, _IdleSession] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def put(self, name: str, session: Session, fingerprint: str, limits: Serve) -> None:
        self.release(name)
        timer = asyncio.get_running_loop().call_later(limits.idle_timeout, self.release, name)
        self._idle[name] = _IdleSession(session, fingerprint, timer)
        if len(self._idle) > limits.max_idle:
            self.release(next(iter(self._idle)))

    def take(self, name: str, fingerprint: str) -> Session | None:
        idle = self._idle.get(name)
        if idle is None or idle.fingerprint != fingerprint or not idle.session.runtime.alive:
            self.release(name)
            return None
        self._idle.pop(name).timer.cancel()
        return idle.session

    def release(self, name: str) -> None:
        if idle := self._idle.pop(name, None):
            idle.timer.cancel()
            self._closing.add(closing := asyncio.create_task(idle.session.close()))
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        for name in list(self._idle):
            self.release(name)
        await asyncio.gather(*self._closing)
