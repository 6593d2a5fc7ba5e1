"""`context`: what is put before a prompt."""

import asyncio
import os
from html import escape

from runner.engine.knowledge import recorded_conversation, retrieved
from runner.engine.unit import Attempt
from runner.errors import TaskError
from runner.graph.templates import render
from runner.knowledge.attachable import file_text
from runner.knowledge.quoting import defused, session_text
from runner.spec.attachment import Attachment
from runner.store.snapshots import ITSELF


async def attached(attempt: Attempt) -> list[str]:
    context = attempt.unit.task.context
    if attempt.run.recording and not all(each.file for each in context):
        return _as_recorded(attempt)
    return [await _shown(attempt, each) for each in context]


async def _shown(attempt: Attempt, attachment: Attachment) -> str:
    variables = attempt.unit.variables
    if attachment.knowledge:
        query = attempt.prompt if attachment.query is None else await render(attachment.query, variables)
        return await retrieved(attempt, attachment.knowledge, query, attachment.passages)
    if attachment.session:
        name = await render(attachment.session, variables)
        return enclosed("session", name, await asyncio.to_thread(session_text, attempt.run.services.project, name))
    return await asyncio.to_thread(_file, attempt, await render(attachment.file or "", variables))


def _file(attempt: Attempt, name: str) -> str:
    """From the workspace, or else as it was frozen from the project. A name that a model chose reaches no further."""
    frozen = attempt.run.spec.data.get(name) or attempt.run.spec.context_files.get(os.path.normpath(name))
    if path := attempt.workspace.file(name):
        with attempt.workspace.opened(path) as fixed:
            return enclosed("file", name, file_text(fixed, name))
    if frozen is None:
        raise TaskError(f"context: there is no file '{name}' in the workspace or the folder that it names.")
    return enclosed("file", name, file_text(attempt.run.services.blobs.path(frozen.files[ITSELF]), name))


def _as_recorded(attempt: Attempt) -> list[str]:
    heard = (text for call in recorded_conversation(attempt).calls for who, text in call.heard if who == "user")
    return [next(heard, "").rpartition(f"\n\n{attempt.prompt.rstrip()}")[0]]


def enclosed(tag: str, name: str, text: str) -> str:
    """Text between tags that it cannot close."""
    return f'<{tag} name="{escape(name)}">\n{defused(text.rstrip(), tag)}\n</{tag}>'
