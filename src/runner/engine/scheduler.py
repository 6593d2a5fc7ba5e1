"""Runs one pipeline: each task starts the moment its needs are met."""

import asyncio
from typing import Any

from runner.engine.batch import Batch, Scope, Stop
from runner.engine.budget import Meter
from runner.engine.clock import RunClock
from runner.engine.context import RunContext
from runner.engine.fanout import Ending, fan_out
from runner.engine.manifest import manifest
from runner.engine.reservations import LocalReservations
from runner.engine.resume import keepable
from runner.engine.services import Services
from runner.engine.settle import settle
from runner.engine.unit import Unit
from runner.engine.workspaces.base import Workspaces
from runner.engine.workspaces.separate import SeparateWorkspaces
from runner.engine.workspaces.shared import GitWorkspace, InPlaceWorkspace
from runner.errors import TaskError, UserError, explained
from runner.graph.order import Graph
from runner.graph.picture import svg
from runner.graph.templates import evaluate
from runner.redaction import Redactor
from runner.spec.base import digest
from runner.spec.run import Job, RunSpec
from runner.store.files import is_disk_full
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.store.records import Result, Status, TaskRecord


async def execute(services: Services, batch: Batch, folder: RunFolder, job: Job, *, resuming: bool) -> None:
    """Take a run from wherever its journal has got to as far as it can go. The caller holds the folder."""
    try:
        await _execute(services, batch, folder, job, resuming=resuming)
    except Exception as error:
        if is_disk_full(error):
            raise
        # Other runs go on, and this one is not left running.
        folder.append("finished", status="failed", error=explained(error)[1])


async def _execute(services: Services, batch: Batch, folder: RunFolder, job: Job, *, resuming: bool) -> None:
    spec, record, graph = job.spec, folder.state.record, Graph.of(job.spec.pipeline)
    kept = await asyncio.to_thread(keepable, services, folder, spec, graph) if folder.state.results else {}
    if resuming:
        if spec.workspace and (dropped := folder.state.results.keys() - kept.keys()):
            folder.append("dropped", units=sorted(dropped))
        folder.freeze(job)
    scope = Scope(Meter(spec.settings.budget, "budget", record.spent, record.seconds - record.queued_seconds))
    run = RunContext(
        services,
        batch,
        scope,
        folder,
        spec,
        graph,
        _workspaces(services, batch, spec, graph, kept),
        kept,
        find(services.project, spec.replay_of).state if spec.replay_of else None,
        LocalReservations(batch, (batch, scope)),
        RunClock(spec.settings.concurrency, lambda seconds: folder.append("queued", seconds=seconds)),
    )
    folder.append(
        "started", tasks=list(graph.needs), manifest=manifest(spec, services.commit, services.project.environ)
    )
    with run.clock.running(scope.meter.seconds_left, scope.run_out_of_time):
        await _Scheduler(run).finish()
    await run.workspaces.close(folder)
    folder.write("graph.svg", svg(graph, {name: task.status for name, task in record.tasks.items()}))
    status, error = _outcome(run)
    folder.append("finished", status=status, error=error, last=graph.last_tasks)


def _workspaces(services: Services, batch: Batch, spec: RunSpec, graph: Graph, kept: dict[str, Result]) -> Workspaces:
    if spec.in_place is not None:
        return InPlaceWorkspace(services, spec, spec.in_place, batch, list(kept.values()))
    return (
        GitWorkspace(services, spec, list(kept.values()))
        if spec.workspace
        else SeparateWorkspaces(services, spec, graph)
    )


def _outcome(run: RunContext) -> tuple[Status, str | None]:
    tasks = run.folder.state.record.tasks
    if len(run.finished) == len(tasks):
        return "succeeded", None
    if run.stopped:
        return run.stopped.status, run.stopped.reason
    failed = [f"{name}: {task.error}" for name, task in tasks.items() if task.status == "failed"]
    refusals = (run.batch.accounts[agent.model.account].stopped for agent in run.spec.agents.values())
    causes = [*failed, *(refusal.reason for refusal in refusals if refusal)]
    return ("failed", causes[0]) if causes else ("waiting", None)


class _Scheduler:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._ended = {name: asyncio.Event() for name in run.graph.needs}

    async def finish(self) -> None:
        outcomes = await asyncio.gather(*map(self._task, self._run.graph.needs), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome

    async def _task(self, name: str) -> None:
        run = self._run
        try:
            for need in run.graph.needs[name]:
                await self._ended[need].wait()
            self._record(name, await self._decide(name))
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            if is_disk_full(cause):
                run.batch.stop(Stop("failed", "the disk is full. Free some space, then resume."))
            else:
                self._record(name, Ending("failed", error=explained(cause)[1], failure="runner"))
        finally:
            self._ended[name].set()

    async def _decide(self, name: str) -> Ending:
        run, unit = self._run, Unit(self._run, name)
        needs = {need: run.folder.state.record.tasks[need] for need in run.graph.needs[name]}
        if blocked := [need for need, task in needs.items() if task.error]:
            cause = blocked[0]
            return Ending(
                "skipped", error=needs[cause].error if needs[cause].status == "skipped" else f"'{cause}' failed"
            )
        if not all(need in run.finished for need in needs):
            return Ending("pending")
        try:
            # A branch ends where all that a task needs was skipped. A join runs if anything led to it.
            on_dead_branch = needs and all(task.status == "skipped" for task in needs.values())
            if on_dead_branch or (unit.task.when and not await evaluate(unit.task.when, unit.variables)):
                return Ending("skipped")
            if unit.task.for_each is not None:
                return await fan_out(unit)
        except (TaskError, UserError) as error:
            return Ending("failed", error=str(error), failure="agent")
        if (result := await settle(unit)) is None:
            return Ending("pending")
        return (
            Ending.of([result])
            if result.status == "succeeded"
            else Ending(result.status, [result], result.error, result.failure)
        )

    def _record(self, name: str, ending: Ending) -> None:
        run = self._run
        keys = {} if ending.results is None else {"keys": [result.key for result in ending.results]}
        facts = {key: value for key in ("failure", "not_started") if (value := getattr(ending, key))}
        run.folder.append("task", task=name, status=ending.status, error=ending.error, **facts, **keys)
        if ending.status in ("succeeded", "skipped") and not ending.error:
            run.workspaces.finished(name, ending.results or [])
            attempts = [(result.key, result.attempt) for result in ending.results or [] if result.status == "succeeded"]
            run.lineage[name] = digest([attempts, [run.lineage[need] for need in run.graph.needs[name]]])
            run.finished[name] = _seen_by_templates(run.folder.state.record.tasks[name], run.services.project.redact)


def _seen_by_templates(task: TaskRecord, redact: Redactor) -> dict[str, Any]:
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
