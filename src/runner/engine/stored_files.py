"""Which of a unit's files are stored: all that later work may read, and a limited amount for later scores."""

import asyncio
from typing import Any

from runner.engine.unit import Attempt, Unit
from runner.spec.run import RunSpec
from runner.store.blobs import hashes
from runner.store.records import Result


def _reads_files(spec: RunSpec, name: str) -> bool:
    def reads(own: RunSpec, inner: str) -> bool:
        task = own.pipeline.tasks[inner]
        checks = (*task.checks.values(), *task.scores.values())
        return bool(
            task.outputs
            or any(each.needs_workspace for each in checks)
            or task.uses.commands
            or task.uses.function
            or any(each.file for each in task.uses.attachments)
            or any(agent.has_tools for agent in own.agents_for(inner, [task.uses]).values())
        )

    return any(reads(own, inner) for _, own, inner in spec.walk([name]))


def is_read_later(unit: Unit) -> bool:
    """Whether any work may read the files that this unit leaves."""
    run = unit.run
    if run.is_read_outside or run.spec.workspace or unit.round is not None:
        return True
    if not run.files_read_later:
        run.files_read_later = dict.fromkeys(run.graph.needs, False)
        for name, needs in reversed(run.graph.needs.items()):
            if needs and (run.files_read_later[name] or _reads_files(run.spec, name)):
                run.files_read_later |= dict.fromkeys(needs, True)
    return run.files_read_later[unit.name]


def has_needed_files(unit: Unit, result: Result) -> bool:
    """Whether a stored result will do here. It may have been made for a pipeline in which nothing read its files."""
    if not result.is_scratch or not is_read_later(unit):
        return True
    return not result.left_out and unit.run.services.blobs.intact(hashes(result.contents))


def store_files(attempt: Attempt) -> dict[str, Any]:
    """Store what an attempt has left, and return the fields of its result that name it."""
    workspace = attempt.workspace
    files = workspace.changes() if attempt.final_changes is None else dict(attempt.final_changes)
    outputs = workspace.outputs(attempt.outputs)
    files |= {name: outputs[name] for name in workspace.left_out if name in outputs}
    left_out = [name for name in workspace.left_out if name not in outputs]
    is_scratch = workspace.limit is not None and bool(left_out or files.keys() - outputs.keys())
    return {"files": files, "outputs": outputs, "left_out": left_out, "is_scratch": is_scratch}


async def note_pruned_files(unit: Unit) -> None:
    """Journal which files of its result are gone, before it is scored."""
    if not (result := unit.result).is_scratch:
        return

    def find() -> set[str]:
        intact = unit.run.services.blobs.intact
        return {name for name, entry in result.files.items() if entry and not intact(hashes({name: entry}))}

    if gone := await asyncio.to_thread(find):
        files = {name: entry for name, entry in result.files.items() if name not in gone}
        unit.amend(unit.result.model_copy(update={"files": files, "left_out": sorted({*result.left_out, *gone})}))
