"""One attempt on a node, recorded and charged here as if it were made here."""

import asyncio
import time
from contextlib import suppress

from runner.engine.budget import Reservation
from runner.engine.budget_scope import INTERRUPTED
from runner.engine.checkpoints import usable_checkpoint
from runner.engine.run_unit import Mode
from runner.engine.unit import Unit
from runner.executors.ray.node import AttemptRequest, Nested
from runner.executors.ray.node_client import NodeClient
from runner.store.journal import Event
from runner.store.records import MAIN_ROLE, Result, Usage, with_parts
from runner.workspaces.folder import apply_changes

# How long a stopped attempt has to send what it has done.
GRACE_SECONDS = 15


class RemoteAttempt:
    def __init__(self, client: NodeClient, unit: Unit, mode: Mode, done: list[Result]) -> None:
        """A result that succeeds in a git workspace is added to `done`."""
        run, source, results = unit.run, unit.task.uses.session, unit.run.folder.state.results
        self.unit, self._client, self._done = unit, client, done
        self._request = AttemptRequest(
            run=run.folder.id,
            unit={name: value for name, value in vars(unit).items() if name != "run"},
            mode=mode,
            number=unit.next_attempt,
            results=list(with_parts([results[unit.id]] if unit.id in results else [], results)),
            checkpoint=usable_checkpoint(unit),
            nested=Nested(run.task_prefix, run.caller, run.spec.inputs, run.finished, run.is_read_outside)
            if run.caller
            else None,
            inherited=run.workspaces.inherited.get(unit.name, {}),
            forked=run.record.tasks[source].results if source else [],
        )
        self.has_begun, self._has_result = False, mode in ("score", "check")
        self._worker = asyncio.current_task()
        self._usage = Usage()
        self._started = 0.0
        self._is_chained = self._request.checkpoint is not None
        self._reserving: dict[str, tuple[Reservation, asyncio.Task[None]]] = {}

    async def run(self) -> bool:
        """Make the attempt, and return whether the node's runtime died. Raises RayError if the node is lost."""
        unit, request = self.unit, self._request
        stored = request.results if self._has_result else [request.checkpoint.work] if request.checkpoint else []
        files = [apply_changes({}, request.inherited | unit.earlier_rounds), *(each.contents for each in stored[:1])]
        logs = [result.sessions[MAIN_ROLE] for result in request.forked]
        root = unit.run.folder.project.root
        logs += [log for each in stored for log in each.work_logs.values() if (root / log).is_file()]
        await self._client.supply(unit.run.folder.id, {} if request.nested else unit.run.finished, files, logs)
        if unit.stopped:
            raise asyncio.CancelledError
        if not self._has_result:
            node = self._client.name
            unit.run.folder.append("attempt", task=unit.path, unit=unit.id, number=request.number, node=node)
        self.has_begun, self._started, was_lost = True, time.time(), False
        following = asyncio.create_task(self._follow())
        try:
            was_lost = await asyncio.shield(following)
        except asyncio.CancelledError:
            self._stop(cancel=unit.id)
            with suppress(TimeoutError):
                await asyncio.wait_for(following, GRACE_SECONDS)
        finally:
            for call_id in list(self._reserving):
                self._release(call_id, None)
        self.record_loss(None)
        return was_lost

    def record_loss(self, error: str | None) -> None:
        """If the attempt has sent no result, journal what is known of it here."""
        if not self._has_result:
            is_failure = error and not self.unit.stopped
            failed = {"status": "failed", "failure": "outage", "error": error}
            ending = failed if is_failure else {"status": "interrupted"}
            known = {"attempt": self._request.number, "usage": self._usage, "started": self._started}
            self.unit.record(self.unit.new_result(seconds=round(time.time() - self._started, 3), **known, **ending))

    async def _follow(self) -> bool:
        messages = self._client.actor.attempt.remote(self._request, [each.meter.spent for each in self.unit.run.scopes])
        while not isinstance(message := await (await anext(messages)), bool):
            await self._on_event(message)
        return message

    async def _on_event(self, event: Event) -> None:
        run, kind, fields = self.unit.run, event["type"], event.get("journal")
        if call := event.get("reservation"):
            return self._on_budget_event(kind, call, event["usage"])
        if fields is None:
            return run.folder.announce(event)
        if kind == "result":
            result = Result.model_validate(fields["result"])
            await self._client.collect(result.contents, result.sessions.values())
            self._has_result = True
            self._done += [result] if run.spec.workspace and result.status == "succeeded" else []
            return self.unit.record(result)
        if kind == "scored":
            await self._client.collect({}, fields["verdict"].get("sessions", {}).values())
        elif kind == "checkpoint":
            fields = await self._checkpoint(fields)
        elif kind == "refused":
            run.batch.refuse(fields["account"], fields["reason"], self._worker)
        elif kind == "spent":
            usage = Usage.model_validate(fields["usage"])
            self._usage.add(Usage() if fields["judge"] else usage)
            for scope in run.scopes:
                scope.charge(usage, self._worker)
            if run.stopped:
                self._stop(cancel=None)
        return run.folder.append(kind, **fields)

    async def _checkpoint(self, fields: Event) -> Event:
        """Bring back what a checkpoint names. The node's first one replaces any that it could not go on from."""
        work = Result.model_validate(fields["checkpoint"]["work"])
        await self._client.collect(work.contents, work.sessions.values())
        stale = None if self._is_chained else self.unit.run.folder.state.checkpoints.get(self.unit.id)
        self._is_chained = True
        return fields | {"restored": sorted(stale.work.files.keys() - work.files.keys())} if stale else fields

    def _on_budget_event(self, kind: str, call: Reservation, usage: Usage | None) -> None:
        reservations = self.unit.run.reservations

        async def reserve() -> None:
            with self.unit.run.clock.blocked():
                await reservations.reserve(call)
            if self.unit.run.stopped:
                self._stop(cancel=None)
            self._client.actor.grant.remote(call.id)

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
        self._client.actor.stop.remote(run.folder.id, why, cancel)
