"""Runtimes, shared by all sessions that agree on what is process-wide: plugin rows and the provider."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from runner.errors import UserError
from runner.harness.access import PROXY_VARIABLES, Access, command_variables, host_variables
from runner.harness.context_window import UNKNOWN_WINDOW, ask_window
from runner.harness.providers import KEY_VARIABLE, api_key, endpoint
from runner.harness.runtime import Runtime, process_config
from runner.harness.sandbox import Confinement
from runner.harness.scratch import Scratch
from runner.harness.shared_prefixes import SharedPrefixes
from runner.harness.throttle import Throttle
from runner.project_dir import ProjectDir
from runner.spec.agent import Agent, Model, Persona, Plugins, Sandbox, Skill
from runner.spec.base import digest
from runner.store.blobs import Blobs

RESCAN_SECONDS = 10


def minimal_agent(model: Model) -> Agent:
    """Return the smallest agent that a runtime can be started for."""
    rest = {"persona": Persona(prompt="none"), "plugins": Plugins(), "sandbox": Sandbox(mode="read-only")}
    return Agent.model_validate({"names": {"model": model.id}, "model": model, **rest})


class Pool:
    def __init__(self, project: ProjectDir) -> None:
        self.project = project
        self.scratch = Scratch()
        self.blobs = Blobs(project.state)
        self._runtimes: dict[str, tuple[Runtime, asyncio.Task[None]]] = {}
        self._prewarmed: dict[str, Runtime] = {}
        self._throttles: dict[str, Throttle] = defaultdict(Throttle)
        self._windows: dict[tuple[str, str], asyncio.Task[int | None]] = {}
        self.prefixes = SharedPrefixes()
        self._access: dict[Sandbox, tuple[object, Access]] = {}

    async def runtime(self, agent: Agent) -> Runtime:
        """Return a running process for this agent. One that has died is replaced."""
        key, create = self._key_and_factory(agent)
        if key not in self._runtimes or not self._runtimes[key][0].alive:
            runtime = self._prewarmed.pop(key, None) or create()
            self._runtimes[key] = runtime, asyncio.create_task(runtime.start())
        runtime, starting = self._runtimes[key]
        await asyncio.shield(starting)
        return runtime

    async def with_window(self, agent: Agent) -> Agent:
        """Return the agent with its model's real window in place of `auto`."""
        if (model := agent.model).context_window != "auto":
            return agent
        url, key = endpoint(model, self.project.environ), api_key(model, agent.names["model"], self.project.environ)
        if (url, model.id) not in self._windows:
            self._windows[url, model.id] = asyncio.create_task(asyncio.to_thread(ask_window, url, model.id, key))
        if (window := await asyncio.shield(self._windows[url, model.id])) is None:
            self._windows.pop((url, model.id), None)  # the next session asks again
        model = model.model_copy(update={"context_window": window or UNKNOWN_WINDOW})
        return agent.model_copy(update={"model": model})

    def prewarm(self, agent: Agent) -> None:
        """Start a process for this agent before there is an event loop."""
        key, create = self._key_and_factory(agent)
        self._prewarmed[key] = create()
        self._prewarmed[key].spawn()

    def kill_prewarmed(self) -> None:
        while self._prewarmed:
            self._prewarmed.popitem()[1].kill()

    def _key_and_factory(self, agent: Agent) -> tuple[str, Callable[[], Runtime]]:
        """Return the key of the runtime that an agent needs, and a function that creates it."""
        url, variables = endpoint(agent.model, self.project.environ), self._variables(agent)

        def create() -> Runtime:
            home, state = self.scratch.new_folder("runtime"), self.project.state / "runtime"
            runtime = Runtime(home, agent, url, variables, self._throttles[url], state)
            self.blobs.materialize(agent.plugin_files, runtime.profile)
            return runtime

        return digest([process_config(agent, url), variables]), create

    def _variables(self, agent: Agent) -> dict[str, str]:
        # Without keys, a plugin such as web search cannot spend during a scripted run.
        wanted = [name for name in agent.plugins.env if not (agent.model.provider == "demo" and name.endswith("_KEY"))]
        # An unconfined shell gets the runtime's variables. A confined one gets its own from `sandbox_exec`.
        unconfined = agent.sandbox if not agent.sandbox.confined else Sandbox(mode="read-only")
        return {
            **command_variables(self.project, unconfined),
            **host_variables(self.project, [*PROXY_VARIABLES, *wanted]),
            **self.scratch.mark,
            "HOME": str(Path.home()),
            "TMPDIR": str(self.scratch.root),
            KEY_VARIABLE: api_key(agent.model, agent.names["model"], self.project.environ),
        }

    def required_variable(self, name: str) -> str:
        if not self.project.environ.get(name):
            raise UserError(f"{name} is not set. Put {name}=... in .env.")
        return self.project.environ[name]

    def confinement(self, sandbox: Sandbox, workspace: Path) -> Confinement:
        # A folder is granted piece by piece, so a server has to look again for new files and new secrets.
        listing = {name for name in os.listdir(self.project.root) if "mlflow.db" not in name} if sandbox.read else None
        changed = listing and (listing, time.monotonic() // RESCAN_SECONDS)
        if sandbox not in self._access or self._access[sandbox][0] != changed:
            self._access[sandbox] = changed, Access.of(self.project, sandbox, self.scratch.root)
        return Confinement(self.project, sandbox, self._access[sandbox][1], workspace, self.scratch)

    async def confine_command(self, confinement: Confinement, argv: Sequence[str]) -> list[str]:
        """Return the command that runs `argv` inside the confinement."""
        if confinement.backend == "harness":  # only the runtime knows how its own sandbox is started
            policy = {"mode": confinement.sandbox.mode, "workspaceRoot": str(confinement.workspace)}
            agent = minimal_agent(Model(provider="demo", id="none", base_url="http://127.0.0.1"))
            argv = await (await self.runtime(agent)).command("confine", argv=list(argv), policy=policy)
        return [*confinement.command_prefix, *argv]

    def skill_folder(self, skill: Skill) -> Path:
        folder = self.scratch.root / f"skill-{digest(skill.files)[:16]}"
        if not folder.exists():
            self.blobs.materialize(skill.files, folder)
        return folder

    async def close(self) -> None:
        closing = []
        for runtime, starting in self._runtimes.values():
            if starting.done() and runtime.alive:
                closing.append(runtime.close())
            else:
                starting.cancel()
        await asyncio.gather(*closing, *(starting for _, starting in self._runtimes.values()), return_exceptions=True)
