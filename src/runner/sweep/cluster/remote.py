"""One attempt on a node, recorded and charged here as if it were made here."""

import asyncio
import time
from contextlib import suppress

from runner.engine.batch import INTERRUPTED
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
        self._number = run.folder.state.attempts[unit.label] + 1
        self._inherited = run.workspaces.inherited(unit.name) if isinstance(run.workspaces, SeparateWorkspaces) else {}
        self._forked = run.folder.state.record.tasks[source].results if source else []
        self._worker = asyncio.current_task()
        self._usage = Usage()
        self._started = 0.0

    async def supply(self) -> None:
        run, logs = self.unit.run, [log for result in self._forked for log in result.sessions.values()]
        await self._link.supply(run.folder.id, run.finished, changed({}, self._inherited), logs)

    async def make(self) -> tuple[Result, bool]:
        """The journalled result, and whether the node's runtime died. Raises RayError if the node is lost."""
        unit = self.unit
        if unit.run.stopped:
            raise asyncio.CancelledError
        unit.run.folder.append("attempt", task=unit.name, key=unit.key, node=self._link.name)
        self._started, report = time.time(), Report(None)
        following = asyncio.create_task(self._follow())
        try:
            report = await asyncio.shield(following)
        except asyncio.CancelledError:
            self._stop(cancel=unit.label)
            with suppress(TimeoutError):
                report = await asyncio.wait_for(following, WIND_UP_SECONDS)
        return unit.record(report.result) if report.result else self.unheard_of(None), report.runtime_died

    def unheard_of(self, error: str | None) -> Result:
        """Journal what is known here of an attempt that sent no result."""
        ending = (
            {"status": "failed", "error": error} if error and not self.unit.run.stopped else {"status": "interrupted"}
        )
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
        if fields is None:
            run.folder.announce(event)
            return
        if event["type"] == "spent":
            usage = Usage.model_validate(fields["usage"])
            self._usage.add(Usage() if fields["judge"] else usage)
            for scope in run.scopes:
                scope.charge(usage, self._worker)
            if run.stopped:
                self._stop(cancel=None)
        run.folder.append(event["type"], **fields)

    def _stop(self, cancel: str | None) -> None:
        run = self.unit.run
        self._link.actor.stop.remote(run.folder.id, run.stopped or INTERRUPTED, cancel)
