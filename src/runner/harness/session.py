"""One conversation on a shared runtime, with its subagents."""

import asyncio
import json
import os
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.errors import TaskError, is_disk_full
from runner.graph.tool_schemas import portable_tool
from runner.harness import reaper
from runner.harness.model_calls import ModelCalls
from runner.harness.observer import Observer
from runner.harness.pool import Pool
from runner.harness.providers import context_window
from runner.harness.runtime import Message, Runtime
from runner.harness.sandbox import PATH_ARGUMENTS
from runner.harness.session_options import session_options, spill_folder
from runner.harness.shared_prefixes import prefix_key, wait_for_cache
from runner.harness.system_prompt import UNSENT_SOURCE
from runner.spec.agent import Agent
from runner.store.records import estimated_tokens
from runner.store.sessionlog import Entry, text_of

STOP_SECONDS = 2.0
MAX_START_SECONDS = 0.25
RESUMED = "(The work was stopped here, and resumed. The model is not told.)"
# A failure to answer one of these is a tool's error, which the model is told of.
TOOL_REQUESTS = ("tool", "stage", "commit")


@dataclass(frozen=True)
class Tool:
    """A tool that Python implements. A TaskError from `handle` goes back to the model as the tool's error."""

    name: str
    description: str
    parameters: dict[str, Any]
    handle: Callable[[Any], Awaitable[str]]
    # Whether a successful call ends the turn, which saves a model call.
    concludes: bool = False


@dataclass(frozen=True)
class Unfinished:
    """In place of a prompt: the turn that a session's seed ends in, which has taken this many steps."""

    steps: int


