"""What the parts of one run share."""

from dataclasses import dataclass, field
from typing import Any

from runner.engine.batch import Batch, Scope, Stop
from runner.engine.clock import RunClock
from runner.engine.reservations import Reservations
from runner.engine.services import Services
from runner.engine.workspaces.base import Workspaces
from runner.graph.order import Graph
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import State
from runner.store.records import Result


@dataclass
class RunContext:
    services: Services
    batch: Batch
    scope: Scope
    folder: RunFolder
    spec: RunSpec
    graph: Graph
    workspaces: Workspaces
    # By unit name: what earlier sittings finished.
    kept: dict[str, Result]
    # The run that this one replays.
    recording: State | None
    reservations: Reservations
    clock: RunClock
    # Task -> what templates see of it.
    finished: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Task -> a hash of the attempts that it and its ancestors succeeded with.
    lineage: dict[str, str] = field(default_factory=dict)
    # Hashes that every item of a fan-out would otherwise work out again.
    task_hashes: dict[str, str] = field(default_factory=dict)

    @property
    def scopes(self) -> tuple[Scope, Scope]:
        return self.batch, self.scope

    @property
    def stopped(self) -> Stop | None:
        return self.batch.stopped or self.scope.stopped
