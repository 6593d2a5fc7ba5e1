"""What all runs in this process share, and what the parts of one run share."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

from runner import workers
from runner.engine.baseline import Baseline
from runner.engine.budget import Meter
from runner.engine.budget_scope import Batch, Reservations, Scope, Stop
from runner.engine.clock import RunClock
from runner.engine.provenance import git_commit
from runner.engine.replay import Live, Replay
from runner.errors import TaskError
from runner.graph.items import Fields
from runner.graph.order import Graph, outline
from runner.harness.function_server import FunctionServer
from runner.harness.idle_sessions import IdleSessions
from runner.harness.pool import Pool
from runner.mock_model.messages import Reply, Request
from runner.mock_model.server import MockModelServer, Responder
from runner.project_dir import ProjectDir
from runner.redaction import Redactor
from runner.spec.agent import Agent
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.cache import Cache
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.store.records import Result, RunRecord, TaskRecord, Usage, task_of
from runner.workspaces.base import Workspaces
from runner.workspaces.separate import SeparateWorkspaces
from runner.workspaces.shared import GitWorkspace, InPlaceWorkspace

# Asks a person: (run id, task, question) -> (approved, comment), or None for no answer yet.
Approver = Callable[[str, str, str], Awaitable[tuple[bool, str] | None]]


class Services:
    def __init__(self, project: ProjectDir, approver: Approver | None = None, pool: Pool | None = None) -> None:
        self.project = project
        self.approver = approver
        self.pool = pool or Pool(project)
        self.blobs, self.scratch = self.pool.blobs, self.pool.scratch
        self.cache = Cache(project, self.blobs)
        self.idle_sessions = IdleSessions()
        self.functions = FunctionServer(self.scratch, project.redact)
        # The agents and sandboxes that have passed the preflight.
        self.checked: set[str] = set()
        # What indexing has cost since the last run was charged for it.
        self.indexing = Usage()
        # Session id -> who answers its model calls, in a scripted or replayed run.
        self.responders: dict[str, Responder] = {}

    @cached_property
    def commit(self) -> str | None:
        return git_commit(self.project.root)

    @cached_property
    def _mock_server(self) -> MockModelServer:
        return MockModelServer(self._respond)

    def _respond(self, request: Request) -> Reply:
        if responder := self.responders.get(request.session):
            return responder(request)
        raise TaskError("no script is bound to this session")

    def with_model_address(self, agent: Agent) -> Agent:
        """Return the agent, with the scripted model's address filled in."""
        if agent.model.provider != "demo":
            return agent
        model = agent.model.model_copy(update={"base_url": self._mock_server.url, "api_key_env": None})
        return agent.model_copy(update={"model": model})

    def charge_indexing(self, folder: RunFolder) -> None:
        if self.indexing.calls:
            usage, self.indexing = self.indexing, Usage()
            folder.append("indexed", usage=usage.model_dump())

    async def close(self) -> None:
        await self.idle_sessions.close()
        await self.pool.close()
        if "_mock_server" in self.__dict__:
            await asyncio.to_thread(self._mock_server.close)
        workers.close()
        self.functions.close()
        self.scratch.close()


class TaskHashes(NamedTuple):
    """Hashes of a task's work and of each score, each with the fields of an item that it also depends on."""

    work: tuple[str, Fields]
    scores: dict[str, tuple[str, Fields]]


