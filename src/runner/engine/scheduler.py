"""Runs one pipeline: each task starts the moment its needs are met."""

import asyncio
from dataclasses import replace

from runner.engine.baseline import Baseline
from runner.engine.budget_scope import Batch, Stop
from runner.engine.composite import run_unit
from runner.engine.context import RunContext, Services
from runner.engine.fanout import TaskOutcome, fan_out
from runner.engine.provenance import manifest
from runner.engine.rescore import NEVER_RAN, rescore_task
from runner.engine.resume import reusable_results
from runner.engine.run_unit import RunAttempt
from runner.engine.unit import Unit
from runner.errors import TaskError, UserError, classify_error, is_disk_full
from runner.graph.diagram import svg
from runner.graph.order import outline
from runner.graph.references import is_asked_of_items
from runner.graph.templates import evaluate
from runner.spec.run import Job
from runner.store.folder import RunFolder
from runner.store.journal import Event, ending
from runner.store.records import Status, with_parts


async def run_pipeline(
    services: Services,
    batch: Batch,
    folder: RunFolder,
    job: Job,
    run_attempt: RunAttempt,
    *,
    resuming: bool = False,
    baseline: Baseline | None = None,
) -> None:
    """Take a run from wherever its journal has got to as far as it can go. The caller has locked the folder.

    A rescore only scores. So does a run with a `baseline`, which has ended and now gets its pairwise scores.
    """
    spec, state = job.spec, folder.state
    ended = ending(state.record) if baseline else state.source_ending if spec.rescore_of else None
    if (ended and ended["status"] == "skipped") or (
        not ended and batch.early_stop and batch.early_stop.skips(folder.id)
    ):
        folder.append("finished", status="skipped")
        return
    try:
        if ended:
            wholes = [
                state.results[unit]
                for task in ended["tasks"].values()
                for unit in task["units"]
                if unit in state.results
            ]
            units = {result.unit for result in with_parts(wholes, state.results)}
            kept = [result for unit, result in state.results.items() if unit in units and result.status == "succeeded"]
        else:
            kept = await asyncio.to_thread(reusable_results, services.cache, folder, spec) if state.results else []
            if spec.workspace and (dropped := state.results.keys() - {result.unit for result in kept}):
                folder.append("dropped", units=sorted(dropped))
        if resuming:
            folder.save_spec(job)
        run = RunContext(services, batch, folder, spec, kept)
        run.baseline = baseline
        folder.append(
            "started",
            tasks=outline(spec.pipeline, run.graph, pairwise=bool(baseline)),
            lower_is_better=spec.settings.lower_is_better,
            manifest=manifest(spec, services.commit, folder.project.environ),
        )
        with run.clock.running(run.scope.meter.seconds_left, run.scope.run_out_of_time):
            await run_graph(run, run_attempt, ended)
        await run.workspaces.close(folder)
        folder.write("graph.svg", svg(spec.pipeline, run.graph, state.record.statuses))
        status, error = _outcome(run, ended)
        folder.append("finished", status=status, error=error)
    except Exception as fault:  # other runs go on, and this one is not left running
        folder.append("finished", status="failed", error=classify_error(fault)[1])


async def run_graph(run: RunContext, run_attempt: RunAttempt, ended: Event | None) -> None:
    """Run the tasks of a run, or of a pipeline inside it. Tasks that have `ended` before are only scored."""
    await _Scheduler(run, run_attempt, ended).finish()


def _outcome(run: RunContext, ended: Event | None) -> tuple[Status, str | None]:
    tasks = run.folder.state.record.tasks
    if all(task.is_done for task in tasks.values()):
        return "succeeded", None
    if run.stopped:
        return run.stopped.status, run.stopped.reason
    failed = [f"{name}: {task.error}" for name, task in tasks.items() if task.status == "failed"]
    refusals = (run.batch.accounts[agent.model.account].stopped for agent in run.spec.agents.values())
    if causes := [*failed, *(refusal.reason for refusal in refusals if refusal)]:
        return "failed", causes[0]
    if ended and ended["status"] != "waiting":
        return "failed" if ended["status"] == "failed" else "interrupted", ended["error"] or "its work is not finished"
    return "waiting", None


class _Scheduler:
    def __init__(self, run: RunContext, run_attempt: RunAttempt, ended_before: Event | None) -> None:
        self._run, self._run_attempt, self._ended_before = run, run_attempt, ended_before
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
            if self._ended_before:
                before = self._ended_before["tasks"].get(name, NEVER_RAN)
                outcome, is_whole = await rescore_task(run, name, before, self._run_attempt)
                self._record(name, replace(outcome, planned=before.get("planned", 0)), is_whole)
            else:
                self._record(name, await self._decide(name))
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            if is_disk_full(cause):
                run.batch.stop(Stop("failed", "the disk is full. Free some space, then resume."))
            else:
                self._record(name, TaskOutcome("failed", error=classify_error(cause)[1], failure="runner"))
        finally:
            self._ended[name].set()

    async def _decide(self, name: str) -> TaskOutcome:
        run, unit = self._run, Unit(self._run, name)
        needs = {need: run.record.tasks[need] for need in run.graph.needs[name]}
        if blocked := [need for need, task in needs.items() if task.error]:
            cause = blocked[0]
            error = needs[cause].error if needs[cause].status == "skipped" else f"'{cause}' failed"
            return TaskOutcome("skipped", error=error)
        if not all(need in run.finished for need in needs):
            return TaskOutcome("pending")
        try:
            # A branch ends where all that a task needs was skipped. A join runs if anything led to it.
            on_dead_branch = needs and all(task.status == "skipped" for task in needs.values())
            when = None if is_asked_of_items(unit.task) else unit.task.when
            if on_dead_branch or (when and not await evaluate(when, unit.variables)):
                return TaskOutcome("skipped")
            if unit.task.for_each is not None:
                return await fan_out(unit, self._run_attempt)
        except (TaskError, UserError) as error:
            return TaskOutcome("failed", error=str(error), failure="agent")
        if (result := await run_unit(unit, self._run_attempt)) is None:
            return TaskOutcome("pending")
        if result.status == "succeeded":
            return TaskOutcome.of([result])
        return TaskOutcome(result.status, [result], result.error, result.failure)

    def _record(self, name: str, outcome: TaskOutcome, is_work_complete: bool = False) -> None:
        facts = {
            key: value
            for key in ("failure", "not_started", "default_scores", "planned")
            if (value := getattr(outcome, key))
        }
        facts |= {} if outcome.results is None else {"units": [result.unit for result in outcome.results]}
        facts |= {"task": name, "status": outcome.status, "error": outcome.error}
        if self._run.caller:  # the calling unit's result will say how it ended
            self._run.folder.state.end_task(self._run.record, facts)
        else:
            self._run.folder.append("task", **facts)
        self._run.finish(name, anyway=is_work_complete)
