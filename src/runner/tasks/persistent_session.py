"""A task's session when its conversation began before this run, or goes on after it."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from runner.engine.unit import Attempt, Unit
from runner.errors import TaskError
from runner.harness.observer import Observer
from runner.harness.session import Session, Tool
from runner.spec.agent import Agent
from runner.spec.base import digest
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import Entry
from runner.tasks.sessions import Recorder, open_session, read_history


class _BetweenTurns(Observer):
    """Keeps what a session logs between turns, as when a background job ends. A log with a gap cannot be forked."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, list[Entry]]] = []

    def log(self, session_id: str, entries: list[Entry]) -> None:
        self.entries.append((session_id, entries))


async def task_session(attempt: Attempt, agent: Agent, tools: Sequence[Tool]) -> Session:
    run, log = attempt.run, earlier_log(attempt.unit)
    name = run.spec.session
    if name is None:
        return await open_session(attempt, agent, tools=tools, seed=_seed(attempt, log))

    def condition(last_log: str | None) -> str:
        return digest([last_log, agent.definition, str(attempt.workspace.path), [tool.name for tool in tools]])

    recorder, idle_sessions = Recorder(attempt, agent, MAIN_ROLE), run.services.idle_sessions
    idle = idle_sessions.take(name, condition(log))
    pool, workspace = run.services.pool, attempt.workspace.path
    session = idle or Session(pool, run.services.with_model_address(agent), workspace, recorder, tools)

    async def leave(failure: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if failure:
            await session.close()
        else:
            session.attach(_BetweenTurns(), [])
            idle_sessions.put(name, session, condition(attempt.sessions[MAIN_ROLE]), run.spec.settings.serve)

    attempt.resources.callback(recorder.close)
    attempt.resources.push_async_exit(leave)
    if idle and log:
        _copy_log(attempt, idle, recorder, run.services.project.root / log)
        session.attach(recorder, tools)
    else:
        await session.open(_seed(attempt, log))
    return session


def _copy_log(attempt: Attempt, session: Session, recorder: Recorder, last_log: Path) -> None:
    """Begin this turn's log with the conversation so far. Copying it unread keeps a long one quick."""
    assert isinstance(session.observer, _BetweenTurns)
    with last_log.open("rb") as earlier:
        recorder.log(session.id, [{**json.loads(earlier.readline()), "createdAt": int(time.time() * 1000)}])
        with (attempt.run.services.project.root / attempt.sessions[MAIN_ROLE]).open("ab") as own:
            shutil.copyfileobj(earlier, own)
    for session_id, entries in session.observer.entries:
        if session_id == session.id:
            recorder.log(session_id, entries)


def _seed(attempt: Attempt, log: str | None) -> list[Entry] | None:
    """Read a log's events up to the end of its last whole turn."""
    events = read_history(attempt.run.folder.project, log) if log else []
    end = max((index + 1 for index, entry in enumerate(events) if entry["type"] == "turn/end"), default=0)
    return (events[:end] if any(entry["type"] == "turn/start" for entry in events[end:]) else events) or None


def earlier_log(unit: Unit) -> str | None:
    """Return the log of the conversation that the unit continues: another task's, or an earlier run's."""
    if (source := unit.task.uses.session) is None:
        return unit.run.spec.history.get(unit.id)
    if not (results := unit.run.folder.state.record.tasks[source].results):
        raise TaskError(f"session: '{source}' was skipped, so it has no conversation to continue.")
    return results[0].sessions[MAIN_ROLE]
