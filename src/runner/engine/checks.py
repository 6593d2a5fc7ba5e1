"""`checks`, which gate a task, and `scores`, which only measure it."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

from runner.engine.commands import call_function, run_command
from runner.engine.judge import judge
from runner.engine.unit import Attempt
from runner.errors import TaskError, UserError
from runner.graph.templates import Variables, evaluate, render, render_data
from runner.limits import CONTEXT_BYTES, DATA_BYTES
from runner.spec.agent import harness_name
from runner.spec.pipeline import Check
from runner.store.records import Verdict
from runner.text import read_text


class _Subject:
    """What one check looks at: the answer, or the file that it names."""

    def __init__(self, attempt: Attempt, check: Check) -> None:
        self.attempt = attempt
        self.check = check
        self.variables: Variables = {**attempt.unit.variables, "text": attempt.answer.text, "data": attempt.answer.data}
        self.name = attempt.unit.path(check.file, self.variables) if check.file else "the reply"
        self.path = attempt.workspace.file(self.name) if check.file else None

    def text(self, limit: int = DATA_BYTES) -> str:
        return read_text(self.path, limit, self.name) if self.path else self.attempt.answer.text

    def rendered(self, template: str | None) -> str:
        return render(template or "", self.variables)


def _verdict(passed: bool, otherwise: str) -> Verdict:
    return Verdict(score=float(passed), passed=passed, reason="" if passed else otherwise)


def _from_value(value: Any, otherwise: str) -> Verdict:
    """True or false, a number, or {score, passed, reason}. A number passes when it is above 0."""
    fields = value if isinstance(value, dict) else {"score": value}
    score = fields.get("score", fields.get("passed"))
    if not isinstance(score, int | float) or not math.isfinite(score):
        raise TaskError(f"it gave {str(value)[:80]!r}, not true, false, a number or {{score, passed, reason}}")
    passed = bool(fields.get("passed", score > 0))
    return Verdict(score=float(score), passed=passed, reason=str(fields.get("reason", "" if passed else otherwise)))


async def _file(subject: _Subject) -> Verdict:
    return _verdict(bool(subject.path and subject.path.stat().st_size), f"{subject.name} is empty")


async def _contains(subject: _Subject) -> Verdict:
    wanted = subject.rendered(subject.check.contains)
    return _verdict(wanted in subject.text(), f"{subject.name} must contain '{wanted}'")


async def _regex(subject: _Subject) -> Verdict:
    pattern = subject.rendered(subject.check.regex)
    try:
        return _verdict(
            bool(re.search(pattern, subject.text(), re.MULTILINE)), f"{subject.name} must match /{pattern}/"
        )
    except re.error as error:
        raise TaskError(f"the regex is not valid: {error}") from error


async def _expr(subject: _Subject) -> Verdict:
    value = evaluate(subject.check.expr or "", {**subject.variables, "text": subject.text()})
    is_verdict = isinstance(value, int | float) or (isinstance(value, dict) and value.keys() & {"score", "passed"})
    return _from_value(value if is_verdict else bool(value), f"this must hold: {subject.check.expr}")


async def _run(subject: _Subject) -> Verdict:
    argv = [subject.rendered(part) for part in subject.check.run or ()]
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
    value = await call_function(subject.attempt, target, render_data(subject.check.with_, subject.variables), offered)
    return _from_value(value, f"{target} rejected it")


async def _skill_loaded(subject: _Subject) -> Verdict:
    name = harness_name(subject.rendered(subject.check.skill_loaded))
    return _verdict(name in map(harness_name, subject.attempt.skills_loaded), f"load the skill '{name}' and follow it")


async def _judge(subject: _Subject) -> Verdict:
    work, data = subject.text(CONTEXT_BYTES), subject.attempt.answer.data
    if data is not None and not subject.path and work != (handed_in := subject.rendered("{{ data }}")):
        work += f"\n\n{handed_in}"
    return await judge(subject.attempt, subject.check.agent, subject.rendered(subject.check.judge), subject.name, work)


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
    try:
        subject = _Subject(attempt, check)
        if check.file and not subject.path:
            return _verdict(False, f"{subject.name} does not exist")
        return await FORMS[check.form](subject)
    except (TaskError, UserError) as error:
        if attempt.run.stopped:
            raise
        return Verdict(score=None, passed=False, reason=str(error))


async def problems(attempt: Attempt) -> list[str]:
    """Why the work is not done yet. No judge is paid while a free check fails."""
    found = [
        f"the output {name} was not written" for name in attempt.unit.outputs if not attempt.workspace.matching(name)
    ]
    attempt.checks = {}
    for name, check in sorted(attempt.unit.task.checks.items(), key=lambda pair: pair[1].form == "judge"):
        if check.judge and found:
            break
        verdict = attempt.checks[name] = await _assess(attempt, check)
        if verdict.score is None:
            raise TaskError(f"the check '{name}' could not be carried out: {verdict.reason}")
        if not verdict.passed:
            found.append(f"the check '{name}' failed: {verdict.reason}")
    return found


async def score(attempt: Attempt) -> None:
    for name, check in attempt.unit.task.scores.items():
        try:
            attempt.scores[name] = await asyncio.wait_for(_assess(attempt, check), attempt.unit.task.timeout)
        except TimeoutError:
            attempt.scores[name] = Verdict(score=None, passed=False, reason="it timed out")
