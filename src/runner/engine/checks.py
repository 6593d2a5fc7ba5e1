"""`checks`, which gate a task, and `scores`, which only measure it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import workers
from runner.engine.commands import call_function, run_command
from runner.engine.judge import judge
from runner.engine.unit import Attempt
from runner.errors import AccountRefused, CheckError, Outage, TaskError, explained
from runner.graph.patterns import is_found
from runner.graph.templates import Variables, evaluate, render, render_data
from runner.limits import CONTEXT_BYTES, DATA_BYTES
from runner.spec.agent import harness_name
from runner.spec.pipeline import Check
from runner.store.files import is_disk_full
from runner.store.records import Verdict, is_judge, owner_of
from runner.text import read_text

# Squares and sums of larger scores would overflow in a comparison.
MAX_SCORE = 1e100
STOPPED = Verdict(score=None, passed=False, reason="it was stopped", failure="stopped")


@dataclass(frozen=True)
class _Subject:
    """What one check looks at: the answer, or the file that it names."""

    attempt: Attempt
    check: Check
    variables: Variables
    name: str
    path: Path | None

    @classmethod
    async def of(cls, attempt: Attempt, check: Check) -> "_Subject":
        variables = {**attempt.unit.variables, "text": attempt.answer.text, "data": attempt.answer.data}
        name = await attempt.unit.path(check.file, variables) if check.file else "the reply"
        return cls(attempt, check, variables, name, attempt.workspace.file(name) if check.file else None)

    def text(self, limit: int = DATA_BYTES) -> str:
        if self.path is None:
            return self.attempt.answer.text
        with self.attempt.workspace.opened(self.path) as fixed:
            return read_text(fixed, limit, self.name)

    async def rendered(self, template: str | None) -> str:
        return await render(template or "", self.variables)


def _verdict(passed: bool, otherwise: str) -> Verdict:
    return Verdict(score=float(passed), passed=passed, reason="" if passed else otherwise)


def _from_value(value: Any, otherwise: str) -> Verdict:
    """True or false, a number, or {score, passed, reason}. A number passes when it is above 0."""
    fields = value if isinstance(value, dict) else {"score": value}
    score = fields.get("score", fields.get("passed"))
    if not isinstance(score, int | float) or not -MAX_SCORE <= score <= MAX_SCORE:
        raise TaskError(f"it gave {str(value)[:80]!r}, not true, false, a number or {{score, passed, reason}}")
    passed = bool(fields.get("passed", score > 0))
    return Verdict(score=float(score), passed=passed, reason=str(fields.get("reason", "" if passed else otherwise)))


async def _file(subject: _Subject) -> Verdict:
    return _verdict(bool(subject.path and subject.path.stat().st_size), f"{subject.name} is empty")


async def _contains(subject: _Subject) -> Verdict:
    wanted = await subject.rendered(subject.check.contains)
    return _verdict(wanted in subject.text(), f"{subject.name} must contain '{wanted}'")


async def _regex(subject: _Subject) -> Verdict:
    pattern = await subject.rendered(subject.check.regex)
    return _verdict(await workers.call(is_found, pattern, subject.text()), f"{subject.name} must match /{pattern}/")


async def _expr(subject: _Subject) -> Verdict:
    value = await evaluate(subject.check.expr or "", {**subject.variables, "text": subject.text()})
    is_verdict = isinstance(value, int | float) or (isinstance(value, dict) and value.keys() & {"score", "passed"})
    return _from_value(value if is_verdict else bool(value), f"this must hold: {subject.check.expr}")


async def _run(subject: _Subject) -> Verdict:
    argv = [await subject.rendered(part) for part in subject.check.run or ()]
    done = await run_command(subject.attempt, argv)
    if not done.code and isinstance(done.data, dict) and "score" in done.data:
        return _from_value({"passed": True, **done.data}, "")
    if not done.code and isinstance(done.data, int | float) and not isinstance(done.data, bool):
        return _from_value({"passed": True, "score": done.data}, "")
    return _verdict(not done.code, f"`{' '.join(argv)}` failed with {done.complaint}")


async def _call(subject: _Subject) -> Verdict:
    target = subject.check.call or ""
    await asyncio.to_thread(subject.attempt.workspace.changes)  # removes links that lead out
    offered = {name: subject.variables.get(name) for name in ("text", "data", "item")}
    value = await call_function(
        subject.attempt, target, await render_data(subject.check.with_, subject.variables), offered
    )
    return _from_value(value, f"{target} rejected it")


async def _skill_loaded(subject: _Subject) -> Verdict:
    name = harness_name(await subject.rendered(subject.check.skill_loaded))
    return _verdict(name in map(harness_name, subject.attempt.skills_loaded), f"load the skill '{name}' and follow it")


async def _judge(subject: _Subject) -> Verdict:
    work, data = subject.text(CONTEXT_BYTES), subject.attempt.answer.data
    if data is not None and not subject.path and work != (handed_in := await subject.rendered("{{ data }}")):
        work += f"\n\n{handed_in}"
    return await judge(
        subject.attempt, subject.check.agent, await subject.rendered(subject.check.judge), subject.name, work
    )


FORMS: dict[str, Callable[[_Subject], Awaitable[Verdict]]] = {
    "file": _file,
    "contains": _contains,
    "regex": _regex,
    "expr": _expr,
    "run": _run,
    "call": _call,
    "skill_loaded": _skill_loaded,
    "judge": _judge,
}


async def _assess(attempt: Attempt, check: Check) -> Verdict:
    attempt.checking = check.form
    try:
        subject = await _Subject.of(attempt, check)
        if check.file and not subject.path:
            verdict = _verdict(False, f"{subject.name} does not exist")
        else:
            verdict = await FORMS[check.form](subject)
    except Exception as error:
        if is_disk_full(error):
            raise
        failure, reason = explained(error)
        cause = failure if isinstance(error, Outage) else "stopped" if attempt.unit.stopped else "check"
        verdict = Verdict(score=None, passed=False, reason=reason, failure=cause)
    attempt.checking = None
    return verdict


async def problems(attempt: Attempt) -> list[str]:
    """Why the work is not done yet. No judge is paid while a free check fails."""
    found = [f"the output {name} was not written" for name in attempt.outputs if not attempt.workspace.matching(name)]
    attempt.checks = {}
    for name, check in sorted(attempt.unit.task.checks.items(), key=lambda pair: pair[1].form == "judge"):
        if check.judge and found:
            break
        verdict = attempt.checks[name] = await _assess(attempt, check)
        if verdict.score is None:
            kind = {"outage": Outage, "account": AccountRefused}.get(verdict.failure or "", CheckError)
            raise kind(f"the check '{name}' could not be carried out: {verdict.reason}")
        if not verdict.passed:
            found.append(f"the check '{name}' failed: {verdict.reason}")
    return found


async def score(attempt: Attempt) -> None:
    """Work out the scores that the attempt lacks. A stop leaves them unscored, and keeps the work."""
    is_cancelled, task = False, attempt.unit.task
    for name in [name for name in task.scores if name not in attempt.scores]:
        verdict, roles = STOPPED, {*attempt.sessions}
        try:
            if not is_cancelled:
                async with attempt.timeouts.after(task.timeout):
                    verdict = await _assess(attempt, task.scores[name])
        except TimeoutError:
            verdict = Verdict(score=None, passed=False, reason="it timed out", failure="check")
        except asyncio.CancelledError:
            is_cancelled = True
        judges = [owner_of(role) for role in attempt.sessions if role not in roles and is_judge(role)]
        attempt.scores[name] = verdict.model_copy(update={"judge": next(iter(judges), None)})
