"""Runs a conversation's turns in order, each as a run of its own."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, nullcontext
from weakref import WeakValueDictionary

from runner.chat.history import FOLLOW_UP, PAST_TASK, find_past_task
from runner.chat.question import follow_up_session, question
from runner.config.compose import AGENT_GROUPS, Composer
from runner.config.overrides import Override, quote
from runner.errors import UserError
from runner.launch.command import Command
from runner.launch.runner import OnStart, Runner
from runner.spec.run import Job
from runner.store.folder import RunFolder
from runner.store.named_sessions import NamedSession, load_session, new_name, session_lock

LOCK_POLL_SECONDS = 0.05


class Chat:
    def __init__(self, runner: Runner, composer: Composer | None = None, max_concurrent: int | None = None) -> None:
        self._runner = runner
        self._project = runner.project
        self._composer = composer or Composer(runner.project)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(max_concurrent) if max_concurrent else nullcontext()

    async def turn(
        self,
        message: str,
        *,
        session: str | None = None,
        overrides: Sequence[str] = (),
        workspace: str | None = None,
        reset_overrides: bool = False,
        on_start: OnStart | None = None,
    ) -> RunFolder:
        """Send one message, after the session's earlier turns. Cancelling this interrupts the run.

        The session remembers `overrides` and `workspace`. `reset_overrides` first drops its earlier ones.
        """
        check_message(message)
        new = self._new_session(new_name() if session is None else session)
        async with self._lock_session(new.name):
            stored = load_session(self._project, new.name) or new
            if reset_overrides:
                stored.overrides, stored.project = [], None
            stored.overrides = _merge_overrides(stored.overrides, overrides)
            if stored.project and all(Override.parse(each).key != "project" for each in stored.overrides):
                stored.overrides.append(f"project={quote(stored.project)}")
            stored.workspace = workspace or stored.workspace
            return await self._run(question(self._composer, message, stored), stored, on_start)

    async def remote_turn(self, message: str, pinned: NamedSession, on_start: OnStart) -> RunFolder:
        """Send a message for a sender who may choose no settings: all but the history comes from `pinned`.

        What the session remembers does not apply, or naming it would be a way to pick its sandbox.
        """
        async with self._lock_session(pinned.name):
            stored = load_session(self._project, pinned.name) or pinned
            if FOLLOW_UP.fullmatch(pinned.name):
                raise UserError("ids of the form RUN:TASK are kept for `ask --session-id`. Choose another.")
            job = question(self._composer, message, pinned.model_copy(update={"turns": stored.turns}))
            return await self._run(job, stored, on_start)

    def _new_session(self, name: str) -> NamedSession:
        """Return the session to start from if none with this name is stored."""
        if PAST_TASK.fullmatch(name) and not load_session(self._project, name):
            return follow_up_session(self._composer, *find_past_task(self._project, name))
        return NamedSession(name=name)

    @asynccontextmanager
    async def _lock_session(self, name: str) -> AsyncIterator[None]:
        """Lock a session for one turn: in order of arrival in this process, and one at a time across processes."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            with ExitStack() as stack:
                while True:
                    try:
                        stack.enter_context(session_lock(self._project, name))
                        break
                    except BlockingIOError:
                        await asyncio.sleep(LOCK_POLL_SECONDS)
                async with self._slots:
                    yield

    async def _run(self, job: Job, session: NamedSession, on_start: OnStart | None) -> RunFolder:
        project_name = job.spec.choices.get("project")
        if session.project not in (None, project_name):
            raise UserError(f"the session '{session.name}' belongs to the project '{session.project}'. Use another id.")

        def add_turn(folder: RunFolder) -> None:
            session.project = project_name
            session.turns.append(str(folder.path.relative_to(self._project.outputs)))
            session.save(self._project)
            if on_start:
                on_start(folder)

        return await self._runner.run(Command([job]), add_turn)


def check_message(message: str) -> str:
    if not message.strip():
        raise UserError("the message is empty.")
    if message != message.encode(errors="replace").decode():
        raise UserError("the message is not UTF-8. Set the terminal or the client to UTF-8.")
    return message


def _merge_overrides(earlier: Sequence[str], now: Sequence[str]) -> list[str]:
    """Add overrides to a session's earlier ones. A group's new option drops the changes made to its old one."""
    keys = {Override.parse(each).key for each in now}
    keys |= set(AGENT_GROUPS) if "agent" in keys else set()
    kept = [each for each in earlier if not keys & {(key := Override.parse(each).key), key.partition(".")[0]}]
    return [*kept, *now]
