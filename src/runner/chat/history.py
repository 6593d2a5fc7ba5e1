"""Finds, searches and removes what has been said."""

import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from runner.errors import UserError, unknown
from runner.graph.templates import as_text
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.store.index import find, matching, newest_first
from runner.store.named_sessions import TASK, NamedSession, all_sessions, load_session, session_file, session_lock
from runner.store.records import MAIN_ROLE, Result, RunRecord

# RUN:TASK as a user types it, and as the session that follows it up is called.
PAST_TASK = re.compile(r"(last|\d{1,6}(-[0-9a-f]*)?)(\.\d+)?:\D.*")
FOLLOW_UP = re.compile(r"\d{6}-[0-9a-f]{9}(\.\d+)?:.+")
SNIPPET_MARGIN = 40
# The session's name, the turn, the run, the message and the reply.
Exchange = tuple[str, int, str, str, str]


def find_past_task(project: ProjectDir, name: str) -> tuple[RunFolder, Result]:
    run, _, unit = name.partition(":")
    if run.startswith("last") and unit != TASK:  # a follow-up is a run too, and must not become the last one
        latest = next((each for each in newest_first(project) if each.read().pipeline != TASK), None)
        run = run.replace("last", latest.id if latest else "last")
    folder = find(project, run)
    if folder.state.record.runs is not None:
        raise UserError(f"{folder.id} is a sweep. Name one of its runs, such as {folder.id}.0:{unit}.")
    agent_results = {label: result for label, result in folder.state.results.items() if MAIN_ROLE in result.sessions}
    if unit not in agent_results:
        inside = [label for label in agent_results if label.startswith(f"{unit}/")]
        raise UserError(f"run {folder.id}: {unknown('agent task', unit, inside or agent_results)}")
    return folder, agent_results[unit]


def newest_sessions(project: ProjectDir, project_name: str | None = None) -> list[NamedSession]:
    """List the sessions, the most recently used first. With `project_name`, only that project's."""
    sessions = (session for session in all_sessions(project) if project_name in (None, session.project))
    return sorted(sessions, key=lambda session: session.turns[-1:], reverse=True)


def find_session(project: ProjectDir, name: str, project_name: str | None = None) -> NamedSession:
    """Return the session with this name, or the newest one for `last`."""
    if (session := load_session(project, name)) and project_name in (None, session.project):
        return session
    sessions = newest_sessions(project, project_name)
    if name == "last" and sessions:
        return sessions[0]
    raise UserError(unknown("session", name, [each.name for each in sessions]))


def message_of(record: RunRecord) -> str:
    """Return what was asked, even if the turn ended before it was sent."""
    return str(record.manifest.get("config", {}).get("inputs", {}).get("message", ""))


@dataclass(frozen=True)
class Hit:
    session: str
    turn: int
    run: str
    who: str
    text: str


def search(project: ProjectDir, project_name: str | None, words: Sequence[str]) -> Iterator[Hit]:
    """Yield the messages and replies that hold all the words, whatever their case or width. Sessions come first."""
    patterns = [re.compile(re.escape(_normalize(word)), re.IGNORECASE) for word in words]
    for name, number, run, *said in chain(_turns(project, project_name), _task_results(project, project_name)):
        for who, text in zip(("user", "assistant"), map(_normalize, said), strict=True):
            matches = [match for pattern in patterns if (match := pattern.search(text))]
            if len(matches) == len(patterns):
                start, end = max(0, matches[0].start() - SNIPPET_MARGIN), matches[0].end() + SNIPPET_MARGIN
                yield Hit(name, number, run, who, "…" * (start > 0) + text[start:end] + "…" * (end < len(text)))


def _turns(project: ProjectDir, project_name: str | None) -> Iterator[Exchange]:
    for session in newest_sessions(project, project_name):
        for number, folder in enumerate(session.folders(project), 1):
            record = folder.read()
            yield session.name, number, record.id, message_of(record), record.result


def _task_results(project: ProjectDir, project_name: str | None) -> Iterator[Exchange]:
    """Yield what pipelines' agents were asked and answered, newest first. Work that was reused counts once."""
    seen = set()
    for top in matching(project, {"session": None} | ({"project": project_name} if project_name else {})):
        with suppress(UserError):  # a damaged run must not hide the others
            for record in (folder.read() for folder in top.runs()):
                for result in record.work:
                    if (log := result.sessions.get(MAIN_ROLE)) and log not in seen:
                        seen.add(log)
                        reply = result.text if result.data is None else f"{result.text} {as_text(result.data)}"
                        yield f"{record.id}:{result.unit}", 1, record.id, result.prompt, reply


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def remove(project: ProjectDir, session: NamedSession, *, keep_runs: bool) -> int:
    """Delete a session and its turns' runs, and return how many runs. A task that it followed up stays."""
    try:
        with session_lock(project, session.name):
            folders = [] if keep_runs else (load_session(project, session.name) or session).folders(project)
            if any(folder.is_live for folder in folders):  # as under `resume`
                raise BlockingIOError
            path = session_file(project, session.name)
            path.unlink(missing_ok=True)
            for folder in folders:
                shutil.rmtree(folder.sessions, ignore_errors=True)
                shutil.rmtree(folder.path, ignore_errors=True)
            path.with_suffix(".lock").unlink()
    except BlockingIOError:
        raise UserError(f"the session '{session.name}' is in the middle of a turn. Wait for it, or stop it.") from None
    return len(folders)
