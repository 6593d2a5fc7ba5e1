"""Journals an agent's work step by step, so that an attempt after a stop, a kill or an outage goes on from there."""

import asyncio
from typing import Any

from runner.engine.unit import Answer, Attempt, Unit
from runner.errors import TaskError, is_disk_full
from runner.spec.base import digest
from runner.store.records import Checkpoint, Usage, is_judge
from runner.workspaces.folder import Changes


def usable_checkpoint(unit: Unit) -> Checkpoint | None:
    found = unit.run.folder.state.checkpoints.get(unit.id)
    is_usable = found and found.work.fingerprint == unit.fingerprint and unit.run.services.cache.is_whole(found.work)
    return found if is_usable else None


def _basis(attempt: Attempt) -> str:
    """In a shared workspace, other tasks may change the files between two attempts."""
    return digest(attempt.workspace.manifest) if attempt.run.spec.workspace else ""


async def restore_checkpoint(attempt: Attempt) -> None:
    """Give the attempt the files and the spending of the unit's last finished step, if it can go on from that."""
    if not (checkpoint := usable_checkpoint(attempt.unit)) or checkpoint.basis != _basis(attempt):
        return
    work = checkpoint.work.unmasked(attempt.run.folder.project.redact)
    if work.files:
        await asyncio.to_thread(attempt.workspace.restore, work.files)
    attempt.checkpoint, attempt.answer = checkpoint, Answer(work.text, work.data)
    attempt.usage, attempt.earlier_seconds = Usage.sum([work.usage]), work.seconds
    attempt.skills_loaded, attempt.sources = list(work.skills_loaded), list(work.sources)


async def stored_changes(attempt: Attempt) -> Changes | None:
    """Store what the agent has changed so far. Returns None if some of it cannot be stored."""
    try:
        changes = await asyncio.to_thread(attempt.workspace.changes, remove_links=False)
    except (OSError, TaskError) as error:  # what is still wrong at the end fails the task then
        if is_disk_full(error):
            raise
        return None
    return None if attempt.workspace.left_out else changes


def save_checkpoint(attempt: Attempt, files: Changes, answer: Answer | None, **place: Any) -> None:
    """`place` has the other fields of the Checkpoint."""
    unit, folder = attempt.unit, attempt.run.folder
    known = before.work.files if (before := folder.state.checkpoints.get(unit.id)) else {}
    work = unit.new_result(
        status="interrupted",
        **({"text": answer.text, "data": answer.data} if answer else {}),
        **{name: getattr(attempt, name) for name in ("usage", "skills_loaded", "sources")},
        sessions={role: log for role, log in attempt.sessions.items() if not is_judge(role)},
        files=dict(files.items() - known.items()),
        seconds=round(max(0, attempt.seconds - attempt.timeouts.lost), 3),
    )
    work = work.model_copy(update={"item": None}).masked(folder.project.redact)
    checkpoint = Checkpoint(work=work, has_answered=answer is not None, basis=_basis(attempt), **place)
    restored = sorted(known.keys() - files.keys())
    folder.append("checkpoint", checkpoint=checkpoint.model_dump(mode="json", exclude_defaults=True), restored=restored)
