"""Gets a unit its result and scores the cheapest way: from before a resume, from the cache, or by attempts."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any, Literal

from runner.engine import cache, checks
from runner.engine.checkpoints import restore_checkpoint
from runner.engine.fingerprint import with_fingerprints
from runner.engine.own_files import starting_files
from runner.engine.stored_files import has_needed_files, is_read_later, note_pruned_files, store_files
from runner.engine.unit import Answer, Attempt, Unit, workspace_path
from runner.errors import CheckError, Outage, TaskError, classify_error
from runner.graph.templates import check_depth
from runner.harness.runtime import RuntimeDied
from runner.limits import SCRATCH_BYTES
from runner.store.records import Result, Verdict
from runner.workspaces.base import OwnFiles, withhold_secrets
from runner.workspaces.folder import NO_FOLDER

MAX_RUNTIME_RESTARTS = 3
REVISION_PROMPT = "This is not done yet:\n{}\nFix it, then answer again in full."
# `work` is a first try or one after an outage, and `retry` follows the agent's failure. `score` needs no new work, and
# neither does `check`, which holds what a called pipeline has left to the calling task's checks and outputs.
Mode = Literal["work", "retry", "score", "check"]
# Makes one attempt and journals it. Returns whether it was lost with its runtime or its machine.
RunAttempt = Callable[[Unit, Mode], Awaitable[bool]]


async def get_or_run(unit: Unit, run_attempt: RunAttempt) -> Result | None:
    """Return the unit's result, or None if the run was stopped before it had one."""
    run, is_kept = unit.run, False
    before = run.folder.state.results.get(unit.id)

    def has_work() -> bool:
        return is_kept or (run.folder.state.results.get(unit.id) is not before and unit.result.status == "succeeded")

    try:
        unit = await with_fingerprints(unit)
        is_kept = can_keep(unit)
        if is_kept:
            unit.record_item()
            reset_changed_scores([unit])
            await update_scores(unit, run_attempt)
        elif not await _until_stopped(unit, _obtain(unit, run_attempt, has_work=False)) and not has_work():
            return None
    except Exception as error:
        if not has_work():
            failure, message = classify_error(error)
            unit.record(unit.new_result(status="failed", failure=failure, error=message))
        _give_up_scores(unit, error)
    await export_outputs(unit, is_kept=is_kept)
    return unit.result


def can_keep(unit: Unit) -> bool:
    """Whether its result from before a resume still holds."""
    kept = unit.run.kept.get(unit.id)
    return bool(kept and kept.fingerprint == unit.fingerprint and has_needed_files(unit, kept))


async def check_parts(unit: Unit, run_attempt: RunAttempt) -> None:
    await _until_stopped(unit, _attempts(unit, run_attempt, "check"))


def reset_changed_scores(units: Sequence[Unit]) -> None:
    """Make the scores whose definition has changed pending, and remove those that are gone."""
    if changes := {unit.id: found for unit in units if (found := dict(_changed_scorers(unit)))}:
        units[0].run.folder.append("rescoring", scorers=changes)


def _changed_scorers(unit: Unit) -> Iterator[tuple[str, str | None]]:
    result = unit.result
    for name in {**result.scores, **unit.scorers}:
        verdict = result.scores.get(name)
        if name in unit.scorers:
            if result.status == "succeeded" and (verdict is None or verdict.scorer != unit.scorers[name]):
                yield name, unit.scorers[name]
        # A pairwise score that is left over as pending must not hold up later tasks.
        elif name not in unit.task.all_scores or (
            name in unit.task.scores and name in result.unscored and not unit.run.baseline
        ):
            yield name, None


async def update_scores(unit: Unit, run_attempt: RunAttempt) -> None:
    """Work out the scores of a kept result that are missing."""
    try:
        if unit.result.status == "succeeded" and unit.unscored:
            await _until_stopped(unit, _obtain(unit, run_attempt, has_work=True))
    except Exception as error:
        _give_up_scores(unit, error)


def _give_up_scores(unit: Unit, error: Exception) -> None:
    reason = classify_error(error)[1]
    for name in unit.unscored:
        unit.record_score(name, Verdict(score=None, passed=False, reason=reason, failure="check"))


