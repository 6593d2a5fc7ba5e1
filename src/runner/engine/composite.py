"""Units that are made of other units: the rounds of a loop, and the tasks of a called pipeline."""

import re
from dataclasses import replace
from typing import Any

from runner.engine import nesting
from runner.engine.fingerprint import with_fingerprints, with_scorers
from runner.engine.run_unit import (
    RunAttempt,
    can_keep,
    check_parts,
    export_outputs,
    get_or_run,
    reset_changed_scores,
    update_scores,
)
from runner.engine.unit import Unit
from runner.errors import classify_error
from runner.graph.templates import evaluate
from runner.spec.base import digest
from runner.store.records import Origin, Result, Spending, Usage, Verdict
from runner.workspaces.folder import overlay

# The parts, the time that they count as, and the other fields of the result.
Outcome = tuple[list[Result], float, dict[str, Any]]
# What a loop's result takes from its last round.
LAST_ROUND = ("status", "error", "failure", "text", "data", "prompt", "sessions", "checks", "scores")
_READS_NO_ROUND = re.compile(r"^cannot (render|evaluate) .*previous.*: 'None' has no attribute")


class NoRound(dict[str, Any]):
    """`previous` in the first round. It is false, and has an empty text."""

    def __bool__(self) -> bool:
        return False


async def run_unit(unit: Unit, run_attempt: RunAttempt) -> Result | None:
    """Return the result of a unit of any kind, or None if the run was stopped before it had one."""
    is_loop = unit.task.until is not None and unit.round is None
    if not is_loop and unit.task.inner is None:
        return await get_or_run(unit, run_attempt)
    parts: list[Result] = []
    try:
        if is_loop:
            unit, (parts, seconds, fields) = await _loop(unit, run_attempt, parts)
        else:
            await with_scorers(unit)  # works out the files that the task starts with
            inner = await unit.task.run_inner(unit, run_attempt, None)
            parts += inner.record.results
            parts, seconds, fields = await nesting.outcome(inner)
        if fields["status"] == "interrupted" and not parts:
            return None
        unit = await with_fingerprints(unit)
    except Exception as error:
        failure, message = classify_error(error)
        seconds, fields = (
            sum(part.spending.seconds for part in parts),
            {"status": "failed", "failure": failure, "error": message},
        )
    work = [[part.work_hash for part in parts], fields["status"], fields.get("data")]
    unit = replace(unit, fingerprint=digest([unit.fingerprint, work]))
    result = unit.new_result(**_totals(parts, seconds), **fields)
    if is_kept := result.status == "succeeded" and can_keep(unit) and unit.result.left_out == result.left_out:
        unit.record_item()
        _update_inner_scores(unit, result.scores)
        reset_changed_scores([unit])
    elif result.status == "succeeded" and not is_loop and (unit.task.checks or unit.task.outputs):
        unit.record(result.model_copy(update={"status": "interrupted"}))
        await check_parts(unit, run_attempt)
    else:
        unit.record(result)
    await update_scores(unit, run_attempt)
    await export_outputs(unit, is_kept=is_kept)
    return unit.result


def first_round(unit: Unit) -> Unit:
    return replace(unit, round=1, loop_variables={"round": 1, "previous": NoRound(text="", data=None)})


def _next_round(last: Unit, result: Result) -> Unit:
    number = (last.round or 0) + 1
    return replace(
        last,
        round=number,
        previous_hash=digest([result.work_hash, result.attempt if last.run.spec.workspace else 0]),
        earlier_rounds={} if last.run.spec.workspace else last.earlier_rounds | result.files,
        loop_variables={"round": number, "previous": {"text": result.text, "data": result.data}},
    )


