"""A task's session when its conversation began before this run, or goes on after it."""

import time
from collections.abc import Sequence
from types import TracebackType

from runner.engine.conversation import Recorder, open_session
from runner.engine.unit import Attempt
from runner.errors import TaskError
from runner.harness.session import Idle, Session, Tool
from runner.spec.agent import Agent
from runner.spec.base import digest
from runner.store.files import read_lines
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import Entry


async def task_session(attempt: Attempt, agent: Agent, tools: Sequence[Tool]) -> Session:
    run, log = attempt.run, _earlier_log(attempt)
    header, *events = read_history(attempt, log) if log else [{}]
    name = run.spec.session
    if name is None or run.recording:
        return await open_session(attempt, agent, tools=tools, seed=events or None)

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
            session.hand_over(Idle(), [])
            warm.park(name, session, condition(attempt.sessions[MAIN_ROLE]))

    attempt.resources.callback(recorder.close)
    attempt.resources.push_async_exit(leave)
    if parked:
        session.hand_over(recorder, tools)
        # Every turn's log holds the whole conversation, as a fork's does.
        recorder.log(session.id, [{**header, "createdAt": int(time.time() * 1000)}, *events])
    else:
        await session.open(events or None)
    return session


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
    try:
        entries = read_lines(attempt.run.services.project.root / log)
    except (OSError, ValueError) as error:
        raise TaskError(f"cannot read the conversation so far, {log}: {error}") from error
    ends = [index for index, entry in enumerate(entries) if entry["type"] == "turn/end"]
    open_turn = any(entry["type"] == "turn/start" for entry in entries[ends[-1] if ends else 0 :])
    return entries[: ends[-1] + 1 if ends else 1] if open_turn else entries
