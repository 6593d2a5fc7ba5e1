"""`context`: what is put before a prompt."""

import asyncio
import os
from collections.abc import Sequence
from html import escape
from typing import Any

from runner.engine.indexing import bases_of
from runner.engine.unit import Attempt, Unit
from runner.errors import TaskError
from runner.graph.templates import render
from runner.knowledge.file_text import file_text
from runner.knowledge.quoting import escape_tags, session_text
from runner.spec.attachment import Attachment
from runner.spec.base import digest
from runner.spec.run import RunSpec, Source
from runner.store.snapshots import SINGLE_FILE
from runner.tasks.knowledge import retrieve


async def load_attachments(attempt: Attempt, context: Sequence[Attachment]) -> list[str]:
    """Return the text of each attachment."""

    async def load() -> list[str]:
        return [await _attachment_text(attempt, each) for each in context]

    if all(each.file for each in context):
        return await load()
    return await attempt.run.external.context(attempt.unit.id, attempt.prompt, attempt.sources, load)


async def attached_versions(unit: Unit, context: Sequence[Attachment]) -> list[Any]:
    """Hash the files, sessions and knowledge bases that this one unit can read."""
    spec, project = unit.run.spec, unit.run.folder.project
    paths = [await render(each.file, unit.variables) for each in context if each.file]
    sessions = [await render(each.session, unit.variables) for each in context if each.session]

    def outside() -> list[str]:
        versions = [base.version() for base in bases_of(project, spec, unit.name).values()]
        return versions + [digest(session_text(project, name)) for name in sessions]

    if unit.name not in unit.run.outside_versions:
        unit.run.outside_versions[unit.name] = unit.run.external.versions(outside)
    return [*(source.files for path in paths if (source := _frozen(spec, path))), *unit.run.outside_versions[unit.name]]


def _frozen(spec: RunSpec, path: str) -> Source | None:
    return spec.data.get(path) or spec.context_files.get(os.path.normpath(path))


async def _attachment_text(attempt: Attempt, attachment: Attachment) -> str:
    variables = attempt.unit.variables
    if attachment.knowledge:
        query = attempt.prompt if attachment.query is None else await render(attachment.query, variables)
        return await retrieve(attempt, attachment.knowledge, query, attachment.passages)
    if attachment.session:
        name = await render(attachment.session, variables)
        return in_tags("session", name, await asyncio.to_thread(session_text, attempt.run.services.project, name))
    return await asyncio.to_thread(_file, attempt, await render(attachment.file or "", variables))


def _file(attempt: Attempt, name: str) -> str:
    """Read a file from the workspace, or else as frozen from the project. A name that a model chose gets no further."""
    frozen = _frozen(attempt.run.spec, name)
    if path := attempt.workspace.file(name):
        with attempt.workspace.opened(path) as fixed:
            return in_tags("file", name, file_text(fixed, name))
    if frozen is None:
        raise TaskError(f"context: there is no file '{name}' in the workspace or the folder that it names.")
    return in_tags("file", name, file_text(attempt.run.services.blobs.path(frozen.files[SINGLE_FILE]), name))


def in_tags(tag: str, name: str, text: str) -> str:
    """Put text between tags that it cannot close."""
    return f'<{tag} name="{escape(name)}">\n{escape_tags(text.rstrip(), tag)}\n</{tag}>'
