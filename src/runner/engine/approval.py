"""`approve`: a question for a person. It needs no workspace, and waiting for it holds up nothing else."""

from runner.engine.unit import Unit
from runner.graph.templates import render
from runner.store.records import Result


async def approval(unit: Unit, fingerprint: str) -> Result:
    run, question = unit.run, await render(unit.task.approve or "", unit.variables)
    decision = (run.recording or run.folder.state).decisions.get(unit.name)
    if decision and not run.recording and decision["fingerprint"] != fingerprint:
        decision = None  # the answer was to another question, or about other files
    ask = None if decision or run.recording else run.services.approver
    if ask and (said := await ask(run.folder.id, unit.name, run.services.project.redact(question))):
        run.folder.append("decided", task=unit.name, fingerprint=fingerprint, approved=said[0], comment=said[1])
        decision = run.folder.state.decisions[unit.name]
    known = {"fingerprint": fingerprint, "prompt": question}
    if decision is None:
        return unit.result(status="waiting", **known)
    answer = {"text": decision["comment"], "data": {key: decision[key] for key in ("approved", "comment")}, **known}
    if decision["approved"]:
        return unit.result(status="succeeded", **answer)
    return unit.result(
        status="failed", failure="agent", error=f"rejected: {decision['comment']}".rstrip(": "), **answer
    )
