"""One turn of a conversation, as a run of a one-task pipeline."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from runner.chat.mentions import context_for
from runner.config.build import Builder, Inline
from runner.config.compose import AGENT_GROUPS, Composer
from runner.config.overrides import Override, quote
from runner.errors import UserError, unknown
from runner.spec.run import Job
from runner.store.files import locked
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.store.named_sessions import TASK, NamedSession, load_session, session_file
from runner.store.records import MAIN_ROLE
from runner.sweep.launcher import Launcher

PIPELINE = "ask"
LOCK_POLL_SECONDS = 0.05


class Chat:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._project = launcher.project
        self._composer = Composer(launcher.project)
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def turn(
        self,
        message: str,
        *,
        session: str | None = None,
        overrides: Sequence[str] = (),
        workspace: str | None = None,
        follow_up: bool = False,
        on_start: Callable[[RunFolder], None] | None = None,
    ) -> RunFolder:
        """Say one thing, after the session's earlier turns. Cancelling this interrupts the run.

        With `follow_up`, a new session called RUN:TASK starts from that task's conversation.
        """
        if not message.strip():
            raise UserError("the message is empty.")
        if session is None:
            return await self._run(
                message, NamedSession(name="", overrides=list(overrides), workspace=workspace), on_start
            )
        new = self._follow_up(session) if follow_up else NamedSession(name=session)
        async with self._in_order(new.name):
            stored = load_session(self._project, new.name) or new
            stored.overrides = _remembered(stored.overrides, overrides)
            stored.workspace = workspace or stored.workspace
            return await self._run(message, stored, on_start)

    @asynccontextmanager
    async def _in_order(self, name: str) -> AsyncIterator[None]:
        """First come, first served in this process, and one at a time across processes."""
        lock_file = session_file(self._project, name).with_suffix(".lock")
        async with self._queues.setdefault(name, asyncio.Lock()):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            with ExitStack() as held:
                while True:
                    try:
                        held.enter_context(locked(lock_file, patience=0))
                        break
                    except BlockingIOError:
                        await asyncio.sleep(LOCK_POLL_SECONDS)
                yield

    def _follow_up(self, name: str) -> NamedSession:
        run, _, unit = name.partition(":")
        folder = find(self._project, run)
        talked = {label: result for label, result in folder.state.results.items() if MAIN_ROLE in result.sessions}
        if unit not in talked:
            raise UserError(f"run {folder.id}: {unknown('agent task', unit, talked)}")
        spec, outputs = folder.spec(), folder.artifacts / unit
        names = {**spec.agent(talked[unit].task).names, "project": spec.choices.get("project", "")}
        # The run's own changes to its model, such as its address, hold for the follow-up too.
        changes = [
            each
            for each in spec.overrides
            if (g := each.partition(".")[0]) in AGENT_GROUPS and names[g] == spec.choices[g]
        ]
        return NamedSession(
            name=f"{folder.id}:{unit}",
            overrides=[
                *(f"{group}={quote(names[group])}" for group in (*AGENT_GROUPS, "project") if names[group]),
                *changes,
            ],
            origin_log=talked[unit].sessions[MAIN_ROLE],
            origin_outputs=self._project.show(outputs) if outputs.exists() else None,
        )

    async def _run(
        self, message: str, session: NamedSession, on_start: Callable[[RunFolder], None] | None
    ) -> RunFolder:
        job = self.job(message, session)
        await self._launcher.check([job])
        launch = self._launcher.create([job], sweep=False)
        with launch.top.held():
            if session.name:
                session.project = job.spec.choices.get("project")
                session.turns.append(str(launch.top.path.relative_to(self._project.outputs)))
                session.save(self._project)
            if on_start:
                on_start(launch.top)
            await self._launcher.run(launch)
        return launch.top

    def job(self, message: str, session: NamedSession) -> Job:
        overrides = [*self._from_environment(session.overrides), *session.overrides]
        config = self._composer.compose(overrides, {})
        named, settings = config.choices.get("project"), config.settings()
        if settings.repeats > 1 or any(Override.parse(each).key == "pipeline" for each in overrides):
            raise UserError("a question takes no `pipeline` and no `repeats`.")
        workspace = session.workspace or (settings.project and settings.project.workspace) or f"workspace/{named or ''}"
        prompt = "{{ inputs.message }}"
        if session.origin_outputs and not session.turns:
            prompt += "\n\n(You have a new workspace. The files that you handed in are in {{ inputs.outputs }}.)"
        pipeline = {
            "inputs": {"message": "", "workspace": "", "outputs": ""},
            "workspace": {"path": "{{ inputs.workspace }}"},
            "tasks": {TASK: {"prompt": prompt, "context": [each.plain() for each in context_for(message, config)]}},
        }
        readable = [".", *([session.origin_outputs] if session.origin_outputs else [])]
        inputs = {
            "message": message,
            "workspace": workspace,
            "outputs": str(self._project.root / (session.origin_outputs or "")),
        }
        overrides += [f"sandbox.read={quote([*config.get('sandbox').get('read', []), *readable])}"]
        job = Builder(self._project, self._composer).job(overrides, Inline(PIPELINE, pipeline, inputs))
        history = session.history(self._project)
        lasting = {"session": session.name or None, "history": {TASK: history} if history else {}}
        return Job(job.spec.model_copy(update=lasting), job.config)

    def _from_environment(self, overrides: Sequence[str]) -> list[str]:
        """The variables that scripts around the SDK use. They are defaults, so anything typed beats them."""
        typed = {Override.parse(each).key for each in overrides}
        defaults = []
        if (model := os.environ.get("DSH_MODEL", "").strip()) and not typed & {"model", "model.id", "agent"}:
            is_option = self._composer.file("model", model)
            defaults += [f"model={quote(model)}"] if is_option else ["model=deepseek-flash", f"model.id={quote(model)}"]
        if (persona := os.environ.get("DSH_SYSTEM_PROMPT", "").strip()) and not typed & {
            "persona",
            "persona.prompt",
            "agent",
        }:
            defaults.append(f"persona.prompt={quote(persona)}")
        return defaults


def _remembered(earlier: Sequence[str], now: Sequence[str]) -> list[str]:
    """Choosing another option of a group also drops the changes that were made to the old one."""
    keys = {Override.parse(each).key for each in now}
    keys |= set(AGENT_GROUPS) if "agent" in keys else set()
    kept = [each for each in earlier if not keys & {(key := Override.parse(each).key), key.partition(".")[0]}]
    return [*kept, *now]
