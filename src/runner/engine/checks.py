"""Evaluates `checks`, which gate a task, and `scores`, which only measure it."""

import asyncio
import re
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.engine.activity import activity
from runner.engine.own_files import in_fresh_folder, kept_patterns, named_by
from runner.engine.unit import Attempt, workspace_path
from runner.errors import AccountRefused, CheckError, Outage, TaskError, classify_error
from runner.graph.references import ACTIVITY, check_templates
from runner.graph.templates import Variables, is_template, references, render
from runner.limits import DATA_BYTES
from runner.spec.task import Check
from runner.store.records import Verdict, is_judge, judge_role, owner_of, pending_verdict
from runner.text import read_text
from runner.workspaces.folder import NO_FOLDER

# Squares and sums of larger scores would overflow in a comparison.
MAX_SCORE = 1e100
_TAG = re.compile(r"\{\{.*?\}\}", re.DOTALL)


@dataclass(frozen=True)
class Work:
    """What one check looks at: the attempt's answer, or the file that the check names."""

    attempt: Attempt
    variables: Variables
    # For messages: the file's name, or "the reply".
    name: str
    path: Path | None
    # The role of the session, if the check opens one.
    judge_role: str
    # Whether it only measures. The reason of a check that gates may go back to the agent.
    is_score: bool

    def text(self, limit: int = DATA_BYTES) -> str:
        if self.path is None:
            return self.attempt.answer.text
        if self.attempt.workspace is NO_FOLDER:
            return read_text(self.path, limit, self.name)
        with self.attempt.workspace.opened(self.path) as fixed:
            return read_text(fixed, limit, self.name)

    async def render(self, template: str) -> str:
        return await render(template, self.variables)

    async def render_wanted(self, template: str) -> str:
        """Render what a check looks for. Raises CannotFail if that is nothing, as with an empty cell of the item."""
        wanted = await self.render(template)
        reads_item = any(reference[0] == "item" for reference in references(template))
        fixed = [_TAG.sub(blank, template).strip() for blank in ("", "null") if reads_item and "{%" not in template]
        if not wanted or (is_template(template) and not wanted.strip()) or wanted.strip() in fixed:
            raise CannotFail(f"{template!r} gives nothing to look for, so the check could not fail")
        return wanted


class CannotFail(CheckError):
    """The check would pass any work. It holds no task up, and gives no score."""


def as_verdict(value: Any, otherwise: str) -> Verdict:
    """Read true or false, a number, or {score, passed, reason}. A number passes when it is above 0."""
    fields = value if isinstance(value, dict) else {"score": value}
    score = fields.get("score", fields.get("passed"))
    if not isinstance(score, int | float) or not -MAX_SCORE <= score <= MAX_SCORE:
        raise TaskError(f"it gave {str(value)[:80]!r}, not true, false, a number or {{score, passed, reason}}")
    passed = bool(fields.get("passed", score > 0))
    return Verdict(score=float(score), passed=passed, reason=str(fields.get("reason", "" if passed else otherwise)))


async def _evaluate(attempt: Attempt, key: str, role: str, *, is_score: bool) -> Verdict:
    """Return the check's verdict, which has no score if the check could not be carried out."""
    check = (attempt.unit.task.scores if is_score else attempt.unit.task.checks)[key]
    prefix = f"{'scores' if is_score else 'checks'}.{key}."
    variables = {**attempt.unit.variables, "text": attempt.answer.text, "data": attempt.answer.data}
    try:
        if (place := (attempt.unit.name, prefix)) not in (known := attempt.run.activity_read):
            read = (reference[0] for _, template in check_templates(check) for reference in references(template))
            known[place] = {*read}.intersection(ACTIVITY)
        if names := known[place]:
            variables |= await activity(attempt, names, is_score=is_score)
        name = await workspace_path(check.file, variables) if check.file else "the reply"
        if attempt.missing_files:
            await _check_stored(attempt, check, name, variables)
        folder = in_fresh_folder(attempt, prefix, check, variables) if check.has_own_folder else nullcontext(attempt)
        async with folder as there:
            path = _find_file(there, check, name)
            if check.file and not path and not check.is_pairwise:
                return Verdict.of(False, f"{name} does not exist")
            verdict: Verdict = await check.evaluate(Work(there, variables, name, path, role, is_score))
    except Exception as error:
        failure, reason = classify_error(error)
        cause = failure if isinstance(error, Outage) else "stopped" if attempt.unit.stopped else "check"
        return Verdict(score=None, passed=isinstance(error, CannotFail), reason=reason, failure=cause)
    # The reason may go back to the agent, to which the folder's real name means nothing.
    if there.workspace.path.is_relative_to(attempt.run.services.scratch.root):
        return verdict.model_copy(update={"reason": verdict.reason.replace(str(there.workspace.path), ".")})
    return verdict


