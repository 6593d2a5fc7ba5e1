"""What runs on a node: one actor with one runtime pool, which makes the attempts of any number of runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from copy import copy
from dataclasses import dataclass
from typing import Any

from runner.engine.budget import Reservation
from runner.engine.budget_scope import Batch, Reservations, Stop
from runner.engine.clock import RunClock
from runner.engine.context import RunContext, Services
from runner.engine.preflight import preflight
from runner.engine.provenance import versions
from runner.engine.run_unit import Mode, run_attempt
from runner.engine.unit import Unit
from runner.errors import UserError
from runner.executors.ray.file_chunks import Chunk, pack, unpack
from runner.harness.scratch import Scratch
from runner.project_dir import ProjectDir
from runner.spec.base import Manifest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import Checkpoint, Result, TaskRecord, Usage, task_of
from runner.workspaces.folder import Changes


@dataclass(frozen=True)
class Nested:
    """The copy of a called pipeline that a unit belongs to."""

    task_prefix: str
    caller: str
    inputs: dict[str, Any]
    finished: dict[str, dict[str, Any]]
    is_read_outside: bool


@dataclass(frozen=True)
class AttemptRequest:
    """One attempt, with what it reads of the run's state."""

    run: str
    # The fields of the Unit.
    unit: dict[str, Any]
    mode: Mode
    number: int
    # The work and its parts if it only needs scoring, or else the try before this one.
    results: list[Result]
    checkpoint: Checkpoint | None
    nested: Nested | None
    # What the task's ancestors left, where it has a workspace of its own.
    inherited: Changes
    # The results of the task whose conversation it continues.
    forked: list[Result]


class Node:
    async def start(self) -> dict[str, str]:
        self._home = Scratch()
        self._project = ProjectDir.open(self._home.new_folder("project"))
        self._services = Services(self._project)
        self._runs: dict[str, RunContext] = {}
        self._attempts: dict[tuple[str, str], asyncio.Task[bool]] = {}
        self._grants: dict[str, asyncio.Event] = {}
        return versions()

    async def set_variables(self, variables: dict[str, str | None]) -> None:
        """Receive keys. Ray would keep a constructor's arguments or a runtime_env in its control store."""
        environ = self._project.environ
        for name, value in variables.items():
            environ.pop(name, None)
            environ.update({} if value is None else {name: value})
        self._project.redact.add_variables(environ)

    async def store(self, chunk: Chunk) -> None:
        await asyncio.to_thread(unpack, self._project.root, chunk)

    async def fetch(self, names: list[str]) -> AsyncIterator[Chunk]:
        chunks = pack(self._project.root, names)
        while chunk := await asyncio.to_thread(next, chunks, None):
            yield chunk

    async def check(self, spec: RunSpec, project_files: Manifest) -> str | None:
        """Say why this node cannot carry out such a run."""
        await asyncio.to_thread(self._services.blobs.materialize, project_files, self._project.root)
        try:
            await preflight(self._services, [spec])
        except UserError as error:
            return self._project.redact(str(error))
        return None

    async def open_run(self, run_id: str, spec: RunSpec, done: list[Result]) -> None:
        """Prepare for a run's attempts. `done` are the results that a git workspace starts from."""
        folder = RunFolder(self._project, self._project.outputs / run_id)
        run = self._runs[run_id] = RunContext(self._services, Batch(spec.settings), folder, spec, done)
        run.clock = RunClock(spec.settings.concurrency)  # the driver's is the one that counts

    async def add_finished(self, run_id: str, finished: dict[str, dict[str, Any]]) -> None:
        self._runs[run_id].finished.update(finished)

    async def attempt(self, request: AttemptRequest, spent: list[Usage]) -> AsyncIterator[Event | bool]:
        """Yield the attempt's events, then whether its runtime died. `spent` is the batch's and the run's."""
        run = copy(self._runs[request.run])
        for scope, amount in zip(run.scopes, spent, strict=True):
            scope.meter.spent = amount
        if nested := request.nested:
            for name in nested.task_prefix.split("/")[:-1]:
                run = run.inside(name, nested.caller, nested.inputs)
            run.finished, run.is_read_outside = nested.finished, nested.is_read_outside
        unit = Unit(run, **request.unit)
        run.workspaces = run.workspaces.for_task(run.graph, unit.name, request.inherited)
        run.folder = relay = _Relay(unit, request)
        if source := unit.task.uses.session:
            run.record.tasks[source] = TaskRecord(results=request.forked)
        run.reservations = _DriversReservations(relay, self._grants)
        work = self._attempts[request.run, unit.id] = asyncio.create_task(run_attempt(unit, request.mode))
        work.add_done_callback(lambda _: relay.outbox.put_nowait(None))
        while event := await relay.outbox.get():
            yield event
        del self._attempts[request.run, unit.id]
        yield not work.cancelled() and work.result()

    async def stop(self, run_id: str, why: Stop | None, cancel: str | None) -> None:
        """Refuse the run's further model calls, and cancel one of its units."""
        if why:
            self._runs[run_id].scope.stop(why)
        if cancel and (work := self._attempts.get((run_id, cancel))):
            work.cancel()

    async def grant(self, call_id: str) -> None:
        if granted := self._grants.get(call_id):
            granted.set()

    async def close_run(self, run_id: str) -> None:
        run = self._runs.pop(run_id)
        await run.workspaces.close(run.folder)

    async def close(self) -> None:
        await self._services.close()
        self._home.close()


class _Relay(RunFolder):
    """Takes the place of the run's folder during one attempt. The journal is the driver's to write."""

    def __init__(self, unit: Unit, request: AttemptRequest) -> None:
        super().__init__(unit.run.folder.project, unit.run.folder.path)
        self.outbox: asyncio.Queue[Event | None] = asyncio.Queue()
        self.state.attempts[unit.id] = request.number - 1
        self.state.results |= {result.unit: result for result in request.results}
        self.state.checkpoints |= {unit.id: request.checkpoint} if request.checkpoint else {}
        self.state.record.tasks[task_of(unit.id)] = TaskRecord()

    def append(self, kind: str, /, **values: Any) -> None:
        self.state.apply({"type": kind, "time": time.time(), **values})
        if kind != "attempt":
            self.outbox.put_nowait({"type": kind, "journal": values})

    def announce(self, event: Event) -> None:
        self.outbox.put_nowait(event)


class _DriversReservations(Reservations):
    """The driver knows of the calls on all nodes, so it says when a budget has room."""

    def __init__(self, relay: _Relay, grants: dict[str, asyncio.Event]) -> None:
        self._relay = relay
        self._grants = grants

    async def reserve(self, call: Reservation) -> None:
        granted = self._grants[call.id] = asyncio.Event()
        self._tell("reserve", call, None)
        try:
            await granted.wait()
        except asyncio.CancelledError:
            self.release(call, None)
            raise
        finally:
            del self._grants[call.id]

    def update(self, call: Reservation, so_far: Usage, payer: asyncio.Task[object] | None) -> None:
        self._tell("update", call, so_far)

    def release(self, call: Reservation, usage: Usage | None) -> None:
        self._tell("release", call, usage)

    def _tell(self, kind: str, call: Reservation, usage: Usage | None) -> None:
        self._relay.announce({"type": kind, "reservation": call, "usage": usage})
