"""Evaluates `checks`, which gate a task, and `scores`, which only measure it."""

import asyncio
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from runner.engine.unit import PENDING, Attempt, workspace_path
from runner.errors import AccountRefused, CheckError, Outage, TaskError, classify_error
from runner.graph.templates import Variables, render
from runner.limits import DATA_BYTES
from runner.spec.task import Check
from runner.store.records import Verdict, score_role
from runner.text import read_text
from runner.workspaces.folder import NO_FOLDER

# Squares and sums of larger scores would overflow in a comparison.
MAX_SCORE = 1e100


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

    def text(self, limit: int = DATA_BYTES) -> str:
        if self.path is None:
            return self.attempt.answer.text
        with self.attempt.workspace.opened(self.path) as fixed:
            return read_text(fixed, limit, self.name)

    async def render(self, template: str) -> str:
        return await render(template, self.variables)


def as_verdict(value: Any, otherwise: str) -> Verdict:
    """Read true or false, a number, or {score, passed, reason}. A number passes when it is above 0."""
    fields = value if isinstance(value, dict) else {"score": value}
    score = fields.get("score", fields.get("passed"))
    if not isinstance(score, int | float) or not -MAX_SCORE <= score <= MAX_SCORE:
        raise TaskError(f"it gave {str(value)[:80]!r}, not true, false, a number or {{score, passed, reason}}")
    passed = bool(fields.get("passed", score > 0))
    return Verdict(score=float(score), passed=passed, reason=str(fields.get("reason", "" if passed else otherwise)))


async def _evaluate(attempt: Attempt, check: Check, judge_role: str) -> Verdict:
    """Return the check's verdict, which has no score if the check could not be carried out."""
    variables = {**attempt.unit.variables, "text": attempt.answer.text, "data": attempt.answer.data}
    try:
        if check.needs_workspace and attempt.workspace is NO_FOLDER:
            raise CheckError("later tasks have changed the workspace")
        name = await workspace_path(check.file, variables) if check.file else "the reply"
        path = attempt.workspace.file(name) if check.file else None
        if check.file and not path:
            return Verdict.of(False, f"{name} does not exist")
        verdict: Verdict = await check.evaluate(Work(attempt, variables, name, path, judge_role))
    except Exception as error:
        failure, reason = classify_error(error)
        cause = failure if isinstance(error, Outage) else "stopped" if attempt.unit.stopped else "check"
        return Verdict(score=None, passed=False, reason=reason, failure=cause)
    return verdict


async def failed_checks(attempt: Attempt) -> list[str]:
    """List why the work is not done yet. No judge is paid while a free check fails."""
    found = [f"the output {name} was not written" for name in attempt.outputs if not attempt.workspace.matching(name)]
    attempt.checks = {}
    for name, check in sorted(attempt.unit.task.checks.items(), key=lambda pair: bool(pair[1].uses.judge)):
        if check.uses.judge and found:
            break
        role = next(role for number in count(1) if (role := f"judge{number}") not in attempt.sessions)
        # A command or a function may run the agent's code, so its time counts as the agent's.
        attempt.own_check = None if check.uses.commands or check.uses.function else name
        verdict = attempt.checks[name] = await _evaluate(attempt, check, role)
        attempt.own_check = None
        if verdict.score is None:
            kind = {"outage": Outage, "account": AccountRefused}.get(verdict.failure or "", CheckError)
            raise kind(f"the check '{name}' could not be carried out: {verdict.reason}")
        if not verdict.passed:
            found.append(f"the check '{name}' failed: {verdict.reason}")
    return found


async def score(attempt: Attempt) -> None:
    """Evaluate and journal the scores that the unit's result lacks. A stop leaves the rest pending."""
    unit = attempt.unit
    for name in unit.result.unscored:
        is_cancelled = False
        # The cache may point at an earlier judge's log, so another scorer's gets another name.
        scoring = replace(attempt, sessions={}, log_suffix=unit.scorers[name][:8])
        try:
            async with attempt.timeouts.after(unit.task.timeout):
                verdict = await _evaluate(scoring, unit.task.scores[name], score_role(name))
        except TimeoutError:
            verdict = Verdict(score=None, passed=False, reason="it timed out", failure="check")
        except asyncio.CancelledError:
            verdict, is_cancelled = PENDING, True
        unit.record_score(name, verdict.model_copy(update={"sessions": scoring.sessions}))
        if is_cancelled:
            return