async def _check_stored(attempt: Attempt, check: Check, name: str, variables: Variables) -> None:
    """Raise CheckError if a score of stored work may read a file that is not stored."""
    patterns = (
        await kept_patterns(attempt, check, variables) if check.has_own_folder else [name] if check.file else None
    )
    if check.needs_workspace and (
        missing := attempt.missing_files if patterns is None else named_by(patterns, attempt.missing_files)
    ):
        raise CheckError(
            f"it may read {min(missing)}, which was too large to store or has been pruned. Name what it needs under "
            "`keep`, or list that file under `outputs` and run the task again."
        )


def _find_file(attempt: Attempt, check: Check, name: str) -> Path | None:
    """Find the file that a check names, if any. Without the workspace, only the task's outputs are at hand."""
    if not check.needs_workspace:
        return None
    if attempt.workspace is not NO_FOLDER:
        return attempt.workspace.file(name) if check.file else None
    if check.file and not check.uses.judge and (entry := attempt.unit.result.outputs.get(name)):
        return attempt.run.services.blobs.path(entry)
    raise CheckError("it needs the workspace.path as the task left it, and other work may have changed that since")


async def failed_checks(attempt: Attempt) -> list[str]:
    """List why the work is not done yet. No judge is paid while a free check fails."""
    found = [f"the output {name} was not written" for name in attempt.outputs if not attempt.workspace.matching(name)]
    attempt.checks = {}
    for name, check in sorted(attempt.unit.task.checks.items(), key=lambda pair: bool(pair[1].uses.judge)):
        if check.uses.judge and found:
            break
        role = judge_role(name, 1 + sum(is_judge(each) and owner_of(each) == each for each in attempt.sessions))
        # A command or a function may run the agent's code, so its time counts as the agent's.
        attempt.own_check = None if check.uses.commands or check.uses.function else name
        verdict = attempt.checks[name] = await _evaluate(attempt, name, role, is_score=False)
        attempt.own_check = None
        if verdict.score is None and not verdict.passed:
            kind = {"outage": Outage, "account": AccountRefused}.get(verdict.failure or "", CheckError)
            raise kind(f"the check '{name}' could not be carried out: {verdict.reason}")
        if not verdict.passed:
            found.append(f"the check '{name}' failed: {verdict.reason}")
    return found


async def score(attempt: Attempt) -> None:
    """Evaluate and journal the scores that the unit's result lacks. A stop leaves the rest pending."""
    unit = attempt.unit
    for name in unit.unscored:
        is_cancelled = False
        # The cache may point at an earlier judge's log, so another scorer's gets another name.
        scoring = replace(attempt, sessions={}, log_suffix=unit.scorers[name][:8])
        try:
            async with attempt.timeouts.after(unit.task.timeout):
                verdict = await _evaluate(scoring, name, judge_role(name), is_score=True)
        except TimeoutError:
            verdict = Verdict(score=None, passed=False, reason="it timed out", failure="check")
        except asyncio.CancelledError:
            verdict, is_cancelled = pending_verdict(unit.scorers[name]), True
        unit.record_score(name, verdict.model_copy(update={"sessions": scoring.sessions}))
        if is_cancelled:
            return
