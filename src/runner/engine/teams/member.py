"""One member at work: its own root session, opened when it is first woken."""

from collections.abc import Callable
from functools import partial
from typing import Any

from runner.engine.conversation import open_session
from runner.engine.teams.office import Office
from runner.errors import Outage, TaskError
from runner.graph.schemas import violations
from runner.harness.session import Session, Tool
from runner.spec.agent import Persona
from runner.spec.team import RUNNER
from runner.store.board import Change, Mail, Turn, TurnEnd
from runner.store.sessionlog import Entry, read_entries, text_of
from runner.team.tools import TOOLS, Caller, TeamTool
from runner.team.words import briefing, turn_heading, turn_prompt

# A log that is cut after one of these holds no message that is still queued.
_SETTLED = ("user/message", "assistant/message", "tool/result", "step/end", "turn/end")


class LimitReached(TaskError):
    """It ends the team, where another error ends one member's turn."""


class Member:
    def __init__(self, office: Office, name: str, admit: Callable[[], None]) -> None:
        self._office = office
        self._name = name
        self._admit = admit
        self._session: Session | None = None

    async def take_turn(self, most_mail: int | None) -> None:
        office, name = self._office, self._name
        session, desk = self._session or await self._open(), office.board.desks[name]
        held = [card.id for card in office.board.open_cards if card.owner == name]
        count = len(desk.mailbox[:most_mail])
        office.post(Change(turn=Turn(member=name, count=count, log=office.attempt.sessions[name])))
        try:
            text = await self._talk(session, turn_prompt(len(desk.turns), desk.reading or []))
            change = Change(ended=TurnEnd(member=name, text=text.strip()))
        except TaskError as error:
            if office.attempt.unit.stopped or isinstance(error, Outage | LimitReached):
                raise
            if name == office.team.leader:
                raise TaskError(f"the leader, {name}, failed: {error}") from error
            change = self._failure(str(error), held)
        await office.checkpoint()
        office.post(change)

    async def _talk(self, session: Session, prompt: str) -> str:
        limits, timeouts = self._office.team.limits, self._office.attempt.timeouts
        try:
            async with timeouts.after(limits.turn_timeout):
                return await session.turn(prompt, limits.max_steps)
        except TimeoutError:
            kind = Outage if timeouts.is_outage(limits.turn_timeout) else TaskError
            raise kind(f"its turn timed out after {limits.turn_timeout:g} s (limits.turn_timeout).") from None

    def _failure(self, error: str, held: list[str]) -> Change:
        """Tasks that it was given during the turn are still to come, so they do not fail."""
        cards = [card for card in self._office.board.open_cards if card.id in held and card.owner == self._name]
        failed = f" So {', '.join(card.id for card in cards)} failed." if cards else ""
        return Change(
            ended=TurnEnd(member=self._name, error=error),
            cards=[card.model_copy(update={"status": "failed", "result": error}) for card in cards],
            mail=[Mail(sender=RUNNER, to=self._office.team.leader, text=f"{self._name} stopped: {error}{failed}")],
        )

    async def _open(self) -> Session:
        office, attempt = self._office, self._office.attempt
        agents = attempt.run.spec.members(attempt.unit.name)
        agent = agents[self._name]
        persona = Persona(prompt=f"{agent.persona.prompt.strip()}\n\n{briefing(office.team, self._name, agents)}")
        tools = [
            Tool(tool.name, tool.description, tool.parameters, partial(self._use, tool))
            for tool in TOOLS
            if self._name == office.team.leader or not tool.for_leader
        ]
        attempt.skills_loaded += {agent.skills[name].name for name in agent.preload_skills} - {*attempt.skills_loaded}
        self._session = await open_session(
            attempt,
            agent.model_copy(update={"persona": persona}),
            role=self._name,
            tools=tools,
            seed=_conversation(office, self._name) or None,
            admit=self._admit,
        )
        return self._session

    async def _use(self, tool: TeamTool, arguments: Any) -> str:
        given = {name: value for name, value in arguments.items() if value is not None}
        if problems := violations(tool.parameters, given):
            raise TaskError("\n".join(problems))
        await self._office.checkpoint()  # what a message speaks of must be kept before the message is
        change, reply = tool.act(Caller(self._office.team, self._office.board, self._name), **given)
        if change:
            self._office.post(change)
        return reply


def has_heard(office: Office, name: str) -> bool:
    heading = turn_heading(len(office.board.desks[name].turns))
    said = (entry["data"] for entry in _conversation(office, name) if entry["type"] == "user/message")
    return any(message["source"]["kind"] == "user" and text_of(message).startswith(heading) for message in said)


def _conversation(office: Office, name: str) -> list[Entry]:
    """The member's events so far, those of an unfinished turn included."""
    if (log := office.board.desks[name].log) is None:
        return []
    project = office.attempt.run.services.project
    try:
        events = read_entries(project.root / log, project.redact)[1:]
    except (OSError, ValueError) as error:
        raise TaskError(f"cannot read {name}'s conversation, {log}: {error}. Use `team reset`.") from error
    return events[: max((index + 1 for index, entry in enumerate(events) if entry["type"] in _SETTLED), default=0)]
