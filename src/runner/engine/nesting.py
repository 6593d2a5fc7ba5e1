"""Sets up one unit's copy of the pipeline inside a task, and sums up how it went."""

from typing import Any

from runner.engine.context import RunContext
from runner.engine.own_files import starting_files
from runner.engine.stored_files import is_read_later
from runner.engine.unit import Unit
from runner.graph.templates import check_depth, render_data, trimmed
from runner.store.journal import ending
from runner.store.measures import longest_chain, run_scores, worst_score
from runner.store.records import Result, RunRecord, Verdict
from runner.workspaces.folder import overlay


async def enter(unit: Unit) -> RunContext:
    run, task = unit.run, unit.task
    inner = run.inside(unit.name, unit.id, await task.inputs(unit))
    inner.workspaces = run.workspaces.inside(unit.name, await starting_files(unit), inner.graph)
    # In a shared workspace, the work that went before stands for the files.
    before = [unit.previous_hash, *(run.lineage[need] for need in run.graph.needs[unit.name])]
    inner.place = [*run.place, unit.id, *(before if run.spec.workspace else ())]
    checks = (*task.checks.values(), *task.scores.values())
    inner.is_read_outside = is_read_later(unit) or bool(task.outputs) or any(each.needs_workspace for each in checks)
    inner.is_in_item = run.is_in_item or unit.key is not None
    inner.baseline = run.baseline and run.baseline.inside(unit)
    return inner


async def outcome(inner: RunContext) -> tuple[list[Result], float, dict[str, Any]]:
    """Return the results of its tasks, the time of their longest chain, and the fields of the calling unit's result."""
    record, redact = inner.record, inner.folder.project.redact
    fields: dict[str, Any] = {"inner": ending(record)["tasks"], **_status(record), "outputs": {}}
    for name, task in record.tasks.items():
        for result in task.results:
            folder = f"{name}/{result.key}/" if result.key else ""
            fields["outputs"] = overlay(fields["outputs"], {folder + path: e for path, e in result.outputs.items()})
    if fields["status"] == "succeeded":
        texts = (inner.finished[name]["text"] for name in inner.graph.last_tasks)
        returns = trimmed(inner.spec.pipeline.returns)
        data = await render_data(returns, {"inputs": inner.spec.inputs, "tasks": inner.finished})
        fields |= {"text": "\n\n".join(filter(None, texts)), "data": check_depth(data), "scores": scores(record)}
        fields["files"], disputed = inner.workspaces.left(is_needed=inner.is_read_outside)
        fields["left_out"] = [*disputed, *(name for result in record.results for name in result.left_out)]
        fields["is_scratch"] = not inner.is_read_outside and bool(fields["files"] or fields["left_out"])
    parts = [result.unmasked(redact) for result in record.results]
    fields["prompt"] = next((part.prompt for part in parts if part.sessions), "")
    return parts, longest_chain(record), fields


def _status(record: RunRecord) -> dict[str, Any]:
    tasks = record.tasks
    if all(task.is_done for task in tasks.values()):
        return {"status": "succeeded"}
    failed = [name for name, task in tasks.items() if task.status == "failed"]
    for name in sorted(failed, key=lambda name: not tasks[name].is_agents_failure):
        return {"status": "failed", "failure": tasks[name].failure, "error": f"{name}: {tasks[name].error}"}
    statuses = {task.status for task in tasks.values()}
    return {"status": "waiting" if "waiting" in statuses and "interrupted" not in statuses else "interrupted"}


def scores(record: RunRecord) -> dict[str, Verdict]:
    """Give each score of a called pipeline the value that it would have in a run of its own."""
    found = {}
    for name in dict.fromkeys(name for task in record.tasks.values() for name in task.score_names):
        if not (own := run_scores(record, name)).values:
            continue
        results = [result for task in record.tasks.values() if name in task.score_names for result in task.results]
        verdicts = [
            result.scores.get(name)
            or Verdict(score=0 if result.is_agents_failure else None, passed=False, reason=result.error or "")
            for result in results
            if result.has_score(name)
        ]
        # The one that says most about it: one that is missing, or else one that fell short.
        shown = min(
            verdicts, key=lambda each: (each.score is not None, each.passed), default=Verdict(score=None, passed=False)
        )
        score = None if "unscored" in own.values else own.mean(worst_score(record, name, own))
        found[name] = Verdict(score=score, passed=shown.passed, reason=shown.reason, failure=shown.failure)
    return found
