"""One attempt on a node, recorded and charged here as if it were made here."""

import asyncio
import time
from contextlib import suppress

from runner.engine.batch import INTERRUPTED, Stop
from runner.engine.budget import Reservation
from runner.engine.unit import Unit
from runner.engine.workspaces.folder import changed
from runner.engine.workspaces.separate import SeparateWorkspaces
from runner.store.journal import Event
from runner.store.records import Result, Usage
from runner.sweep.cluster.link import Link
from runner.sweep.cluster.node import Order, Report

# How long a stopped attempt has to send what it has done.
WIND_UP_SECONDS = 15


class RemoteAttempt:
    def __init__(self, link: Link, unit: Unit, fingerprint: str) -> None:
        run, source = unit.run, unit.task.session
        self.unit = unit
        self._link = link
        self._fingerprint = fingerprint
        self._number = unit.next_attempt
        self._inherited = run.workspaces.inherited(unit.name) if isinstance(run.workspaces, SeparateWorkspaces) else {}
        self._forked = run.folder.state.record.tasks[source].results if source else []
        self._worker = asyncio.current_task()
        self._usage = Usage()
        self._started = 0.0
        self._reserving: dict[str, tuple[Reservation, asyncio.Task[None]]] = {}

    async def supply(self) -> None:
        run, logs = self.unit.run, [log for result in self._forked for log in result.sessions.values()]
        await self._link.supply(run.folder.id, run.finished, changed({}, self._inherited), logs)

    async def make(self) -> tuple[Result, bool]:
        """The journalled result, and whether the node's runtime died. Raises RayError if the node is lost."""
        unit = self.unit
        if unit.stopped:
            raise asyncio.CancelledError
        unit.run.folder.append("attempt", task=unit.name, key=unit.key, number=self._number, node=self._link.name)
        self._started, report = time.time(), Report(None)
        following = asyncio.create_task(self._follow())
        try:
            report = await asyncio.shield(following)
        except asyncio.CancelledError:
            self._stop(cancel=unit.label)
            with suppress(TimeoutError):
                report = await asyncio.wait_for(following, WIND_UP_SECONDS)
        finally:
            for call_id in list(self._reserving):
                self._release(call_id, None)
        return unit.record(report.result) if report.result else self.unheard_of(None), report.runtime_died

    def unheard_of(self, error: str | None) -> Result:
        """Journal what is known here of an attempt that sent no result."""
        is_failure = error and not self.unit.stopped
        ending = {"status": "failed", "failure": "outage", "error": error} if is_failure else {"status": "interrupted"}
        known = {"attempt": self._number, "fingerprint": self._fingerprint, "usage": self._usage}
        seconds = round(time.time() - self._started, 3)
        return self.unit.record(self.unit.result(started=self._started, seconds=seconds, **known, **ending))

    async def _follow(self) -> Report:
        unit, run = self.unit, self.unit.run
        order = Order(
            run=run.folder.id,
            task=unit.name,
            key=unit.key,
            item=unit.item,
            number=self._number,
            fingerprint=self._fingerprint,
            inherited=self._inherited,
            forked=self._forked,
            spent=[scope.meter.spent for scope in run.scopes],
        )
        messages = self._link.actor.attempt.remote(order)
        while not isinstance(message := await (await anext(messages)), Report):
            self._hear(message)
        if message.result:
            await self._link.collect(message.result)
        return message

    def _hear(self, event: Event) -> None:
        run, fields = self.unit.run, event.get("journal")
        if call := event.get("reservation"):
            self._hear_of_budget(event["type"], call, event["usage"])
            return
        if fields is None:
            run.folder.announce(event)
            return
        if event["type"] == "refused":
            run.batch.accounts[fields["account"]].stop(Stop("failed", fields["reason"]), spare=self._worker)
        if event["type"] == "spent":
            usage = Usage.model_validate(fields["usage"])
            self._usage.add(Usage() if fields["judge"] else usage)
            for scope in run.scopes:
                scope.charge(usage, self._worker)
            if run.stopped:
                self._stop(cancel=None)
        run.folder.append(event["type"], **fields)

    def _hear_of_budget(self, kind: str, call: Reservation, usage: Usage | None) -> None:
        reservations = self.unit.run.reservations

        async def reserve() -> None:
            with self.unit.run.clock.blocked(in_slot=True):
                await reservations.reserve(call)
            if self.unit.run.stopped:
                self._stop(cancel=None)
            self._link.actor.grant.remote(call.id)

        if kind == "reserve":
            self._reserving[call.id] = call, asyncio.create_task(reserve())
        elif call.id in self._reserving and kind == "release":
            self._release(call.id, usage)
        elif call.id in self._reserving and usage:
            reservations.update(call, usage, self._worker)

    def _release(self, call_id: str, usage: Usage | None) -> None:
        call, reserving = self._reserving.pop(call_id)
        if not reserving.cancel():
            self.unit.run.reservations.release(call, usage)

    def _stop(self, cancel: str | None) -> None:
        run = self.unit.run
        # A refused account stops only the units that need it, which are cancelled one by one.
        why = run.stopped or (None if self.unit.stopped else INTERRUPTED)
        self._link.actor.stop.remote(run.folder.id, why, cancel)
