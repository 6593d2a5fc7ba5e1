"""One member at work: its own root session, opened when it is first woken."""

from collections.abc import Callable
from functools import partial
from typing import Any

from runner.engine.unit import Attempt
from runner.errors import Outage, TaskError
from runner.graph.schemas import violations
from runner.harness.session import Session, Tool
from runner.spec.agent import Agent, Persona
from runner.spec.team import RUNNER
from runner.store.sessionlog import SETTLED, Entry, text_of
from runner.store.team_board import Change, TeamMessage, Turn, TurnEnd
from runner.tasks.sessions import open_session, read_history
from runner.tasks.team.prompts import team_prompt, turn_heading, turn_prompt
from runner.tasks.team.state import TeamState
from runner.tasks.team.tools import MAX_TEXT_CHARS, TOOLS, Caller, TeamTool


class LimitReached(TaskError):
    """It ends the team, where another error ends one member's turn."""


class Member:
    def __init__(self, state: TeamState, name: str, admit: Callable[[], None]) -> None:
        self._state = state
        self._name = name
        self._admit = admit
        self._session: Session | None = None

    async def take_turn(self, max_messages: int | None) -> None:
        state, name = self._state, self._name
        session, member = self._session or await self._open(), state.board.members[name]
        held = [task.id for task in state.board.open_tasks if task.owner == name]
        count = len(member.mailbox[:max_messages])
        state.post(Change(turn=Turn(member=name, count=count, log=state.attempt.sessions[name])))
        try:
            text = await self._talk(session, turn_prompt(len(member.turns), member.reading or []))
            change = Change(ended=TurnEnd(member=name, text=text.strip()))
        except TaskError as error:
            if state.attempt.unit.stopped or isinstance(error, Outage | LimitReached):
                raise
            if name == state.team.leader:
                raise TaskError(f"the leader, {name}, failed: {error}") from error
            change = self._failure(str(error), held)
        await state.checkpoint()
        state.post(change)

    async def _talk(self, session: Session, prompt: str) -> str:
        limits, timeouts = self._state.team.limits, self._state.attempt.timeouts
        try:
            async with timeouts.after(limits.turn_timeout):
                return await session.turn(prompt, limits.max_steps)
        except TimeoutError:
            kind = Outage if timeouts.is_outage(limits.turn_timeout) else TaskError
            raise kind(f"its turn timed out after {limits.turn_timeout:g} s (limits.turn_timeout).") from None

    def _failure(self, error: str, held: list[str]) -> Change:
        """Record a failed turn, and fail the tasks that the member had before it. Newer ones are still to come."""
        tasks = [task for task in self._state.board.open_tasks if task.id in held and task.owner == self._name]
        failed = f" So {', '.join(task.id for task in tasks)} failed." if tasks else ""
        message = TeamMessage(sender=RUNNER, to=self._state.team.leader, text=f"{self._name} stopped: {error}{failed}")
        tasks = [task.model_copy(update={"status": "failed", "result": error}) for task in tasks]
        return Change(ended=TurnEnd(member=self._name, error=error), board_tasks=tasks, messages=[message])

    async def _open(self) -> Session:
        state, attempt = self._state, self._state.attempt
        agent, tools = member_setup(attempt, self._name, self._use)
        attempt.skills_loaded += {agent.skills[name].name for name in agent.preload_skills} - {*attempt.skills_loaded}
        seed = state.conversations.pop(self._name, None) or read_conversation(state, self._name) or None
        self._session = await open_session(attempt, agent, role=self._name, tools=tools, seed=seed, admit=self._admit)
        return self._session

    async def _use(self, tool: TeamTool, arguments: Any) -> str:
        given = {name: value for name, value in arguments.items() if value is not None}
        if problems := violations(tool.parameters, given):
            raise TaskError("\n".join(problems))
        for name in (name for name, text in given.items() if len(text) > MAX_TEXT_CHARS):
            raise TaskError(f"{name} is too long. It may have {MAX_TEXT_CHARS:,} characters.")
        await self._state.checkpoint()  # what a message speaks of must be kept before the message is
        change, reply = tool.act(Caller(self._state.team, self._state.board, self._name), **given)
        if change:
            self._state.post(change)
        return reply


def member_setup(attempt: Attempt, name: str, use: Callable[[TeamTool, Any], Any]) -> tuple[Agent, list[Tool]]:
    """Return a member's agent, which knows of its team, and its team tools."""
    team, agents = attempt.run.spec.teams[attempt.unit.name], attempt.run.spec.members(attempt.unit.name)
    persona = Persona(prompt=f"{agents[name].persona.prompt.strip()}\n\n{team_prompt(team, name, agents)}")
    own = [tool for tool in TOOLS if name == team.leader or not tool.for_leader]
    tools = [Tool(tool.name, tool.description, tool.parameters, partial(use, tool)) for tool in own]
    return agents[name].model_copy(update={"persona": persona}), tools


def was_delivered(state: TeamState, name: str) -> bool:
    """Whether the member's log holds the messages of its last turn."""
    heading = turn_heading(len(state.board.members[name].turns))
    state.conversations[name] = read_conversation(state, name)
    said = (entry["data"] for entry in state.conversations[name] if entry["type"] == "user/message")
    return any(message["source"]["kind"] == "user" and text_of(message).startswith(heading) for message in said)


def read_conversation(state: TeamState, name: str) -> list[Entry]:
    """Return the member's events so far, those of an unfinished turn included."""
    if (log := state.board.members[name].log) is None:
        return []
    events = read_history(state.attempt.run.folder.project, log, "Use `team reset`.")
    return events[: max((index + 1 for index, entry in enumerate(events) if entry["type"] in SETTLED), default=0)]
