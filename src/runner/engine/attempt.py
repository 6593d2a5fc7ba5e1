"""One attempt: do the work, revise it until its checks pass, keep its files, score it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from runner.engine import checks
from runner.engine.fingerprint import agents_of
from runner.engine.kinds import KINDS
from runner.engine.unit import Answer, Attempt, Unit
from runner.engine.workspaces.folder import Folder
from runner.errors import CheckError, Outage, TaskError, explained
from runner.graph.templates import check_depth
from runner.harness.runtime import RuntimeDied
from runner.store.files import is_disk_full
from runner.store.records import Result, Verdict

# These forms run nothing that the agent made, so the time that they take is not the agent's doing.
OWN_TIME = ("regex", "expr", "judge")
SLOW_FORMS = ("judge", "run", "call")


async def attempt_unit(unit: Unit, fingerprint: str, is_retry: bool = False) -> tuple[Result, bool]:
    """The journalled result, and whether it failed only because the runtime died."""
    run = unit.run
    async with _slot_and(unit, run.workspaces.lease(unit.name, writes=may_write(unit))) as workspace:
        attempt = Attempt(unit, unit.next_attempt, workspace, asyncio.current_task(), is_retry)
        run.folder.append("attempt", task=unit.name, key=unit.key, number=attempt.number)
        started, died = time.time(), False
        ending: dict[str, Any] = {"status": "succeeded"}
        try:
            await _work(attempt)
            ending |= await asyncio.to_thread(_files, attempt)
        except (Exception, asyncio.CancelledError) as error:
            if is_disk_full(error):
                raise
            (failure, message), died = explained(error), isinstance(error, RuntimeDied)
            if isinstance(error, asyncio.CancelledError) or (unit.stopped and failure != "account"):
                ending = {"status": "interrupted"}
            else:
                ending = {"status": "failed", "failure": failure, "error": message}
                with suppress(TaskError, OSError):  # what it did write helps to see why it failed
                    ending["outputs"] = workspace.outputs(attempt.outputs)
        seconds = round(time.time() - started - attempt.timeouts.waited, 3)
        ending |= {"attempt": attempt.number, "fingerprint": fingerprint, "started": started, "seconds": seconds}
        if ending["status"] == "succeeded":
            if any(check.form in SLOW_FORMS for check in unit.task.scores.values()):
                # A kill while it is being scored must not lose the work.
                unscored = dict.fromkeys(unit.task.scores, checks.STOPPED)
                unit.record(_result(attempt, ending | {"scores": unscored}), "worked")
            await checks.score(attempt)
        result = unit.record(_result(attempt, ending))
        if result.status == "succeeded":
            run.workspaces.accept(result)
        return result, died


def _result(attempt: Attempt, ending: dict[str, Any]) -> Result:
    names = ("prompt", "usage", "sessions", "skills_loaded", "sources", "checks", "scores")
    known = {name: getattr(attempt, name) for name in names} | {
        "text": attempt.answer.text,
        "data": attempt.answer.data,
    }
    return attempt.unit.result(**known | ending)


async def complete_scores(unit: Unit, result: Result) -> Result:
    """Work out the scores that an earlier sitting could not, from the work that it kept."""
    run = unit.run
    scores = {name: verdict for name, verdict in result.scores.items() if verdict.score is not None}
    failed_judges = {verdict.judge for verdict in result.scores.values() if verdict.score is None}
    sessions = {role: log for role, log in result.sessions.items() if role not in failed_judges}
    if lease := run.workspaces.revisit(result):
        async with _slot_and(unit, lease) as workspace:
            past = result.unmasked(run.services.project.redact)
            attempt = Attempt(unit, past.attempt, workspace, asyncio.current_task(), scores=scores, sessions=sessions)
            attempt.prompt, attempt.answer = past.prompt, Answer(past.text, past.data)
            attempt.skills_loaded = past.skills_loaded
            await checks.score(attempt)
    too_late = Verdict(score=None, passed=False, reason="later tasks have changed the workspace", failure="check")
    stored = {name: scores.get(name, too_late).model_dump(exclude_defaults=True) for name in unit.task.scores}
    run.folder.append("scored", unit=unit.label, scores=stored, sessions=sessions)
    return run.folder.state.results[unit.label]


@asynccontextmanager
async def _slot_and(unit: Unit, lease: AbstractAsyncContextManager[Folder]) -> AsyncIterator[Folder]:
    run = unit.run
    async with run.clock.slot(run.batch.slots), AsyncExitStack() as held:
        with run.clock.blocked(in_slot=True):
            workspace = await held.enter_async_context(lease)
        if unit.stopped:
            raise asyncio.CancelledError
        yield workspace


def may_write(unit: Unit) -> bool:
    spec = unit.run.spec
    sandboxes = [agent.sandbox for agent in agents_of(spec, unit.name)]
    sandboxes += [spec.sandboxes[unit.name]] if unit.name in spec.sandboxes else []
    return bool(unit.task.functions) or any(sandbox.mode != "read-only" for sandbox in sandboxes)


async def _work(attempt: Attempt) -> None:
    task = attempt.unit.task
    team = attempt.run.spec.teams.get(attempt.unit.name)
    # A team has a time limit of its own, and its checks come on top.
    timeout = task.timeout + (team.limits.time if team and "timeout" not in task.model_fields_set else 0)
    try:
        async with attempt.resources, attempt.timeouts.after(timeout):
            attempt.outputs = [await Unit.path(output, attempt.unit.variables) for output in task.outputs]
            answer = await KINDS[task.kind](attempt)
            check_depth(answer.data)
            attempt.answer = answer
            revisions = task.revisions
            while found := await checks.problems(attempt):
                if not revisions or not attempt.answer.revise:
                    raise TaskError("; ".join(found))
                revisions -= 1
                listed = "\n".join(f"- {problem}" for problem in found)
                attempt.answer = await attempt.answer.revise(
                    f"This is not done yet:\n{listed}\nFix it, then answer again in full."
                )
    except TimeoutError:
        if attempt.timeouts.is_outage(timeout):
            lost = f"{attempt.timeouts.lost:.0f} s went to the provider's errors and rate limits"
            raise Outage(f"timed out after {timeout:g} s, of which {lost}. Resume later.") from None
        if attempt.checking in OWN_TIME:
            raise CheckError(f"timed out after {timeout:g} s, in a `{attempt.checking}` check.") from None
        raise TaskError(f"timed out after {timeout:g} s. Raise the task's timeout if it needs longer.") from None


def _files(attempt: Attempt) -> dict[str, Any]:
    return {"files": attempt.workspace.changes(), "outputs": attempt.workspace.outputs(attempt.outputs)}
