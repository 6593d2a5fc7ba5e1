"""Work that shares a budget, and that stops together: one run, all runs of a command, or all that use an account."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from runner.engine.budget import Meter, Reservation
from runner.engine.early_stop import EarlyStop
from runner.spec.settings import Limits, Settings
from runner.store.records import Status, Usage
from runner.workspaces.base import ReadWriteLock


@dataclass(frozen=True)
class Stop:
    status: Status
    reason: str


INTERRUPTED = Stop("interrupted", "it was interrupted")


class Scope:
    """Work that stops together: by a signal, at the end of its budget, or when its account is refused."""

    def __init__(self, meter: Meter | None = None) -> None:
        self.meter = meter = meter or Meter(Limits(), "", Usage(), 0)
        self.stopped = Stop("failed", meter.exhausted) if meter.exhausted else None
        self.in_flight: set[asyncio.Task[object]] = set()

    def stop(self, why: Stop, spare: asyncio.Task[object] | None = None) -> None:
        if self.stopped is None or why is INTERRUPTED:
            self.stopped = why
        for task in self.in_flight - {spare}:
            if not task.cancelling():
                task.cancel()

    def charge(self, usage: Usage, payer: asyncio.Task[object] | None) -> None:
        """Add spending, and stop if that uses up the budget. The payer keeps its reply, but gets no further call."""
        self.meter.spent.add(usage)
        if reason := self.meter.exhausted:
            self.stop(Stop("failed", reason), spare=payer)

    def run_out_of_time(self) -> None:
        self.stop(Stop("failed", self.meter.out_of_time))


class Batch(Scope):
    """The runs of one command. They share a concurrency limit, a budget and their results."""

    def __init__(self, settings: Settings, spent: Usage | None = None, seconds: float = 0) -> None:
        super().__init__(Meter(settings.budget.sweep, "budget.sweep", spent or Usage(), seconds))
        self.slots = asyncio.Semaphore(settings.concurrency)
        # The model calls that wait for room in a budget. Each says whether it has stopped waiting.
        self.waiting_calls: list[Callable[[], bool]] = []
        # By `Model.account`: the work that needs that model.
        self.accounts: dict[str, Scope] = defaultdict(Scope)
        # The cache keys that this batch has produced. Their results are on disk.
        self.produced: set[str] = set()
        self.workspace_locks: defaultdict[Path, ReadWriteLock] = defaultdict(ReadWriteLock)
        self.early_stop: EarlyStop | None = None
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def timed(self) -> Iterator[None]:
        left = self.meter.seconds_left
        timer = None if left is None else asyncio.get_running_loop().call_later(left, self.run_out_of_time)
        try:
            yield
        finally:
            if timer:
                timer.cancel()

    @property
    def refusal(self) -> Stop | None:
        return next((scope.stopped for scope in self.accounts.values() if scope.stopped), None)

    def refuse(self, account: str, reason: str, spare: asyncio.Task[object] | None = None) -> None:
        """Stop all work that needs this account."""
        self.accounts[account].stop(Stop("failed", reason), spare)

    def lock(self, key: str) -> asyncio.Lock:
        """Return the lock of a cache key. Identical tasks take turns, so the second finds the first one's result."""
        return self._locks.setdefault(key, asyncio.Lock())


class Reservations:
    """Holds model calls back until the budgets have room for them."""

    def __init__(self, batch: Batch, scopes: Sequence[Scope]) -> None:
        self._batch = batch
        self._scopes = [scope for scope in scopes if scope.meter.limits_calls]

    async def reserve(self, call: Reservation) -> None:
        """Wait for room. Unless that is cancelled, `release` must follow."""
        granted = asyncio.get_running_loop().create_future()

        def grant() -> bool:
            if not granted.done() and all(scope.meter.has_room(call) for scope in self._scopes):
                for scope in self._scopes:
                    scope.meter.reserve(call)
                granted.set_result(None)
            return granted.done()

        if not grant():
            self._batch.waiting_calls.append(grant)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release(call, None)
            raise

    def update(self, call: Reservation, so_far: Usage, payer: asyncio.Task[object] | None) -> None:
        """Stop all work but the payer's if the calls in flight have used up a budget."""
        for scope in self._scopes:
            if reason := scope.meter.update(call, so_far):
                scope.stop(Stop("failed", reason), spare=payer)

    def release(self, call: Reservation, usage: Usage | None) -> None:
        """Free the call's room. `usage` is what it cost if it was answered, and has been charged."""
        for scope in self._scopes:
            scope.meter.release(call, usage)
        self._batch.waiting_calls[:] = [grant for grant in self._batch.waiting_calls if not grant()]