async def _loop(unit: Unit, run_attempt: RunAttempt, rounds: list[Result]) -> tuple[Unit, Outcome]:
    task, each, ending = unit.task, first_round(unit), dict[str, Any](status="interrupted")
    while found := await run_unit(each, run_attempt):
        rounds.append(last := found.unmasked(unit.run.folder.project.redact))
        unit = replace(unit, loop_variables=each.loop_variables)
        if last.status != "succeeded":
            ending = {name: getattr(last, name) for name in LAST_ROUND} | {
                "error": last.error and f"round {each.round}: {last.error}"
            }
            if each.round == 1 and _READS_NO_ROUND.search(last.error or ""):  # no model has had a part in that
                hint = "The first round has no previous one: put this inside {% if previous %}...{% endif %}."
                ending |= {"failure": "check", "error": f"{ending['error']}. {hint}"}
            break
        is_done = await evaluate(task.until or "", {**each.variables, "text": last.text, "data": last.data})
        each = _next_round(each, last)
        if is_done or len(rounds) == task.max_rounds:
            ending = {name: getattr(last, name) for name in LAST_ROUND} | {"files": each.earlier_rounds}
            key = f"pipeline.tasks.{unit.name}.max_rounds={2 * len(rounds)}"
            fix = f"resume with a higher max_rounds{'' if unit.run.caller else f', as in {key}'}"
            error = f"`{task.until}` was still false after {len(rounds)} rounds. To go on, {fix}."
            ending |= {} if is_done else {"status": "failed", "failure": "agent", "error": error, "scores": {}}
            break
    ending["outputs"] = {}
    for result in rounds:
        ending["outputs"] = overlay(ending["outputs"], result.outputs)
    return unit, (rounds, sum(result.spending.seconds for result in rounds), ending)


def _totals(parts: list[Result], seconds: float) -> dict[str, Any]:
    """Add up what the parts have used."""
    spent, paid = (
        Usage.sum(part.spending for part in parts),
        [part for part in parts if part.started and not part.cached],
    )
    origins = [part.cached.run for part in parts if part.cached]
    started = min((part.started for part in paid or parts if part.started), default=0)
    return {
        "parts": [part.unit for part in parts],
        # It changes whenever one of them is done again.
        "attempt": sum(part.attempt for part in parts),
        "usage": Usage.sum(part.usage for part in parts),
        "with_earlier_tries": Spending.of(spent, seconds),
        "cached": Origin(run=origins[0], usage=spent, seconds=seconds) if origins and not paid else None,
        "started": started,
        "seconds": round(max((part.started + part.seconds - started for part in paid), default=0), 3),
        "skills_loaded": list(dict.fromkeys(name for part in parts for name in part.skills_loaded)),
        "sources": list(dict.fromkeys(name for part in parts for name in part.sources)),
    }


def _update_inner_scores(unit: Unit, scores: dict[str, Verdict]) -> None:
    """Bring the scores up to date that the unit has from the tasks inside it."""
    stored, pairwise = unit.result.scores, () if unit.run.baseline else unit.task.pairwise_scores
    for name in (name for name in {**stored, **scores} if name not in unit.task.scores and name not in pairwise):
        if unit.result.status == "succeeded" and stored.get(name) != scores.get(name):
            unit.record_score(name, scores.get(name))


async def rescore_parts(unit: Unit, run_attempt: RunAttempt) -> Unit:
    """Score the stored work inside a unit again. Returns the unit as its own scores see it."""
    results, redact, last = unit.run.folder.state.results, unit.run.folder.project.redact, unit
    if unit.result.status != "succeeded":
        return unit
    if unit.task.until is not None:
        last = first_round(unit)
        for part in unit.result.parts[:-1]:
            last = _next_round(last, results[part].unmasked(redact))
    if last.result.inner is not None:
        inner = await unit.task.run_inner(last, run_attempt, {"tasks": last.result.inner})
        for each in {each.id: each for each in (last, unit)}.values():
            _update_inner_scores(each, nesting.scores(inner.record))
    return replace(unit, loop_variables=last.loop_variables)
