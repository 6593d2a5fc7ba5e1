"""All that a run takes from outside its spec. `Live` gets it from the world, and `Replay` from a recorded run."""

import json
from collections.abc import Awaitable, Callable, Container, Iterable
from pathlib import Path
from typing import Any

from runner.errors import Failure, TaskError
from runner.mock_model.messages import Reply, Request
from runner.mock_model.server import Responder
from runner.store.folder import RunFolder
from runner.store.journal import Event, State
from runner.store.migration import format_1_role
from runner.store.records import MAIN_ROLE, Result, Spending
from runner.store.sessionlog import Conversation

LoadContext = Callable[[], Awaitable[list[str]]]
ToolHandler = Callable[[Any], Awaitable[str]]
NO_REPLY = "the replay needs a model reply that the recorded run does not have"


class Live:
    def model(self, unit: str, role: str, workspace: Path, scripted: Callable[[], Responder]) -> Responder:
        """Return what answers a session's calls to the mock model."""
        return scripted()

    async def decision(self, unit: str, ask: Callable[[], Awaitable[Event | None]]) -> Event | None:
        """Return a person's answer to an approval."""
        return await ask()

    async def context(self, unit: str, prompt: str, sources: list[str], load: LoadContext) -> list[str]:
        """Return the passages and conversations that go before a prompt, and add their places to `sources`."""
        return await load()

    def tool(self, unit: str, name: str, sources: list[str], handler: ToolHandler) -> ToolHandler:
        """Return the handler of a tool that searches the user's documents."""
        return handler

    def versions(self, look: Callable[[], list[str]]) -> list[str]:
        """Return hashes of those documents and conversations."""
        return look()

    def earlier_results(self, own: State) -> Iterable[Result]:
        """Return the results whose keys the items of a fan-out keep."""
        return own.results.values()

    def items_done(self, task: str) -> tuple[Container[str], int] | None:
        """Return the keys of the items to do and the number planned, if an early stop has left the others out."""
        return None

    def failure(self, unit: str, failure: Failure, message: str) -> tuple[Failure, str]:
        """Return the kind and the message of an attempt's failure."""
        return failure, message

    def spending(self, unit: str, own: Spending) -> Spending:
        """Return what a unit's work took, for the scores that read it."""
        return own

    def messages_in_turn(self, unit: str, member: str, turn: int) -> int | None:
        """Return how many messages a team member's turn must wait for, or None to take those that have come."""
        return None


class Replay(Live):
    """It needs no key, no person, no documents and no embedding server."""

    def __init__(self, recorded: RunFolder) -> None:
        self._project, self._state = recorded.project, recorded.state

    def _conversation(self, unit: str, role: str = MAIN_ROLE) -> Conversation:
        logs = self._state.results[unit].sessions if unit in self._state.results else {}
        log = self._project.root / logs.get(role, logs.get(format_1_role(role), ""))
        return Conversation.read(log, self._project.redact) if log.is_file() else Conversation("", "", [])

    def _add_sources(self, unit: str, sources: list[str]) -> None:
        sources[:] = self._state.results[unit].sources if unit in self._state.results else []

    def model(self, unit: str, role: str, workspace: Path, scripted: Callable[[], Responder]) -> Responder:
        past = self._conversation(unit, role)
        steps = (call for call in past.calls if not call.error and not call.compaction)
        summaries = (call for call in past.calls if call.compaction)

        def respond(request: Request) -> Reply:
            if not (call := next(summaries if "x-deepseek-harness-compact" in request.headers else steps, None)):
                raise TaskError(NO_REPLY)
            # Models write absolute paths, and the workspace is a new one.
            tools = [(tool.name, json.loads(tool.arguments.replace(past.cwd, str(workspace)))) for tool in call.tools]
            return Reply(call.text, tools, fault="cut" if call.cut_off else None, usage=call.tokens.model_dump())

        return respond

    async def decision(self, unit: str, ask: Callable[[], Awaitable[Event | None]]) -> Event | None:
        return self._state.decisions.get(unit)

    async def context(self, unit: str, prompt: str, sources: list[str], load: LoadContext) -> list[str]:
        self._add_sources(unit, sources)
        said = (text for call in self._conversation(unit).calls for who, text in call.heard if who == "user")
        return [next(said, "").rpartition(f"\n\n{prompt.rstrip()}")[0]]

    def tool(self, unit: str, name: str, sources: list[str], handler: ToolHandler) -> ToolHandler:
        self._add_sources(unit, sources)
        results = (tool.result for call in self._conversation(unit).calls for tool in call.tools if tool.name == name)

        async def answer(_: Any) -> str:
            return next(results, None) or ""

        return answer

    def versions(self, look: Callable[[], list[str]]) -> list[str]:
        return []

    def earlier_results(self, own: State) -> Iterable[Result]:
        return self._state.record.all_results

    def items_done(self, task: str) -> tuple[Container[str], int] | None:
        found = self._state.record.tasks.get(task)
        return ({result.key or "" for result in found.results}, found.planned) if found and found.planned else None

    def failure(self, unit: str, failure: Failure, message: str) -> tuple[Failure, str]:
        """Where the recording ends on a call that failed, fail as it did. Later tasks may read the message."""
        past, calls = self._state.results.get(unit), self._conversation(unit).calls
        if NO_REPLY in message and past and past.failure and past.error and calls and calls[-1].error:
            return past.failure, past.error
        return failure, message

    def spending(self, unit: str, own: Spending) -> Spending:
        return self._state.results[unit].spending if unit in self._state.results else own

    def messages_in_turn(self, unit: str, member: str, turn: int) -> int | None:
        board = self._state.boards.get(unit)
        return next(iter(board.members[member].turns[turn:]), None) if board else None
