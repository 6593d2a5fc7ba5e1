"""Holds model calls back until the budgets have room for them."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from runner.engine.budget import Reservation
from runner.engine.scope import Batch, Scope, Stop
from runner.store.records import Usage


class Reservations(Protocol):
    async def reserve(self, call: Reservation) -> None:
        """Wait for room. Unless that is cancelled, `release` must follow."""

    def update(self, call: Reservation, so_far: Usage, payer: asyncio.Task[object] | None) -> None:
        """Stop all work but the payer's if the calls in flight have used up a budget."""

    def release(self, call: Reservation, usage: Usage | None) -> None:
        """Free the call's room. `usage` is what it cost if it was answered, and has been charged."""


class LocalReservations:
    def __init__(self, batch: Batch, scopes: Sequence[Scope]) -> None:
        self._batch = batch
        self._scopes = [scope for scope in scopes if scope.meter.limits_calls]

    async def reserve(self, call: Reservation) -> None:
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
        for scope in self._scopes:
            if reason := scope.meter.update(call, so_far):
                scope.stop(Stop("failed", reason), spare=payer)

    def release(self, call: Reservation, usage: Usage | None) -> None:
        for scope in self._scopes:
            scope.meter.release(call, usage)
        self._batch.waiting_calls[:] = [grant for grant in self._batch.waiting_calls if not grant()]
