"""What the parts of one run share."""

from collections.abc import Sequence
from typing import Any

from runner.engine.budget import Meter
from runner.engine.clock import RunClock
from runner.engine.replay import Live, Replay
from runner.engine.reservations import LocalReservations, Reservations
from runner.engine.scope import Batch, Scope, Stop
from runner.engine.services import Services
from runner.graph.order import Graph
from runner.redaction import Redactor
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.store.records import Result, TaskRecord, task_of
from runner.workspaces.base import Workspaces
from runner.workspaces.separate import SeparateWorkspaces
from runner.workspaces.shared import GitWorkspace, InPlaceWorkspace


class RunContext:
    def __init__(
        self, services: Services, batch: Batch, folder: RunFolder, spec: RunSpec, kept: Sequence[Result] = ()
    ) -> None:
        record = folder.state.record
        self.services, self.batch, self.folder, self.spec = services, batch, folder, spec
        self.graph = Graph.of(spec.pipeline)
        self.scope = Scope(Meter(spec.settings.budget, "budget", record.spent, record.seconds - record.queued_seconds))
        self.reservations: Reservations = LocalReservations(batch, self.scopes)
        self.clock = RunClock(spec.settings.concurrency, lambda seconds: folder.append("queued", seconds=seconds))
        self.external = Replay(find(services.project, spec.replay_of)) if spec.replay_of else Live()
        kind = InPlaceWorkspace if spec.in_place is not None else GitWorkspace if spec.workspace else SeparateWorkspaces
        last_task = task_of(next(reversed(folder.state.attempts), ""))
        self.workspaces: Workspaces = kind(
            services.project,
            services.blobs,
            services.scratch,
            spec,
            self.graph,
            list(kept),
            batch.workspace_locks,
            last_task,
        )
        # By unit id: the earlier results that a resume may keep.
        self.kept = {result.unit: result for result in kept}
        # Task -> what templates see of it.
        self.finished: dict[str, dict[str, Any]] = {}
        # Task -> a hash of the attempts that it and its ancestors succeeded with.
        self.lineage: dict[str, str] = {}
        # By task: hashes that every item of a fan-out would otherwise work out again.
        self.task_hashes: dict[str, tuple[str, dict[str, str]]] = {}
        self.outside_versions: dict[str, list[str]] = {}

    @property
    def scopes(self) -> tuple[Scope, Scope]:
        return self.batch, self.scope

    @property
    def stopped(self) -> Stop | None:
        return self.batch.stopped or self.scope.stopped

    def finish(self, name: str) -> None:
        """Make a task's results available to later tasks, if it has succeeded or was skipped by its condition."""
        task = self.folder.state.record.tasks[name]
        if task.status in ("succeeded", "skipped") and not task.error:
            self.workspaces.finished(name, task.results)
            attempts = [(result.key, result.attempt) for result in task.results if result.status == "succeeded"]
            self.lineage[name] = digest([attempts, [self.lineage[need] for need in self.graph.needs[name]]])
            self.finished[name] = _template_view(task, self.folder.project.redact)


def _template_view(task: TaskRecord, redact: Redactor) -> dict[str, Any]:
    if any(result.redacted for result in task.results):
        task = task.model_copy(update={"results": [result.unmasked(redact) for result in task.results]})
        task.gather()
    results = [
        {
            **result.model_dump(include={"item", "key", "status", "text", "data", "error"}),
            "scores": {name: verdict.score for name, verdict in result.scores.items()},
        }
        for result in task.results
        if result.key is not None
    ]
    return {**task.model_dump(include={"status", "text", "data", "error", "scores"}), "results": results}
