"""`context`: what is put before a prompt."""

from html import escape

from runner.engine.unit import Attempt
from runner.errors import TaskError
from runner.graph.templates import render
from runner.limits import CONTEXT_BYTES
from runner.store.snapshots import ITSELF
from runner.text import read_text


async def attached(attempt: Attempt) -> list[str]:
    return [_file(attempt, render(each.file or "", attempt.unit.variables)) for each in attempt.unit.task.context]


def _file(attempt: Attempt, name: str) -> str:
    """From the workspace, or else as it was frozen from the project. A name that a model chose reaches no further."""
    frozen = attempt.run.spec.data.get(name)
    path = attempt.workspace.file(name) or (frozen and attempt.run.services.blobs.path(frozen.files[ITSELF]))
    if not path:
        raise TaskError(f"context: there is no file '{name}' in the workspace. List it under `files`.")
    return enclosed("file", name, read_text(path, CONTEXT_BYTES, name))


def enclosed(tag: str, name: str, text: str) -> str:
    """Text between tags that it cannot close."""
    return f'<{tag} name="{escape(name)}">\n{text.rstrip().replace(f"</{tag}>", f"&lt;/{tag}>")}\n</{tag}>'