class Session:
    def __init__(
        self, pool: Pool, agent: Agent, workspace: Path, observer: Observer, tools: Sequence[Tool] = ()
    ) -> None:
        self.id = uuid.uuid4().hex
        self.agent = agent
        self._has_asked_window = agent.model.context_window == "auto"
        self.observer = observer
        self.tool_names: list[str] = []
        self._pool = pool
        self._tools = {tool.name: tool for tool in tools}
        self._confinement = pool.confinement(agent.sandbox, workspace)
        self._runtime: Runtime | None = None
        self._session_ids = {self.id}
        self._request_tasks: set[asyncio.Task[None]] = set()
        self._is_new = True
        self._used_shell = False
        self._start_timer: asyncio.TimerHandle | None = None
        self._stopping = False
        self._error: Exception | None = None
        self._text = ""
        self._end_reason: dict[str, Any] = {}

    @property
    def runtime(self) -> Runtime:
        assert self._runtime, "the session is not open"
        return self._runtime

    async def open(self, seed: list[Entry] | None = None) -> None:
        """Open the session, as a fork if `seed` has the events of a finished log. Always `close` after."""
        self.agent, self._is_new = await self._pool.with_window(self.agent), not seed
        self._runtime = await self._pool.runtime(self.agent)
        self._calls = ModelCalls(self.agent.model, self.runtime.throttle, self.observer, self._fail)
        self.runtime.receivers[self.id] = self._receive
        tools = [
            {"name": name, "concludes": tool.concludes, **portable_tool(tool.description, tool.parameters)}
            for name, tool in self._tools.items()
        ]
        spill = spill_folder(self.runtime.spill, self.id)
        settings = session_options(self._pool, self.agent, self._confinement, spill, list(self._tools))
        offered = await self.runtime.command("open", id=self.id, tools=tools, seed=seed or None, **settings)
        self.tool_names = [tool["name"] for tool in offered]
        if of_servers := [tool for tool in offered if tool["name"].startswith("mcp__") and "parameters" in tool]:
            definitions = {each["name"]: portable_tool(each["description"], each["parameters"]) for each in of_servers}
            await self.runtime.command("redefine", id=self.id, definitions=definitions)

    async def recall_files(self, seed: list[Entry]) -> None:
        """Mark the files that the seed's tools have read or written as seen. The harness changes no others."""
        workspace, paths = self._confinement.workspace, dict[str, str]()
        for entry in seed:
            if entry["type"] == "tool/call" and (argument := PATH_ARGUMENTS.get(entry["data"]["name"])):
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    paths[entry["data"]["callId"]] = os.path.realpath(
                        workspace / json.loads(entry["data"]["arguments"])[argument]
                    )
            elif entry["type"] == "tool/result" and entry["data"]["message"].get("isError"):
                paths.pop(entry["data"]["message"]["toolCallId"], None)
        if seen := sorted(
            {path for path in paths.values() if Path(path).is_relative_to(workspace) and os.path.isfile(path)}
        ):
            await self.runtime.command("observe", id=self.id, paths=seen)

    def attach(self, observer: Observer, tools: Sequence[Tool]) -> None:
        """Replace the observer and tool handlers between turns. The tools must be those it was opened with."""
        self.observer, self._tools = observer, {tool.name: tool for tool in tools}
        self._calls.observer = observer

    async def turn(self, prompt: str | Unfinished, max_steps: int) -> str:
        """Send a prompt, wait until the agent and its subagents are done, and return its last message."""
        self._calls.begin_turn(max_steps, 0 if isinstance(prompt, str) else prompt.steps)
        prompt, source = (prompt, "user") if isinstance(prompt, str) else (RESUMED, UNSENT_SOURCE)
        self._text, self._end_reason, self._stopping, self._error = "", {}, False, None
        self._check_fits(prompt)
        try:
            await self._wait_for_prefix(prompt)
            await self.runtime.start_slots.acquire()
            # A plugin may take its time before the first call, and must not hold up other sessions.
            self._start_timer = asyncio.get_running_loop().call_later(MAX_START_SECONDS, self._release_start_slot)
            await self.runtime.command("prompt", id=self.id, text=prompt, source=source)
        except asyncio.CancelledError:
            await self._stop("cancel")
            raise
        finally:
            self._release_start_slot()
            self._calls.release_prefix()
        if self._error:
            raise self._error
        self._check_end_reason()
        return self._text

    def _check_fits(self, prompt: str) -> None:
        """Refuse a prompt that is plainly larger than the window. Ollama would cut it without a word."""
        tokens, window = estimated_tokens(len(prompt.encode(errors="replace"))), context_window(self.agent.model)
        if self._has_asked_window and tokens > 1.25 * window:
            raise TaskError(
                f"the prompt has about {tokens:,} tokens, and the window for {self.agent.model.id} is {window:,}. "
                "Shorten it, or give the server a larger window. If it has one, set model.context_window."
            )

    async def _wait_for_prefix(self, prompt: str) -> None:
        is_new, self._is_new = self._is_new, False
        if is_new and (key := prefix_key(self.agent, self.tool_names, prompt)):
            cached, is_first = self._pool.prefixes.claim(key)
            if is_first:
                self._calls.prefix_cached = cached
            elif not cached.is_set():
                with self.observer.waiting():
                    await wait_for_cache(cached)

    def _release_start_slot(self) -> None:
        if self._start_timer:
            self._start_timer.cancel()
            self._start_timer = None
            self.runtime.start_slots.release()

    def _check_end_reason(self) -> None:
        kind = self._end_reason.get("kind")
        if kind == "max-tokens":
            raise TaskError("the reply was cut off at the output limit. Raise the model's max_tokens, or ask for less.")
        if kind == "error":
            raise self._calls.diagnose(self.id, self._end_reason["error"]).error
        if kind != "completed":
            raise TaskError(f"the agent's turn ended as '{kind}'.")

    async def _stop(self, command: str) -> None:
        self._abort()
        with suppress(TimeoutError, TaskError):
            await asyncio.wait_for(self.runtime.command(command, id=self.id), STOP_SECONDS)

    def _abort(self) -> None:
        self._stopping = True
        for task in self._request_tasks:
            task.cancel()
        if self._used_shell:  # the harness would first ask them to exit, and wait
            reaper.kill_marked(reaper.SESSION, *self._session_ids)

    def _fail(self, error: Exception) -> None:
        if not self._error:
            self._error = error
            self.runtime.notify("cancel", id=self.id, ticket=None)
            self._abort()

    async def close(self) -> None:
        try:
            if self._runtime:
                await self._stop("close")
        finally:
            if self._runtime:
                self.runtime.receivers.pop(self.id, None)
                self._calls.end_all()
            self._confinement.remove()

    def _receive(self, messages: list[Message]) -> None:
        kind, session_id = messages[0]["kind"], messages[0]["session"]
        try:
            if kind == "log":
                self._log(session_id, [message["entry"] for message in messages])
                return
            for message in messages:
                if kind in ("calling", "called"):
                    self._calls.update(message)
                else:
                    self._handle_request(message)
        except Exception as error:  # such as a full disk: `turn` raises it
            self._fail(error)

    def _log(self, session_id: str, entries: list[Entry]) -> None:
        self._session_ids.add(session_id)
        for entry in entries:
            if entry["type"] == "tool/call":
                self._used_shell |= entry["data"]["name"] == "bash"
            elif session_id == self.id and entry["type"] == "assistant/message":
                self._text = text_of(entry["data"]["message"])
            elif session_id == self.id and entry["type"] == "turn/end":
                self._end_reason = entry["data"]["reason"]
        self.observer.log(session_id, entries)

    def _handle_request(self, request: Message) -> None:
        """Handle a request from the adapter. Reply even when cancelled, because the runtime waits."""

        def reply(task: asyncio.Task[Any]) -> None:
            self._request_tasks.discard(task)
            error = TaskError("stopped") if task.cancelled() else task.exception()
            is_agents = isinstance(error, TaskError) and error.failure == "agent"
            for_the_model = is_agents and request["kind"] in TOOL_REQUESTS
            if isinstance(error, Exception) and not task.cancelled() and not for_the_model:
                self._fail(error)
            answer = {"error": str(error) or type(error).__name__} if error else {"value": task.result()}
            self.runtime.notify("answer", ticket=request["ticket"], **answer)

        task = asyncio.create_task(getattr(self, f"_on_{request['kind']}")(request))
        self._request_tasks.add(task)
        task.add_done_callback(reply)
        if self._stopping:
            task.cancel()

    async def _on_call(self, request: Message) -> dict[str, Any]:
        self._release_start_slot()
        return await self._calls.admit(request)

    async def _on_failed(self, request: Message) -> dict[str, str] | None:
        is_retried = await self._calls.should_retry(request, is_subagent=request["session"] != self.id)
        return {"kind": "retry"} if is_retried else None

    async def _on_guard(self, request: Message) -> str | None:
        return self._confinement.denial_reason(request["tool"], request.get("path"), request.get("command"))

    async def _on_stage(self, request: Message) -> str:
        return await _run_file_operation(self._confinement.stage, request["path"])

    async def _on_commit(self, request: Message) -> None:
        await _run_file_operation(self._confinement.commit, request["copy"], request["path"])

    async def _on_tool(self, request: Message) -> str:
        return await self._tools[request["tool"]].handle(_parse_arguments(request["args"]))


async def _run_file_operation[T](work: Callable[..., T], *paths: str) -> T:
    try:
        return await asyncio.to_thread(work, *paths)
    except OSError as error:
        if is_disk_full(error):
            raise
        raise TaskError(f"cannot write {paths[-1]}: {error.strerror}") from error


def _parse_arguments(text: str) -> Any:
    """Parse a tool's arguments. They come as text, so that too deep a value cannot end the runtime's stream."""
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        raise TaskError("The arguments are nested too deeply.") from None
