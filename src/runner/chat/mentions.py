"""What a question brings along as `context`: its project's knowledge, and what it names with @."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from runner.config.compose import Config
from runner.errors import UserError, unknown
from runner.knowledge.readers import READERS, suffix_of
from runner.project_dir import is_dotenv
from runner.spec.task import Attachment, passages_each
from runner.store.named_sessions import all_sessions, session_file

MAX_MENTIONS = 20
# A pasted log can hold any number of @. The question is at one end of it or the other.
MAX_LOOKUPS_PER_END = 50
# Not in code, and not the @ of a mail address. Chinese needs no space before it, nor after the name.
_MENTION = re.compile(
    r"""```.*?```|`[^`\n]*`|(?<![A-Za-z0-9_.+/@\\-])[@＠](?:(?P<kind>file|kb|session)[:：])?"""
    r"""(?:["“](?P<quoted>[^"”\n]{1,200})["”]|(?P<bare>[^\s@＠`]{1,200}))""",
    re.DOTALL,
)
# What would make the text before it the start of a longer name.
_NAME_CHARS = re.compile(r"[A-Za-z0-9_]|[./-]\w", re.ASCII)
KINDS = {"file": "file", "kb": "knowledge", "session": "session"}


def attachments_for(message: str, config: Config, workspace: str | None = None) -> list[Attachment]:
    """Return a message's attachments. `workspace` is the agent's working folder, as the user wrote it."""
    project = config.settings().project
    mentions = list(dict.fromkeys(_MentionResolver(config, workspace).resolve(message)))
    if len(mentions) > MAX_MENTIONS:
        raise UserError(f"a question can name {MAX_MENTIONS} things with @. Put the files in a knowledge base.")
    bases = dict.fromkeys([*(name for kind, name in mentions if kind == "kb"), *(project.knowledge if project else ())])
    return [
        *(Attachment.model_validate({KINDS[kind]: _escape_braces(name)}) for kind, name in mentions if kind != "kb"),
        *(Attachment(knowledge=name, passages=passages_each(len(bases))) for name in bases),
    ]


def _escape_braces(name: str) -> str:
    """Escape a name's braces, which both Hydra and Jinja would interpret."""
    return "{{ " + json.dumps(name).replace("{", r"\u007b").replace("}", r"\u007d") + " }}" if "{" in name else name


class _MentionResolver:
    def __init__(self, config: Config, workspace: str | None) -> None:
        self._project = config.composer.project
        self._private = self._project.private_paths()
        self._bases = config.knowledge_base_names()
        self._folders = [*([self._project.locate(workspace).resolve()] if workspace else []), self._project.root]
        self._exists = {"file": self._is_file, "kb": lambda name: name in self._bases, "session": self._is_session}

    def resolve(self, message: str) -> Iterator[tuple[str, str]]:
        """Yield each mention's kind and name. An @ that names nothing is text, unless it was clearly a mention."""
        written = list(dict.fromkeys(_MENTION.findall(message)))
        del written[MAX_LOOKUPS_PER_END:-MAX_LOOKUPS_PER_END]
        for kind, quoted, bare in written:
            prefixes = [bare[:n] for n in range(len(bare), 0, -1) if not _NAME_CHARS.match(bare, n)]
            names = [quoted] if quoted else prefixes
            kinds = [kind] if kind else list(KINDS)
            found = next(((each, name) for name in names for each in kinds if self._exists[each](name)), None)
            document = next((name for name in names if suffix_of(name) in READERS), None)
            if found and not (document and len(document) > len(found[1])):
                yield found
            elif kind or document:
                raise UserError(self._not_found_message(kind or "file", document or names[0]))

    def _is_session(self, name: str) -> bool:
        return name.isprintable() and bool(name.strip()) and session_file(self._project, name).exists()

    def _is_file(self, name: str) -> bool:
        """Whether this is a file that the agent could read itself. A question may be pasted from anywhere."""
        path = next((folder / name for folder in self._folders if os.path.isfile(folder / name)), None)
        if path is None:
            return False
        real = path.resolve()
        is_private = is_dotenv(real.name) or any(map(real.is_relative_to, self._private))
        return any(map(real.is_relative_to, self._folders)) and (not is_private or self._is_output(real))

    def _is_output(self, path: Path) -> bool:
        outputs = self._project.outputs.resolve()
        return path.is_relative_to(outputs) and path.relative_to(outputs).parts[2:3] == ("artifacts",)

    def _not_found_message(self, kind: str, name: str) -> str:
        if kind == "kb":
            problem = unknown("knowledge base", name, self._bases)
        elif kind == "session":
            problem = unknown("session", name, (each.name for each in all_sessions(self._project)))
        else:
            problem = "the project and the workspace have no such file that an agent may read."
        return f'@{name}: {problem} Write @"NAME" for a name with spaces, and put plain text in `backticks`.'
