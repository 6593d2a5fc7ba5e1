"""A harness session as part of an attempt: logged, counted and held to the budget."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runner.engine.budget import Reservation, price_call
from runner.engine.unit import Attempt
from runner.errors import AccountRefused, TaskError
from runner.graph.templates import render
from runner.harness.observer import Observer
from runner.harness.providers import max_output
from runner.harness.session import Session, Tool
from runner.mock_model.scripted import Scripted, steps_for
from runner.mock_model.server import Responder
from runner.project_dir import ProjectDir
from runner.spec.agent import Agent
from runner.store.records import MAIN_ROLE, Tokens, Usage, is_judge
from runner.store.sessionlog import Entry, append_entries, read_conversation


class Opening(NamedTuple):
    """How a task would begin its conversation."""

    agent: Agent
    tools: list[Tool]
    # The first message, by what each part is.
    parts: dict[str, str]


async def preview_text(template: str, attempt: Attempt) -> str:
    """Render a template, or leave it as written if it reads what only the run will have."""
    try:
        return await render(template, attempt.unit.variables)
    except TaskError:
        return template


async def open_session(
    attempt: Attempt,
    agent: Agent,
    *,
    role: str = MAIN_ROLE,
    tools: Sequence[Tool] = (),
    seed: list[Entry] | None = None,
    admit: Callable[[], None] | None = None,
    recorder: Recorder | None = None,
) -> Session:
    """Open a session that closes with the attempt's resources. `admit` may refuse a model call."""
    services = attempt.run.services
    recorder = recorder or Recorder(attempt, agent, role, admit)
    session = Session(services.pool, services.with_model_address(agent), attempt.workspace.path, recorder, tools)
    attempt.resources.callback(recorder.close)
    attempt.resources.push_async_callback(session.close)
    await session.open(seed)
    return session


def read_history(project: ProjectDir, log: str, fix: str = "") -> list[Entry]:
    """Read a log's events as the agent saw them, to continue its conversation."""
    try:
        return read_conversation(project.root, log, project.redact)
    except (OSError, ValueError) as error:
        raise TaskError(f"cannot read the conversation so far, {log}: {error}. {fix}".strip()) from error


class Recorder(Observer):
    """Logs a session and charges its calls. The first session that it sees has its role; any others are subagents."""

    def __init__(self, attempt: Attempt, agent: Agent, role: str, admit: Callable[[], None] | None = None) -> None:
        self._attempt = attempt
        self._run = attempt.run
        self._agent = agent
        self._role = role
        self._admit = admit
        self._is_judge = is_judge(role)
        self._is_member = role != MAIN_ROLE and not self._is_judge
        # All replies in its log, and those of them that this task has had.
        self._replies = self._own_replies = 0
        self._earlier_subagents = 0
        self._roles: dict[str, str] = {}
        # When each log began. Older events are inherited.
        self._born: dict[str, int] = {}
        self._skill_calls: dict[str, str] = {}
        self._reserved: dict[str, Reservation] = {}
        self.wants_progress = any(scope.meter.limits_calls for scope in self._run.scopes)

    def _role_of(self, session_id: str) -> str:
        if session_id not in self._roles:
            stem = "" if self._role == MAIN_ROLE else f"{self._role}-"
            self._roles[session_id] = (
                f"{stem}sub{len(self._roles) + self._earlier_subagents}" if self._roles else self._role
            )
        return self._roles[session_id]

    def _log_path(self, role: str) -> Path:
        project, attempt = self._run.services.project, self._attempt
        if role not in attempt.sessions:
            parts = [str(attempt.number), "" if role == MAIN_ROLE else role, attempt.log_suffix, "jsonl"]
            path = self._run.folder.sessions / attempt.unit.id / ".".join(filter(None, parts))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # a judge's, from a try that gave no verdict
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
        self._run.folder.announce({"type": "tool", "task": self._attempt.unit.path, "tool": tool, **self._member})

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

    async def reserve(self, call: str, input_tokens: int) -> None:
        self._check_stopped()
        if self.wants_progress:
            least, most = (Tokens(input=input_tokens, output=output) for output in (0, max_output(self._agent.model)))
            reservation = Reservation(call, self._agent.model.account, self._price(least), self._price(most))
            with self.waiting():
                await self._run.reservations.reserve(reservation)
            self._reserved[call] = reservation

    @contextmanager
    def waiting(self) -> Iterator[None]:
        with self._attempt.timeouts.paused(), self._run.clock.blocked():
            yield

    def _check_stopped(self) -> None:
        if refusal := self._run.batch.accounts[self._agent.model.account].stopped:
            raise AccountRefused(refusal.reason)
        if stop := self._attempt.unit.stopped:
            raise TaskError(stop.reason)

    def admit(self, session_id: str) -> None:
        self._check_stopped()
        if self._admit:
            self._admit()
        responders = self._run.services.responders
        if self._agent.model.provider == "demo" and session_id not in responders:
            role, attempt = self._role_of(session_id), self._attempt
            script = partial(self._scripted, role)
            responders[session_id] = self._run.external.model(attempt.unit.id, role, attempt.workspace.path, script)

    def _scripted(self, role: str) -> Responder:
        unit, run = self._attempt.unit, self._run
        own: dict[str, object] = {group: self._agent.names[group] for group in ("persona", "plugins")}
        own |= {"attempt": self._attempt.number, "repeat": run.spec.repeat}
        variables = {"item": None, "round": 1, "previous": None, **unit.variables, **own}
        if role == MAIN_ROLE:
            return Scripted(
                steps_for(run.spec.script, unit.name, None), variables, self._attempt.outputs, self._own_replies
            )
        if role == self._role and self._is_member:  # its script goes on where its conversation stopped
            outputs = self._attempt.outputs if role == run.spec.teams[unit.name].leader else []
            steps = steps_for(run.spec.script, unit.name, role)
            return Scripted(steps[self._replies :], variables, [] if steps else outputs)
        kind = "subagent" if role != self._role else "judge"
        return Scripted(steps_for(run.spec.script, unit.name, kind), variables)

    def _price(self, tokens: Tokens, *, estimated: bool = False) -> Usage:
        return price_call(tokens, self._agent.model.known_price, estimated=estimated)

    def on_progress(self, call: str, tokens: Tokens) -> None:
        if reservation := self._reserved.get(call):
            self._run.reservations.update(reservation, self._price(tokens), self._attempt.worker)

    def on_call_end(self, call: str, session_id: str, tokens: Tokens | None, *, estimated: bool) -> None:
        usage = self._price(tokens, estimated=estimated) if tokens else None
        try:
            if usage:
                self._attempt.charge(usage, role=self._role_of(session_id), model=self._agent.model.id, **self._member)
        finally:
            if reservation := self._reserved.pop(call, None):
                self._run.reservations.release(reservation, usage)

    def on_delay(self, seconds: float) -> None:
        self._attempt.timeouts.lost += seconds

    def is_refused(self) -> bool:
        return bool(self._run.batch.accounts[self._agent.model.account].stopped)

    def on_account_refused(self, reason: str) -> None:
        account = self._agent.model.account
        if not self.is_refused():
            self._run.batch.refuse(account, reason, self._attempt.worker)
            self._run.folder.append("refused", account=account, reason=reason)

    def close(self) -> None:
        for session_id in self._roles:
            self._run.services.responders.pop(session_id, None)
