"""A task's session when its conversation began before this run, or goes on after it."""

import json
import time
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from runner.engine.unit import Attempt, Unit
from runner.errors import TaskError
from runner.harness.observer import Observer
from runner.harness.session import Session, Tool
from runner.spec.agent import Agent
from runner.spec.base import digest
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import CONVERSATION, EARLIER, Entry
from runner.tasks.sessions import Recorder, open_session, read_history
from runner.tasks.step_recorder import StepRecorder


class _BetweenTurns(Observer):
    """Keeps what a session logs between turns, as when a background job ends. A log with a gap cannot be forked."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, list[Entry]]] = []

    def log(self, session_id: str, entries: list[Entry]) -> None:
        self.entries.append((session_id, entries))


class _TurnRecorder(Recorder):
    """Logs only what a turn adds, so that a session's logs grow no faster than its conversation."""

    def __init__(self, attempt: Attempt, agent: Agent) -> None:
        super().__init__(attempt, agent, MAIN_ROLE)
        self.earlier: dict[str, Any] = {}

    def log(self, session_id: str, entries: list[Entry]) -> None:
        if self._role_of(session_id) == MAIN_ROLE:
            inherited = self.earlier.get("events", 0)
            own = {CONVERSATION: self._run.spec.session} | ({EARLIER: self.earlier} if self.earlier else {})
            entries = [
                e | own if e["type"] == "session" else e for e in entries if e.get("seq", inherited) >= inherited
            ]
        if entries:
            super().log(session_id, entries)


async def task_session(attempt: Attempt, agent: Agent, tools: Sequence[Tool]) -> Session:
    run, log = attempt.run, earlier_log(attempt.unit)
    if (name := run.spec.session) is None:
        if earlier := attempt.checkpoint:
            seed = read_history(run.folder.project, earlier.work.sessions[MAIN_ROLE])[: earlier.events]
        else:
            seed = _seed(attempt, log)
        steps = StepRecorder(attempt, agent, len(seed))
        session = await open_session(attempt, agent, tools=tools, seed=seed, recorder=steps)
        if earlier:
            await session.recall_files(seed)
        return session

    def condition(last_log: str | None) -> str:
        return digest([last_log, agent.definition, str(attempt.workspace.path), [tool.name for tool in tools]])

    recorder, idle_sessions = _TurnRecorder(attempt, agent), run.services.idle_sessions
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
        recorder.earlier = {"log": log}
        _begin_log(idle, recorder, _header(attempt, log))
        session.attach(recorder, tools)
    else:
        # The first turn of a follow-up holds its task's conversation, so that the task's run can be deleted.
        if (seed := _seed(attempt, log)) and log and _header(attempt, log).get(CONVERSATION) == name:
            recorder.earlier = {"log": log, "events": len(seed)}
        await session.open(seed)
    return session


def _header(attempt: Attempt, log: str) -> Entry:
    with (attempt.run.folder.project.root / log).open("rb") as file:
        return dict(json.loads(file.readline()))


def _begin_log(session: Session, recorder: Recorder, header: Entry) -> None:
    """Begin the log of a session that has stayed open, with what has happened in it since its last turn."""
    assert isinstance(session.observer, _BetweenTurns)
    recorder.log(session.id, [{**header, "createdAt": int(time.time() * 1000)}])
    for session_id, entries in session.observer.entries:
        if session_id == session.id:
            recorder.log(session_id, entries)


def _seed(attempt: Attempt, log: str | None) -> list[Entry]:
    """Read a log's events up to the end of its last whole turn."""
    events = read_history(attempt.run.folder.project, log) if log else []
    end = max((index + 1 for index, entry in enumerate(events) if entry["type"] == "turn/end"), default=0)
    return events[:end] if any(entry["type"] == "turn/start" for entry in events[end:]) else events


def earlier_log(unit: Unit) -> str | None:
    """Return the log of the conversation that the unit continues: another task's, or an earlier run's."""
    if (source := unit.task.uses.session) is None:
        return unit.run.spec.history.get(unit.id)
    if not (results := unit.run.record.tasks[source].results):
        raise TaskError(f"session: '{source}' was skipped, so it has no conversation to continue.")
    return results[0].sessions[MAIN_ROLE]
