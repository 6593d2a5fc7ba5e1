"""What a run needs on a node besides its spec, and which runs need more than can be sent."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dotenv import dotenv_values

from runner.engine.context import Services
from runner.errors import UserError
from runner.harness.access import PASSED_VARIABLES, PROXY_VARIABLES
from runner.spec.agent import Sandbox
from runner.spec.base import Manifest, digest
from runner.spec.run import RunSpec
from runner.store.snapshots import Snapshots, is_environment
from runner.text import read_text
from runner.workspaces.git import init_repository

# These describe a machine, so a node keeps its own.
OWN_VARIABLES = {"HOME", "TMPDIR", *PASSED_VARIABLES, *PROXY_VARIABLES}


def local_only_reason(spec: RunSpec) -> str | None:
    """Say what keeps a run here: state in the project that changes while it runs, or is too large to send."""
    attachments = [each for task in spec.pipeline.all_tasks().values() for each in task.uses.attachments]
    possible = {
        "is a replay": spec.replay_of,
        "continues a persistent session": spec.session or spec.history,
        "works in place": spec.in_place is not None,
        "belongs to a named project": spec.settings.project,
        "reads knowledge or sessions": spec.knowledge or not all(each.file for each in attachments),
        "may write in the project": any(_in_project(path) for box in _sandboxes(spec) for path in box.write),
        "has a team task": spec.teams,
    }
    return next((reason for reason, holds in possible.items() if holds), None)


@dataclass(frozen=True)
class RunBundle:
    """All that a node is told of a run before its first attempt."""

    spec: RunSpec
    # None for a variable that is not set here, and so must not be set there.
    variables: dict[str, str | None]
    # What the node's copy of the project folder must hold.
    project_files: Manifest


class Bundler:
    """Reads each of the project's files once, so that all nodes get the same."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._root = services.project.root
        self._snapshots = Snapshots(services.project, services.blobs)
        self._histories: dict[str, Manifest] = {}

    def bundle(self, spec: RunSpec) -> RunBundle:
        files: Manifest = {}
        for path in self._paths(spec):
            files |= self._snapshots.take(path).mounted_at(path)
        files.pop(".", None)
        if spec.workspace:
            home = f"outputs/repositories/{digest(spec.workspace.path)}"
            files |= self._history(spec.workspace.path, home)
            spec = spec.model_copy(update={"workspace": spec.workspace.model_copy(update={"path": home})})
        names, environ = set(self._variables(spec)) - OWN_VARIABLES, self._services.project.environ
        return RunBundle(spec, {name: environ.get(name) for name in names}, files)

    def _paths(self, spec: RunSpec) -> Iterator[str]:
        for path in spec.settings.executor.files:
            if not _in_project(path):
                raise UserError(f"executor.files: {path} must be a relative path inside the project.")
            yield path
        servers = [server for agent in spec.agents.values() for server in agent.mcp.values() if server.command]
        named = [path for box in _sandboxes(spec) for path in box.read]
        named += [word for server in servers for word in (server.command or "", *server.args)]
        yield from (path for path in named if _in_project(path) and os.path.exists(self._root / path))
        if spec.code or servers:
            yield from self._modules

    @cached_property
    def _modules(self) -> list[str]:
        private, found = self._services.project.private_paths(), []
        for name, folders, files in os.walk(self._root):
            here = Path(name)
            folders[:] = [f for f in folders if not (f[0] == "." or here / f in private or is_environment(here / f))]
            found += [here / file for file in files if file.endswith(".py")]
        return [str(path.relative_to(self._root)) for path in found if path.is_file()]

    def _history(self, written: str, home: str) -> Manifest:
        """Return a copy of a git workspace's repository, for the node to clone."""
        if written not in self._histories:
            source, files = self._services.project.locate(written).resolve(), {}
            if (source / ".git").exists():
                init_repository(copy := self._services.scratch.new_folder("history"), source)
                files = self._snapshots.take(str(copy / ".git")).mounted_at(f"{home}/.git")
            self._histories[written] = files
        return self._histories[written]

    def _variables(self, spec: RunSpec) -> Iterator[str]:
        yield "DEEPSEEK_BASE_URL"
        yield from (name for box in _sandboxes(spec) for name in box.env)
        for agent in spec.agents.values():
            yield from (*agent.key_variables, *agent.plugins.env)
        if spec.code and (self._root / ".env").is_file():  # a function may read any of it
            yield from dotenv_values(stream=io.StringIO(read_text(self._root / ".env")))


def _sandboxes(spec: RunSpec) -> list[Sandbox]:
    return [*spec.sandboxes.values(), *(agent.sandbox for agent in spec.agents.values())]


def _in_project(path: str) -> bool:
    return bool(path) and os.path.normpath(path).partition("/")[0] not in ("", "..", "~")