async def _until_stopped(unit: Unit, work: Coroutine[Any, Any, None]) -> bool:
    """Run work that a stop may cancel. Returns whether it came to its end."""
    if unit.stopped:
        work.close()
        return False
    task = asyncio.create_task(work)
    for scope in unit.scopes:
        scope.in_flight.add(task)
        task.add_done_callback(scope.in_flight.discard)
    await asyncio.wait([task])
    return not task.cancelled() and task.result() is None


async def _obtain(unit: Unit, run_attempt: RunAttempt, *, has_work: bool) -> None:
    run = unit.run
    if not unit.task.needs_workspace:
        return unit.record(await unit.task.execute(unit))
    is_cached = run.spec.settings.cache != "never" and unit.task.cacheable and run.workspaces.cacheable
    if not is_cached or (has_work and not cache.worth_caching(unit, unit.unscored)):
        return await _attempts(unit, run_attempt, "score" if has_work else "work")
    async with run.clock.waiting_for(run.batch.lock(cache.work_key(unit))):
        if has_work := has_work or await cache.load_work(unit):
            await cache.load_scores(unit)
        unscored = unit.unscored if has_work else list(unit.scorers)
        if unscored or not has_work:
            await _attempts(unit, run_attempt, "score" if has_work else "work")
        if unit.result.status == "succeeded":
            cache.save_scores(unit, unscored)
            if not has_work:
                cache.save_work(unit)
    return None


async def _attempts(unit: Unit, run_attempt: RunAttempt, mode: Mode) -> None:
    """Make attempts until one succeeds or none is left. An outage uses up none of the agent's own retries."""
    run = unit.run
    left = {"restarts": MAX_RUNTIME_RESTARTS, "outages": unit.task.retries, "retries": unit.task.retries}
    if mode == "score":
        await note_pruned_files(unit)
    while True:
        # The slot comes last, so that work which waits for a workspace keeps no other work waiting.
        lock = run.workspaces.lock(writes=mode in ("score", "check") or unit.may_write)
        async with run.clock.waiting_for(lock), run.clock.slot(run.batch.slots):
            if unit.stopped:
                raise asyncio.CancelledError
            was_lost = await run_attempt(unit, mode)
        result = unit.result
        kind = "restarts" if was_lost else "outages" if result.failure == "outage" else "retries"
        if not (was_lost or result.status == "failed") or result.failure == "account" or not left[kind]:
            return
        left[kind] -= 1
        mode = (
            "score"
            if result.status == "succeeded"
            else mode
            if mode == "check"
            else "retry"
            if kind == "retries"
            else "work"
        )


async def run_attempt(unit: Unit, mode: Mode) -> bool:
    """Make one attempt on this machine: do the work, journal it, then score it in the same folder."""
    run, was_lost, own = unit.run, False, await starting_files(unit)
    if mode in ("score", "check"):
        await _on_stored_work(unit, own, has_checks=mode == "check")
        return False
    async with run.workspaces.open(unit.name, own, writes=unit.may_write) as workspace:
        workspace.limit = None if is_read_later(unit) else SCRATCH_BYTES
        attempt = Attempt(unit, unit.next_attempt, workspace, asyncio.current_task(), mode == "retry")
        run.folder.append("attempt", task=unit.path, unit=unit.id, number=attempt.number)
        fields: dict[str, Any] = {"status": "succeeded", "attempt": attempt.number, "started": attempt.started}
        try:
            fields |= await _work_and_store(attempt)
        except (Exception, asyncio.CancelledError) as error:
            failure, message = run.external.failure(unit.id, *classify_error(error))
            if unit.refusal:  # whichever of its sessions noticed first
                failure, message = "account", unit.refusal.reason
            if isinstance(error, asyncio.CancelledError) or (unit.stopped and failure != "account"):
                fields["status"] = "interrupted"
            else:
                fields |= {"status": "failed", "failure": failure, "error": message}
                was_lost = isinstance(error, RuntimeDied)
                with suppress(TaskError, OSError):  # what it did write helps to see why it failed
                    fields["outputs"] = workspace.outputs(attempt.outputs)
        for name in ("prompt", "usage", "sessions", "skills_loaded", "sources", "checks"):
            fields[name] = getattr(attempt, name)
        unit.record(
            unit.new_result(text=attempt.answer.text, data=attempt.answer.data, seconds=attempt.seconds, **fields)
        )
        if not (attempt.worker and attempt.worker.cancelling()):
            await checks.score(attempt)
    return was_lost


