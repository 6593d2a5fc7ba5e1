"""Scores a task's stored work, and does none: for `rescore`, and for the pairwise scores of a sweep."""

import asyncio
from dataclasses import replace

from runner.engine.composite import rescore_parts
from runner.engine.context import RunContext
from runner.engine.fanout import TaskOutcome
from runner.engine.fingerprint import with_scorers
from runner.engine.run_unit import RunAttempt, export_outputs, reset_changed_scores, update_scores
from runner.engine.unit import Unit
from runner.store.journal import Event
from runner.store.measures import blamed_tasks
from runner.store.records import Result

NEVER_RAN: Event = {"status": "pending", "error": None, "failure": None, "not_started": 0, "units": []}


async def rescore_task(run: RunContext, name: str, ended: Event, run_attempt: RunAttempt) -> tuple[TaskOutcome, bool]:
    """Return the task's outcome, and whether later tasks could build on its work. `ended` is how it ended before."""
    stored, redact = [run.folder.state.results[unit] for unit in ended["units"]], run.folder.project.redact
    units = [await with_scorers(Unit(run, name, r.key, r.unmasked(redact).item, r.fingerprint)) for r in stored]
    if run.spec.pipeline.tasks[name].for_each is not None and units and not run.caller:
        run.folder.append("items", task=name, count=len(units) + ended["not_started"])
    reset_changed_scores(units)  # at once, so that a kill leaves no score that looks current and is not
    waiting = iter(units)

    async def worker() -> None:
        for unit in waiting:
            _score_failure(unit)
            await update_scores(await rescore_parts(unit, run_attempt) if unit.task.has_parts else unit, run_attempt)
            await export_outputs(unit, is_kept=True)

    await asyncio.gather(*(worker() for _ in units[: run.spec.settings.concurrency]))
    results = [unit.result for unit in units]
    if _is_work_complete(run, name, ended, results):
        scored = TaskOutcome.of([result for result in results if result.status == "succeeded"])
        return replace(scored, results=results), True
    facts = {key: ended[key] for key in ("status", "error", "failure", "not_started")}
    outcome = TaskOutcome(**facts, results=results or None)
    return (outcome if results else replace(outcome, default_scores=_default_scores(run, name))), False


def _is_work_complete(run: RunContext, name: str, ended: Event, results: list[Result]) -> bool:
    """Whether nothing but its scores kept the task from succeeding."""
    if ended["status"] == "succeeded":
        return True
    failed = [result for result in results if result.status not in ("succeeded", "skipped")]
    is_allowed = len(failed) <= run.spec.pipeline.tasks[name].failures_allowed(ended.get("planned") or len(results))
    return bool(results) and not ended["not_started"] and is_allowed and all(r.is_agents_failure for r in failed)


def _score_failure(unit: Unit) -> None:
    """Give failed work its pairwise scores. It does not lose where the baseline failed too."""
    if (baseline := unit.run.baseline) and unit.result.is_agents_failure:
        for name in unit.task.pairwise_scores:
            unit.record_score(name, baseline.without_judge(unit, has_failed=True))


def _default_scores(run: RunContext, name: str) -> dict[str, float | None]:
    """Do the same for a task that its agent's earlier failure kept from running."""
    task, record = run.spec.pipeline.tasks[name], run.record
    if not run.baseline or task.for_each is not None or not task.pairwise_scores or name not in blamed_tasks(record):
        return {}
    verdict = run.baseline.without_judge(Unit(run, name), has_failed=True)
    return dict.fromkeys(task.pairwise_scores, verdict.score if verdict else None)
