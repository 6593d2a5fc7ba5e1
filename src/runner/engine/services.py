"""What all runs in this process share."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property

from runner import workers
from runner.engine.manifest import git_commit
from runner.errors import TaskError
from runner.harness.idle_sessions import IdleSessions
from runner.harness.pool import Pool
from runner.mock_model.messages import Reply, Request
from runner.mock_model.server import MockModelServer, Responder
from runner.project_dir import ProjectDir
from runner.spec.agent import Agent
from runner.store.cache import Cache
from runner.store.folder import RunFolder
from runner.store.records import Usage

# Asks a person: (run id, task, question) -> (approved, comment), or None for no answer yet.
Approver = Callable[[str, str, str], Awaitable[tuple[bool, str] | None]]


class Services:
    def __init__(self, project: ProjectDir, approver: Approver | None = None, pool: Pool | None = None) -> None:
        self.project = project
        self.approver = approver
        self.pool = pool or Pool(project)
        self.blobs, self.scratch = self.pool.blobs, self.pool.scratch
        self.cache = Cache(project, self.blobs)
        self.idle_sessions = IdleSessions()
        # The agents and sandboxes that have passed the preflight.
        self.checked: set[str] = set()
        # What indexing has cost since the last run was charged for it.
        self.indexing = Usage()
        # Session id -> who answers its model calls, in a scripted or replayed run.
        self.responders: dict[str, Responder] = {}

    @cached_property
    def commit(self) -> str | None:
        return git_commit(self.project.root)

    @cached_property
    def _mock_server(self) -> MockModelServer:
        return MockModelServer(self._respond)

    def _respond(self, request: Request) -> Reply:
        if responder := self.responders.get(request.session):
            return responder(request)
        raise TaskError("no script is bound to this session")

    def with_model_address(self, agent: Agent) -> Agent:
        """Return the agent, with the scripted model's address filled in."""
        if agent.model.provider != "demo":
            return agent
        model = agent.model.model_copy(update={"base_url": self._mock_server.url, "api_key_env": None})
        return agent.model_copy(update={"model": model})

    def charge_indexing(self, folder: RunFolder) -> None:
        if self.indexing.calls:
            usage, self.indexing = self.indexing, Usage()
            folder.append("indexed", usage=usage.model_dump())

    async def close(self) -> None:
        await self.idle_sessions.close()
        await self.pool.close()
        if "_mock_server" in self.__dict__:
            await asyncio.to_thread(self._mock_server.close)
        workers.close()
        self.scratch.close()
