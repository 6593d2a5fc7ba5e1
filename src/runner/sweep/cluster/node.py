"""What runs on a node: one actor with one runtime pool, which makes the attempts of any number of runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

from runner.engine.attempt import attempt_unit
from runner.engine.batch import Batch, Scope, Stop
from runner.engine.budget import Meter, Reservation
from runner.engine.clock import RunClock
from runner.engine.context import RunContext
from runner.engine.manifest import versions
from runner.engine.preflight import preflight
from runner.engine.reservations import LocalReservations
from runner.engine.services import Services
from runner.engine.unit import Unit
from runner.engine.workspaces.folder import Changes
from runner.engine.workspaces.separate import SeparateWorkspaces
from runner.engine.workspaces.shared import GitWorkspace
from runner.errors import UserError
from runner.graph.order import Graph
from runner.harness.scratch import Scratch
from runner.project import Project
from runner.spec.base import Manifest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import Result, TaskRecord, Usage, unit_name
from runner.sweep.cluster.parcels import Parcel, pack, unpack


@dataclass(frozen=True)
class Order:
    """One attempt, with what it reads of the run's state."""

    run: str
    task: str
    key: str | None
    item: Any
    number: int
    fingerprint: str
    # What the task's ancestors left, where it has a workspace of its own.
    inherited: Changes
    # The results of the task whose conversation it continues.
    forked: list[Result]
    # What the batch and the run have spent, on all nodes.
    spent: list[Usage]


@dataclass(frozen=True)
class Report:
    """The last thing heard of an attempt. It has no result if it was stopped before it began."""

    result: Result | None
    runtime_died: bool = False


class Node:
    async def start(self) -> dict[str, str]:
        self._home = Scratch()
        self._project = Project.open(self._home.folder("project"))
        self._services = Services(self._project)
        self._runs: dict[str, RunContext] = {}
        self._attempts: dict[tuple[str, str], asyncio.Task[tuple[Result, bool]]] = {}
        self._grants: dict[str, asyncio.Event] = {}
        return versions()

    async def set_variables(self, variables: dict[str, str | None]) -> None:
        """Keys come by this call alone. Ray keeps a constructor's arguments and a runtime_env in its control store."""
        environ = self._project.environ
        for name, value in variables.items():
            environ.pop(name, None)
            environ.update({} if value is None else {name: value})
        self._project.redact.add_variables(environ)

    async def store(self, parcel: Parcel) -> None:
        await asyncio.to_thread(unpack, self._project.root, parcel)

    async def fetch(self, names: list[str]) -> AsyncIterator[Parcel]:
        parcels = pack(self._project.root, names)
        while parcel := await asyncio.to_thread(next, parcels, None):
            yield parcel

    async def check(self, spec: RunSpec, project_files: Manifest) -> str | None:
        """Why this node cannot carry out such a run."""
        await asyncio.to_thread(self._services.blobs.lay_down, project_files, self._project.root)
        try:
            await preflight(self._services, [spec])
        except UserError as error:
            return self._project.redact(str(error))
        return None

    async def open_run(self, run_id: str, spec: RunSpec, done: list[Result]) -> None:
        """`done` are the results that a git workspace starts from."""
        services, graph = self._services, Graph.of(spec.pipeline)
        workspaces = GitWorkspace(services, spec, done) if spec.workspace else _Given(services, spec, graph)
        scope = Scope(Meter(spec.settings.budget, "budget", Usage(), 0))
        folder = RunFolder(self._project, self._project.outputs / run_id)
        batch, clock = Batch(spec.settings), RunClock(spec.settings.concurrency)
        self._runs[run_id] = RunContext(
            services, batch, scope, folder, spec, graph, workspaces, {}, None, LocalReservations(batch, ()), clock
        )

    async def learn(self, run_id: str, finished: dict[str, dict[str, Any]]) -> None:
        self._runs[run_id].finished.update(finished)

    async def attempt(self, order: Order) -> AsyncIterator[Event | Report]:
        run = self._runs[order.run]
        for scope, spent in zip(run.scopes, order.spent, strict=True):
            scope.meter.spent = spent
        if isinstance(run.workspaces, _Given):
            run.workspaces.given[order.task] = order.inherited
        folder, name = _Relay(run, order), (order.run, unit_name(order.task, order.key))
        unit = Unit(
            replace(run, folder=folder, reservations=_DriversReservations(folder, self._grants)),
            order.task,
            order.key,
            order.item,
        )
        work = self._attempts[name] = asyncio.create_task(attempt_unit(unit, order.fingerprint))
        work.add_done_callback(lambda _: folder.outbox.put_nowait(None))
        while event := await folder.outbox.get():
            yield event
        del self._attempts[name]
        yield Report(None) if work.cancelled() else Report(*work.result())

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


class _Given(SeparateWorkspaces):
    """The driver works out what each task inherits."""

    reuses_folders = False  # a node is not told when a run ends

    def __init__(self, services: Services, spec: RunSpec, graph: Graph) -> None:
        super().__init__(services, spec, graph)
        self.given: dict[str, Changes] = {}

    def inherited(self, task: str) -> Changes:
        return self.given[task]


class _Relay(RunFolder):
    """Stands in for the run's folder during one attempt. The journal is the driver's to write."""

    def __init__(self, run: RunContext, order: Order) -> None:
        super().__init__(run.folder.project, run.folder.path)
        self.outbox: asyncio.Queue[Event | None] = asyncio.Queue()
        self.state.attempts[unit_name(order.task, order.key)] = order.number - 1
        self.state.record.tasks[order.task] = TaskRecord()
        if source := run.spec.pipeline.tasks[order.task].session:
            self.state.record.tasks[source] = TaskRecord(results=order.forked)

    def append(self, kind: str, /, **fields: Any) -> None:
        self.state.apply({"type": kind, "time": time.time(), **fields})
        if kind not in ("attempt", "worked", "result"):
            self.outbox.put_nowait({"type": kind, "journal": fields})

    def announce(self, event: Event) -> None:
        self.outbox.put_nowait(event)


class _DriversReservations:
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