async def _on_stored_work(unit: Unit, own: OwnFiles, *, has_checks: bool) -> None:
    past = unit.result.unmasked(unit.run.services.project.redact)
    needs_files = has_checks or any(unit.task.scores[name].needs_workspace for name in unit.unscored)
    opening = unit.run.workspaces.reopen(unit.name, past, own) if needs_files else None
    async with opening or nullcontext(NO_FOLDER) as workspace:
        attempt = Attempt(unit, past.attempt, workspace, asyncio.current_task(), prompt=past.prompt)
        attempt.answer, attempt.skills_loaded = Answer(past.text, past.data), past.skills_loaded
        attempt.missing_files = past.left_out
        if has_checks:
            unit.record(past.model_copy(update=await _checked(attempt, past)))
        if unit.result.status == "succeeded":
            await checks.score(attempt)


async def _checked(attempt: Attempt, past: Result) -> dict[str, Any]:
    fields: dict[str, Any] = {"status": "succeeded"}
    try:
        async with attempt.timeouts.after(attempt.unit.task.timeout):
            attempt.outputs = [await workspace_path(each, attempt.unit.variables) for each in attempt.unit.task.outputs]
            if found := await checks.failed_checks(attempt):
                raise TaskError("; ".join(found))
        fields["outputs"] = past.outputs | attempt.workspace.outputs(attempt.outputs)
    except Exception as error:
        failure, message = classify_error(
            CheckError("its checks timed out.") if isinstance(error, TimeoutError) else error
        )
        fields = (
            {"status": "interrupted"}
            if attempt.unit.stopped
            else {"status": "failed", "failure": failure, "error": message}
        )
        fields["scores"] = {}
    return fields | {"checks": attempt.checks, "sessions": past.sessions | attempt.sessions}


async def _work_and_store(attempt: Attempt) -> dict[str, Any]:
    """Do the work, and store its files. A stop that comes after its checks have passed does not lose it."""
    try:
        await _work(attempt)
        return await asyncio.to_thread(store_files, attempt)
    except asyncio.CancelledError:
        if not attempt.has_passed:
            raise
    return await asyncio.to_thread(store_files, attempt)


async def _work(attempt: Attempt) -> None:
    """Execute the task, and have the answer revised until its checks pass."""
    unit, timeout = attempt.unit, attempt.unit.task.time_limit(attempt.unit)
    try:
        await restore_checkpoint(attempt)
        async with attempt.resources, attempt.timeouts.after(timeout - attempt.earlier_seconds):
            attempt.outputs = [await workspace_path(output, unit.variables) for output in unit.task.outputs]
            answer: Answer = await unit.task.execute(attempt)
            check_depth(answer.data)
            attempt.answer, revisions = answer, answer.revisions
            while found := await checks.failed_checks(attempt):
                if not revisions or not answer.revise:
                    raise TaskError("; ".join(found))
                revisions -= 1
                listed = "\n".join(f"- {problem}" for problem in found)
                attempt.answer = await answer.revise(REVISION_PROMPT.format(listed))
            attempt.has_passed = True
    except TimeoutError:
        if attempt.timeouts.is_outage(timeout):
            lost = f"{attempt.timeouts.lost:.0f} s went to the provider's errors and rate limits"
            raise Outage(f"timed out after {timeout:g} s, of which {lost}. Resume later.") from None
        if attempt.own_check:
            raise CheckError(f"timed out after {timeout:g} s, in the check '{attempt.own_check}'.") from None
        raise TaskError(f"timed out after {timeout:g} s. Raise the task's timeout if it needs longer.") from None


async def export_outputs(unit: Unit, *, is_kept: bool) -> None:
    """Copy the result's outputs into the run's folder. Those of its parts are among them."""
    if unit.result.is_part:
        return
    result, target, blobs = unit.result, unit.run.folder.artifacts / unit.id, unit.run.services.blobs
    # The user may have edited what is kept, and an interrupted attempt has nothing to put in its place.
    if not is_kept and result.status != "interrupted" and target.exists():
        shutil.rmtree(target)
    if missing := {name: entry for name, entry in result.outputs.items() if not os.path.lexists(target / name)}:
        await withhold_secrets(unit.run.folder, {f"outputs/{unit.id}/{n}": [blobs.path(e)] for n, e in missing.items()})
        await asyncio.to_thread(blobs.materialize, missing, target)