class RunContext:
    def __init__(
        self, services: Services, batch: Batch, folder: RunFolder, spec: RunSpec, kept: Sequence[Result] = ()
    ) -> None:
        record = folder.state.record
        self.services, self.batch, self.folder, self.spec = services, batch, folder, spec
        # Inside a called pipeline, `spec` is only that pipeline's part of this.
        self.whole_spec = spec
        self.graph = Graph.of(spec.pipeline)
        seconds = record.seconds - record.queued_seconds
        self.scope = Scope(Meter(spec.settings.budget, "budget", record.budget_used, seconds))
        self.reservations = Reservations(batch, self.scopes)
        self.clock = RunClock(spec.settings.concurrency, lambda seconds: folder.append("queued", seconds=seconds))
        self.external = Replay(find(services.project, spec.replay_of)) if spec.replay_of else Live()
        kind = InPlaceWorkspace if spec.in_place is not None else GitWorkspace if spec.workspace else SeparateWorkspaces
        last = next(reversed(folder.state.attempts), "")
        # Other runs may have worked in the user's folder since the one that a result was taken from.
        last_task = "" if last in folder.state.results and folder.state.results[last].cached else task_of(last)
        stores = services.project, services.blobs, services.scratch
        self.workspaces: Workspaces = kind(*stores, spec, self.graph, list(kept), batch.workspace_locks, last_task)
        # By unit id: the earlier results that a resume may keep.
        self.kept = {result.unit: result for result in kept}
        # Set while the run gets its pairwise scores.
        self.baseline: Baseline | None = None
        # By the path of a task: the run as the pipeline inside it sees it, and that pipeline's graph.
        self._inner: dict[str, tuple[RunSpec, Graph]] = {}
        # By the id of a fan-out: the results whose keys its items keep.
        self.earlier_items: dict[str, list[Result]] = defaultdict(list)
        for result in self.external.earlier_results(folder.state):
            if result.key and result.round is None:
                self.earlier_items[result.unit.rpartition("/")[0]].append(result)
        # For a pipeline inside a task: the id of the unit that it is, and that task's path with a slash.
        self.caller: str | None = None
        self.task_prefix = ""
        # What sets this copy of it apart from all others, and whether work outside it reads its files.
        self.place: list[object] = []
        self.is_read_outside = self.is_in_item = False
        self._record: RunRecord | None = None
        self._begin_graph()

    def _begin_graph(self) -> None:
        # Task -> what templates see of it.
        self.finished: dict[str, dict[str, Any]] = {}
        # Task -> a hash of the attempts that it and its ancestors succeeded with.
        self.lineage: dict[str, str] = {}
        # By task: hashes that every item of a fan-out would otherwise work out again.
        self.task_hashes: dict[str, TaskHashes] = {}
        self.outside_versions: dict[str, list[str]] = {}
        # By task and check: what it reads of how the agent worked.
        self.activity_read: dict[tuple[str, str], set[str]] = {}
        self.files_read_later: dict[str, bool] = {}
        self._scopes: dict[str, list[Scope]] = {}

    def inside(self, name: str, caller: str, inputs: dict[str, Any]) -> Self:
        """Return the context for one unit's copy of the pipeline inside a task. It still needs its workspaces."""
        if (prefix := f"{self.task_prefix}{name}/") not in self._inner:
            self._inner[prefix] = (spec := self.spec.inside(name)), Graph.of(spec.pipeline)
        inner, (spec, graph) = copy(self), self._inner[prefix]
        inner.spec, inner.graph = spec.model_copy(update={"inputs": inputs}), graph
        inner.caller, inner.task_prefix = caller, prefix
        tasks = outline(spec.pipeline, graph, pairwise=bool(self.baseline))
        inner._record = RunRecord(id=caller, dir="", tasks=tasks, lower_is_better=list(spec.settings.lower_is_better))
        inner._begin_graph()
        return inner

    @property
    def record(self) -> RunRecord:
        """The record of the tasks of this graph."""
        return self._record or self.folder.state.record

    @property
    def scopes(self) -> tuple[Scope, Scope]:
        return self.batch, self.scope

    def scopes_of(self, name: str) -> list[Scope]:
        """Return what can stop a task. A judge that only scores cannot, since the work is kept for a later judging."""
        if name not in self._scopes:
            task = self.spec.pipeline.tasks[name]
            agents = self.spec.agents_for(name, [each.uses for each in (task, *task.checks.values())])
            self._scopes[name] = [*self.scopes, *(self.batch.accounts[each.model.account] for each in agents.values())]
        return self._scopes[name]

    @property
    def stopped(self) -> Stop | None:
        return self.batch.stopped or self.scope.stopped

    def finish(self, name: str, *, anyway: bool = False) -> None:
        """Make a task's results available to later tasks, if it has succeeded or was skipped by its condition."""
        task = self.record.tasks[name]
        if task.is_done or anyway:
            self.workspaces.finished(name, task.results)
            attempts = [(result.key, result.attempt) for result in task.results if result.status == "succeeded"]
            self.lineage[name] = digest([attempts, [self.lineage[need] for need in self.graph.needs[name]]])
            pairwise = self.spec.pipeline.tasks[name].pairwise_scores
            self.finished[name] = _template_view(task, self.folder.project.redact, pairwise)


def _template_view(task: TaskRecord, redact: Redactor, pairwise: list[str]) -> dict[str, Any]:
    """Select what templates see of a task. Pairwise scores come after all work, so none may depend on them."""
    if any(result.redacted for result in task.results):
        task = task.model_copy(update={"results": [result.unmasked(redact) for result in task.results]})
        task.gather()
    results = [
        result.model_dump(include={"item", "key", "status", "text", "data", "error"})
        | {"scores": {name: verdict.score for name, verdict in result.scores.items() if name not in pairwise}}
        for result in task.results
        if result.key is not None
    ]
    scores = {name: score for name, score in task.scores.items() if name not in pairwise}
    return {**task.model_dump(include={"status", "text", "data", "error"}), "scores": scores, "results": results}
