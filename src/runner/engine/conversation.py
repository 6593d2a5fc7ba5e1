"""A harness session as part of an attempt: logged, counted and held to the budget."""

import json
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from runner.engine.budget import priced
from runner.engine.unit import Attempt
from runner.errors import TaskError
from runner.harness.session import Session, Tool
from runner.spec.agent import Agent
from runner.standin.recorded import Recorded
from runner.standin.scripted import Scripted, steps_for
from runner.standin.server import Responder
from runner.store.records import MAIN_ROLE, Tokens, is_judge
from runner.store.sessionlog import Entry, append_entries


async def open_session(
    attempt: Attempt,
    agent: Agent,
    *,
    role: str = MAIN_ROLE,
    tools: Sequence[Tool] = (),
    seed: list[Entry] | None = None,
    admit: Callable[[], None] | None = None,
) -> Session:
    """A session in the attempt's workspace, closed with its resources. `admit` may refuse a model call."""
    services = attempt.run.services
    recorder = Recorder(attempt, agent, role, admit)
    session = Session(services.pool, services.connected(agent), attempt.workspace.path, recorder, tools)
    attempt.resources.callback(recorder.close)
    attempt.resources.push_async_callback(session.close)
    await session.open(seed)
    return session


class Recorder:
    """The first session that it hears of has its role. Any others are that one's subagents."""

    def __init__(self, attempt: Attempt, agent: Agent, role: str, admit: Callable[[], None] | None = None) -> None:
        self._attempt = attempt
        self._run = attempt.run
        self._agent = agent
        self._role = role
        self._admit = admit
        self._is_judge = is_judge(role)
        self._is_member = role != MAIN_ROLE and not self._is_judge
        self._replies = 0
        self._roles: dict[str, str] = {}
        # When each log began. Older events are inherited.
        self._born: dict[str, int] = {}
        self._skill_calls: dict[str, str] = {}

    def _role_of(self, session_id: str) -> str:
        if session_id not in self._roles:
            stem = "" if self._role == MAIN_ROLE else f"{self._role}-"
            self._roles[session_id] = f"{stem}sub{len(self._roles)}" if self._roles else self._role
        return self._roles[session_id]

    def _log_path(self, role: str) -> Path:
        project, attempt = self._run.services.project, self._attempt
        if role not in attempt.sessions:
            name = f"{attempt.number}.jsonl" if role == MAIN_ROLE else f"{attempt.number}.{role}.jsonl"
            path = self._run.folder.sessions / attempt.unit.label / name
            path.parent.mkdir(parents=True, exist_ok=True)
            attempt.sessions[role] = str(path.relative_to(project.root))
        return project.root / attempt.sessions[role]

    def log(self, session_id: str, entries: list[Entry]) -> None:
        append_entries(self._log_path(self._role_of(session_id)), entries, self._run.services.project.redact)
        self._replies += sum(entry["type"] == "assistant/message" for entry in entries)
        if entries[0]["type"] == "session":
            self._born[session_id] = entries[0]["createdAt"]
        for entry in (entry for entry in entries if entry.get("time", 0) >= self._born.get(session_id, 0)):
            if entry["type"] == "tool/call":
                self._tool_called(entry["data"])
            elif entry["type"] == "tool/result":
                self._tool_answered(entry["data"]["message"])

    def _announce(self, tool: str) -> None:
        self._run.folder.announce({"type": "tool", "task": self._attempt.unit.name, "tool": tool, **self._member})

    @property
    def _member(self) -> dict[str, str]:
        return {"member": self._role} if self._is_member else {}

    def _tool_called(self, call: Entry) -> None:
        self._announce(call["name"])
        if call["name"] == "skill" and not self._is_judge:
            self._skill_calls[call["callId"]] = call["arguments"]

    def _tool_answered(self, message: Entry) -> None:
        self._announce("")
        arguments = self._skill_calls.pop(message["toolCallId"], None)
        if arguments and not message.get("isError"):
            skill = self._agent.skills.get(json.loads(arguments)["name"])
            if skill and skill.name not in self._attempt.skills_loaded:
                self._attempt.skills_loaded.append(skill.name)

    def admit(self, session_id: str) -> None:
        if self._run.stopped:
            raise TaskError(self._run.stopped.reason)
        if self._admit:
            self._admit()
        responders = self._run.services.responders
        if self._agent.model.provider == "demo" and session_id not in responders:
            responders[session_id] = self._responder(self._role_of(session_id))

    def _responder(self, role: str) -> Responder:
        unit, run = self._attempt.unit, self._run
        if run.recording:
            past = run.recording.results.get(unit.label)
            log = past and past.sessions.get(role)
            return Recorded(run.services.project.root / log if log else None, self._attempt.workspace.path)
        variables = {
            "item": None,
            **unit.variables,
            "persona": self._agent.names["persona"],
            "attempt": self._attempt.number,
            "repeat": run.spec.repeat,
        }
        if role == MAIN_ROLE:
            return Scripted(steps_for(run.spec.script, unit.name, None), variables, unit.outputs)
        if role == self._role and self._is_member:  # its script goes on where its conversation stopped
            outputs = unit.outputs if role == run.spec.teams[unit.name].leader else []
            steps = steps_for(run.spec.script, unit.name, role)
            return Scripted(steps[self._replies :], variables, [] if steps else outputs)
        kind = "subagent" if role != self._role else "judge"
        return Scripted(steps_for(run.spec.script, unit.name, kind), variables)

    def spent(self, session_id: str, tokens: Tokens) -> None:
        usage, unit = priced(tokens, self._agent.model.known_price, datetime.now(UTC)), self._attempt.unit
        if not self._is_judge:
            self._attempt.usage.add(usage)
        for scope in self._run.scopes:
            scope.charge(usage, self._attempt.worker)
        fields = {"task": unit.name, "key": unit.key, "role": self._role_of(session_id), "judge": self._is_judge}
        self._run.folder.append("spent", **fields, **self._member, model=self._agent.model.id, usage=usage.model_dump())

    def close(self) -> None:
        for session_id in self._roles:
            self._run.services.responders.pop(session_id, None)
