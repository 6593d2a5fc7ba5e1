"""A task's session when its conversation began before this run, or goes on after it."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from runner.engine.conversation import Recorder, open_session
from runner.engine.unit import Attempt
from runner.errors import TaskError
from runner.harness.observer import Idle
from runner.harness.session import Session, Tool
from runner.spec.agent import Agent
from runner.spec.base import digest
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import Entry, read_entries


class _Between(Idle):
    """Keeps what a session logs between turns, as when a background job ends. A log with a gap cannot be forked."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, list[Entry]]] = []

    def log(self, session_id: str, entries: list[Entry]) -> None:
        self.entries.append((session_id, entries))


async def task_session(attempt: Attempt, agent: Agent, tools: Sequence[Tool]) -> Session:
    run, log = attempt.run, _earlier_log(attempt)
    name = run.spec.session
    if name is None or run.recording:
        return await open_session(attempt, agent, tools=tools, seed=_seed(attempt, log))

    def condition(last_log: str | None) -> str:
        return digest([last_log, agent.fingerprint, str(attempt.workspace.path), [tool.name for tool in tools]])

    recorder, warm = Recorder(attempt, agent, MAIN_ROLE), run.services.warm
    parked = warm.take(name, condition(log))
    session = parked or Session(
        run.services.pool, run.services.connected(agent), attempt.workspace.path, recorder, tools
    )

    async def leave(failure: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if failure:
            await session.close()
        else:
            session.hand_over(_Between(), [])
            warm.park(name, session, condition(attempt.sessions[MAIN_ROLE]), run.spec.settings.serve)

    attempt.resources.callback(recorder.close)
    attempt.resources.push_async_exit(leave)
    if parked and log:
        _carry_over(attempt, parked, recorder, run.services.project.root / log)
        session.hand_over(recorder, tools)
    else:
        await session.open(_seed(attempt, log))
    return session


def _carry_over(attempt: Attempt, session: Session, recorder: Recorder, last_log: Path) -> None:
    """Every turn's log holds the whole conversation, as a fork's does. Copying it unread keeps a long one quick."""
    assert isinstance(session.observer, _Between)
    with last_log.open("rb") as earlier:
        recorder.log(session.id, [{**json.loads(earlier.readline()), "createdAt": int(time.time() * 1000)}])
        with (attempt.run.services.project.root / attempt.sessions[MAIN_ROLE]).open("ab") as own:
            shutil.copyfileobj(earlier, own)
    for session_id, entries in session.observer.entries:
        if session_id == session.id:
            recorder.log(session_id, entries)


def _seed(attempt: Attempt, log: str | None) -> list[Entry] | None:
    return (read_history(attempt, log)[1:] or None) if log else None


def _earlier_log(attempt: Attempt) -> str | None:
    source = attempt.unit.task.session
    if source is None:
        return attempt.run.spec.history.get(attempt.unit.label)
    results = attempt.run.folder.state.record.tasks[source].results
    if not results:
        raise TaskError(f"session: '{source}' was skipped, so it has no conversation to continue.")
    return results[0].sessions[MAIN_ROLE]


def read_history(attempt: Attempt, log: str) -> list[Entry]:
    """A log's header and its events, up to the end of its last whole turn."""
    project = attempt.run.services.project
    try:
        entries = read_entries(project.root / log, project.redact)
    except (OSError, ValueError) as error:
        raise TaskError(f"cannot read the conversation so far, {log}: {error}") from error
    ends = [index for index, entry in enumerate(entries) if entry["type"] == "turn/end"]
    open_turn = any(entry["type"] == "turn/start" for entry in entries[ends[-1] if ends else 0 :])
    return entries[: ends[-1] + 1 if ends else 1] if open_turn else entries
