"""Admits turns and pipelines, keeps track of them, and says how they ended."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from runner.chat.question import compose, question
from runner.chat.turns import Chat, check_message
from runner.config.compose import Composer
from runner.errors import UserError
from runner.launch.command import Command
from runner.launch.runner import Runner
from runner.project_dir import ProjectDir
from runner.server.operation import Operation
from runner.server.pipelines import PipelineCatalog
from runner.server.schemas import Answer, ApiError, Offer, Run, Usage
from runner.store.folder import Listener, RunFolder
from runner.store.index import find
from runner.store.journal import Event
from runner.store.named_sessions import TASK, NamedSession, check_name, new_name
from runner.store.records import MAIN_ROLE
from runner.store.sessionlog import Conversation

RUN_ID = re.compile(r"\d{6}-[0-9a-f]{9}", re.ASCII)
STOPPING = "the bridge is stopping. Try again when it is back."


class Bridge:
    """Runs clients' turns and pipelines with one fixed config. Call `warm_up` inside `async with bridge.runner`."""

    def __init__(
        self, project: ProjectDir, overrides: Sequence[str], workspace: str | None, listeners: Sequence[Listener]
    ) -> None:
        self.project = project
        self._composer = Composer(project)
        config = compose(self._composer, overrides)
        self._project_name, settings = config.choices.get("project"), config.settings()
        self.serve = settings.serve
        # Where it listens says nothing about a run.
        overrides = [each for each in overrides if not each.startswith(("serve.host=", "serve.port="))]
        self._session_template = NamedSession(name="", overrides=overrides, workspace=workspace)
        self._catalog = PipelineCatalog(self._composer, self.serve, overrides)
        self._build_lock = asyncio.Lock()
        self.runner = Runner(project)
        self.runner.listeners += [self._on_event, *listeners]
        self._chat = Chat(self.runner, self._composer, settings.concurrency)
        # All that has not ended, oldest first.
        self._operations: list[Operation] = []
        self._stopping = False

    async def warm_up(self) -> None:
        """Start the runtime, and find what is wrong with the config before a client does."""
        await self.runner.check(Command([question(self._composer, "hello", self._session_template)]))

    async def stop(self) -> None:
        self._stopping = True
        for operation in self._operations:
            operation.cancel()
        await asyncio.gather(*(operation.task for operation in self._operations), return_exceptions=True)

    def queue_turn(self, message: str, session_id: str | None) -> Operation:
        """Queue a turn."""
        check_message(message)
        name = check_name(session_id or new_name())
        if len(self._operations_of(name)) >= self.serve.max_session_turns:
            raise ApiError(429, "this session has too many turns waiting (serve.max_session_turns). Try again soon.")
        if len(self._operations) - len(self._operations_of(None)) >= self.serve.max_turns:
            raise ApiError(429, "too many turns are waiting (serve.max_turns). Try again soon.")
        session = self._session_template.model_copy(update={"name": name}, deep=True)
        return self._admit(name, lambda operation: self._chat.remote_turn(message, session, operation.on_start))

    async def answer(self, operation: Operation) -> Answer:
        """Wait for a turn. Raises ApiError unless it succeeds."""
        await operation.wait_until_done()
        fields: dict[str, Any] = {"session_id": operation.session}
        if operation.folder:
            record = operation.folder.state.record
            fields |= {"run_id": record.id, "usage": Usage.of(record)}
            if record.status == "succeeded":
                return Answer(reply=record.result, finish_reason="completed", sources=record.sources, **fields)
            if record.status == "failed":
                error = (record.error or "").removeprefix(f"{TASK}: ")
                partial = _partial_reply(operation.folder)
                reason = "error" if partial is None else "max-tokens"
                raise ApiError(502, error, finish_reason=reason, reply=partial, **fields)
        status, error = (503, STOPPING) if self._stopping else (409, "the turn was cancelled.")
        raise ApiError(status, error, finish_reason="cancelled", **fields)

    def current_turn(self, session_id: str) -> Operation | None:
        return next(iter(self._operations_of(session_id)), None)

    async def list_pipelines(self) -> list[Offer]:
        async with self._build_lock:
            return await asyncio.to_thread(list, self._catalog.list_pipelines())

    async def start(self, pipeline: str, inputs: Mapping[str, Any]) -> RunFolder:
        """Start a pipeline, and return once it has been checked and is running."""

        async def run(operation: Operation) -> None:
            async with self._build_lock:  # in a thread, because it copies the pipeline's files
                job = await asyncio.to_thread(self._catalog.job, pipeline, inputs)
            await self.runner.run(Command([job]), operation.on_start)

        if len(self._operations_of(None)) >= self.serve.max_pipelines:
            raise ApiError(429, "too many pipelines are running (serve.max_pipelines). Try again when one has ended.")
        operation = self._admit(None, run)
        await operation.started.wait()
        if operation.folder:
            return operation.folder
        await operation.wait_until_done()
        raise ApiError(503, STOPPING)

    def running(self, run_id: str) -> Operation | None:
        return next((each for each in self._operations if each.folder and each.folder.id == run_id), None)

    def folder(self, run_id: str) -> RunFolder:
        """Find a run by its whole id only, so that a client finds no run that it has not been told of."""
        if (operation := self.running(run_id)) and operation.folder:
            return operation.folder
        with suppress(UserError):
            if RUN_ID.fullmatch(run_id) and (folder := find(self.project, run_id)).read().project == self._project_name:
                return folder
        raise ApiError(404, "there is no run with that id.")

    def describe(self, folder: RunFolder) -> Run:
        """Return a run's state. One in progress is taken from memory, so that a poll need not read its journal."""
        return Run.of(folder.state.record if self.running(folder.id) else folder.read())

    def _operations_of(self, session: str | None) -> list[Operation]:
        return [operation for operation in self._operations if operation.session == session]

    def _admit(self, session: str | None, run: Callable[[Operation], Awaitable[object]]) -> Operation:
        if self._stopping:
            raise ApiError(503, STOPPING)
        self._operations.append(operation := Operation(session, run))
        operation.task.add_done_callback(lambda _: self._operations.remove(operation))
        return operation

    def _on_event(self, folder: RunFolder, event: Event) -> None:
        if operation := self.running(folder.id):
            operation.on_event(folder, event)


def _partial_reply(folder: RunFolder) -> str | None:
    """Return the partial reply, if the output limit cut it off."""
    result = folder.state.results.get(TASK)
    log = result and result.sessions.get(MAIN_ROLE)
    calls = Conversation.read(folder.project.root / log).calls if log else []
    return calls[-1].text if calls and calls[-1].cut_off else None
