"""`approve`: a question for a person. It needs no workspace, and waiting for it holds up nothing else."""

from functools import partial
from typing import Any

from runner.engine.unit import Unit
from runner.errors import UserError, unknown
from runner.graph.templates import render
from runner.spec.task import Task
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import Result


class ApprovalTask(Task):
    template_keys = ("approve",)
    unsupported_keys = ("for_each", "files", "outputs", "checks", "scores", "cache", "retries")
    needs_workspace = False

    approve: str

    async def fingerprint(self, unit: Unit) -> list[Any]:
        """Make an answer lapse when work before it in a shared workspace is done again."""
        return [unit.run.lineage[need] for need in unit.run.graph.needs[unit.name] if unit.run.spec.workspace]

    async def execute(self, unit: Unit) -> Result:
        question = await render(self.approve, unit.variables)
        decision = await unit.run.external.decision(unit.id, partial(_ask, unit, question))
        if decision is None:
            return unit.new_result(status="waiting", prompt=question)
        data = {key: decision[key] for key in ("approved", "comment")}
        answer = {"prompt": question, "text": data["comment"], "data": data}
        if data["approved"]:
            return unit.new_result(status="succeeded", **answer)
        error = f"rejected: {data['comment']}".rstrip(": ")
        return unit.new_result(status="failed", failure="agent", error=error, **answer)


async def _ask(unit: Unit, question: str) -> Event | None:
    """Return the journalled answer to this very question, or else ask whoever is at the terminal."""
    folder, approver = unit.run.folder, unit.run.services.approver
    if (decision := folder.state.decisions.get(unit.id)) and decision["fingerprint"] == unit.fingerprint:
        return decision
    if approver and (said := await approver(folder.id, unit.id, folder.project.redact(question))):
        folder.append("decided", unit=unit.id, fingerprint=unit.fingerprint, approved=said[0], comment=said[1])
        return folder.state.decisions[unit.id]
    return None


def record_decision(folder: RunFolder, task: str, *, approved: bool, comment: str) -> None:
    """Journal a person's answer to the question that a task has asked. The caller has locked the run."""
    if folder.state.record.runs is not None:
        raise UserError(f"{folder.id} is a sweep. Answer for one of its runs, such as {folder.id}.0.")
    results = folder.state.results
    approvals = {name for name, each in folder.spec().pipeline.all_tasks().items() if isinstance(each, ApprovalTask)}
    asked = [
        u for u, each in results.items() if each.task in approvals and each.status != "succeeded" and not each.parts
    ]
    # A loop asks one round at a time.
    task = next((unit for unit in reversed(asked) if unit.startswith(f"{task}/round-") and results[unit].round), task)
    if task not in asked:
        raise UserError(f"run {folder.id}: {unknown('waiting task', task, asked)}")
    folder.append("decided", unit=task, fingerprint=results[task].fingerprint, approved=approved, comment=comment)
