"""One attempt: do the work, revise it until its checks pass, keep its files, score it."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from runner.engine import checks
from runner.engine.fingerprint import agents_of
from runner.engine.kinds import KINDS
from runner.engine.unit import Attempt, Unit
from runner.errors import TaskError, UserError
from runner.harness.runtime import RuntimeDied
from runner.store.files import is_disk_full
from runner.store.records import Result


async def attempt_unit(unit: Unit, fingerprint: str, is_retry: bool = False) -> tuple[Result, bool]:
    """The journalled result, and whether it failed only because the runtime died."""
    run = unit.run
    async with run.batch.slots, run.workspaces.lease(unit.name, writes=may_write(unit)) as workspace:
        if run.stopped:
            raise asyncio.CancelledError
        run.folder.append("attempt", task=unit.name, key=unit.key)
        attempt = Attempt(unit, run.folder.state.attempts[unit.label], workspace, asyncio.current_task(), is_retry)
        started, died = time.time(), False
        ending: dict[str, Any] = {"status": "succeeded"}
        try:
            await _work(attempt)
            ending |= await asyncio.to_thread(_files, attempt)
            seconds = time.time() - started
            await checks.score(attempt)
        except (TaskError, UserError, OSError, asyncio.CancelledError) as error:
            if is_disk_full(error):
                raise
            seconds, died = time.time() - started, isinstance(error, RuntimeDied)
            if run.stopped or isinstance(error, asyncio.CancelledError):
                ending = {"status": "interrupted"}
            else:
                ending = {"status": "failed", "error": str(error)}
                with suppress(TaskError, OSError):  # what it did write helps to see why it failed
                    ending["outputs"] = workspace.outputs(unit.outputs)
        known = {
            name: getattr(attempt, name)
            for name in ("prompt", "usage", "sessions", "skills_loaded", "sources", "checks", "scores")
        }
        known |= {"text": attempt.answer.text, "data": attempt.answer.data, "fingerprint": fingerprint}
        result = unit.record(
            unit.result(attempt=attempt.number, started=started, seconds=round(seconds, 3), **known, **ending)
        )
        if result.status == "succeeded":
            run.workspaces.accept(result)
        return result, died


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
        async with attempt.resources, asyncio.timeout(timeout):
            attempt.answer = await KINDS[task.kind](attempt)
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
        raise TaskError(f"timed out after {timeout:g} s. Raise the task's timeout if it needs longer.") from None


def _files(attempt: Attempt) -> dict[str, Any]:
    return {"files": attempt.workspace.changes(), "outputs": attempt.workspace.outputs(attempt.unit.outputs)}
