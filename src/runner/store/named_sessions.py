"""Persistent sessions. Each is a name and a list of turns, and each turn is a run."""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.spec.run import FORMAT
from runner.store.files import locked, write_atomically
from runner.store.folder import RunFolder
from runner.store.journal import check_format
from runner.store.records import MAIN_ROLE, Record

# The one task of a turn's run, and the name of its pipeline.
TASK = "ask"
MAX_NAME_CHARS = 200


class NamedSession(Record):
    format: int = FORMAT
    name: str
    # The named project that it belongs to.
    project: str | None = None
    # What earlier turns were given. It holds until a later turn says otherwise.
    overrides: list[str] = []
    workspace: str | None = None
    # For a follow-up of a past task: that task's log, and the folder with its outputs.
    origin_log: str | None = None
    origin_outputs: str | None = None
    # DATE/RUN_ID, oldest first.
    turns: list[str] = []

    def folders(self, project: ProjectDir) -> list[RunFolder]:
        """List its turns, but for any whose folder has been deleted."""
        folders = (RunFolder(project, project.outputs / turn) for turn in self.turns)
        return [folder for folder in folders if folder.journal.exists()]

    def history(self, project: ProjectDir) -> str | None:
        """Return the log of the conversation so far. A failed turn is no part of it, so it can be asked again."""
        for turn in reversed(self.turns):
            folder = RunFolder(project, project.outputs / turn)
            if not folder.journal.exists():
                raise UserError(f"the session '{self.name}' has lost its run {turn}. Remove it with `sessions rm`.")
            result = folder.state.results.get(TASK)
            if result and result.status in ("succeeded", "interrupted") and MAIN_ROLE in result.sessions:
                return result.sessions[MAIN_ROLE]
        return self.origin_log

    def save(self, project: ProjectDir) -> None:
        """Store the session, without the overrides that hold a secret."""
        stored = self.model_copy(update={"overrides": [o for o in self.overrides if project.redact(o) == o]})
        write_atomically(session_file(project, self.name), project.redact(stored.model_dump_json(indent=1)))


def session_file(project: ProjectDir, name: str) -> Path:
    """Name a session's file by a hash, so that a name is never a path."""
    return project.sessions / "named" / f"{digest(check_name(name))[:32]}.json"


def check_name(name: str) -> str:
    # Wide and no-break spaces are not printable to Python, and input methods type them.
    if not name.strip() or len(name) > MAX_NAME_CHARS or not re.sub("[\u3000\xa0]", " ", name).isprintable():
        raise UserError(f"a session id is 1 to {MAX_NAME_CHARS} printable characters.")
    return name


def new_name() -> str:
    """Make an id that is hard to guess, because whoever knows it can continue the session."""
    return f"s-{secrets.token_hex(8)}"


def session_lock(project: ProjectDir, name: str) -> AbstractContextManager[None]:
    """Return the lock for a turn. Entering it raises BlockingIOError while another has it."""
    path = session_file(project, name).with_suffix(".lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    return locked(path, timeout=0)


def load_session(project: ProjectDir, name: str) -> NamedSession | None:
    path = session_file(project, name)
    return _read(path) if path.exists() else None


def all_sessions(project: ProjectDir) -> Iterator[NamedSession]:
    return map(_read, (project.sessions / "named").glob("*.json"))


def _read(path: Path) -> NamedSession:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["format"], path)
        return NamedSession.model_validate(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Restore it, or remove it.") from error
