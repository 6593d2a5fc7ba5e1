"""Gives each attempt to a node, and to another if that one is lost."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ray.exceptions import RayError, RayTaskError

from runner.engine.budget_scope import Stop
from runner.engine.context import RunContext, Services
from runner.engine.run_unit import Mode
from runner.engine.unit import Unit
from runner.errors import TaskError, UserError, is_disk_full
from runner.executors.ray.bundle import Bundler, RunBundle
from runner.executors.ray.cluster import Cluster
from runner.executors.ray.node_client import NodeClient
from runner.executors.ray.remote_attempt import RemoteAttempt
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import Result


@dataclass
class _Run:
    bundle: RunBundle
    # A git workspace is one folder. Its tasks take turns on one node, and `done` rebuilds it on another.
    done: list[Result]
    home: NodeClient | None = None


class Dispatcher:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._cluster = Cluster(services)
        self._bundler = Bundler(services)
        self._runs: dict[str, _Run] = {}

    async def check(self, specs: Sequence[RunSpec]) -> None:
        """Run the preflight on every node. Raises UserError if none passes it."""
        cluster, self._bundler = self._cluster, Bundler(self._services)
        distinct = {_requirements(spec): spec for spec in {id(spec.agents): spec for spec in specs}.values()}
        bundles = await asyncio.to_thread(list, map(self._bundler.bundle, distinct.values()))
        await cluster.connect(specs[0].settings.executor.address)
        if not (clients := list(cluster.clients)):
            why = " ".join(cluster.notices) or "None has a CPU: start one without --num-cpus=0."
            raise UserError(f"the Ray cluster has no node to work on. {why}")
        problems = await asyncio.gather(*(_problem(client, bundles) for client in clients))
        for client, problem in zip(clients, problems, strict=True):
            # What no node can do is the run's fault, and they stay fit for other runs.
            if isinstance(problem, RayError) or (problem and not all(problems)):
                cluster.drop(client, problem)
        if all(problems):
            raise UserError(f"on node {clients[0].name}: {problems[0]}")

    async def run_attempt(self, unit: Unit, mode: Mode) -> bool:
        """Make one attempt on a node. A lost node counts as a runtime that died, so it uses up no retry."""
        run, state = unit.run, self._state(unit.run)
        while True:
            client = await self._pick(run, state)
            remote = RemoteAttempt(client, unit, mode, state.done)
            client.attempts += 1
            try:
                await client.open_run(run.folder.id, state.bundle, state.done)
                return await remote.run()
            except (RayError, UserError) as error:
                self._lose(client, error)
                if remote.has_begun:
                    remote.record_loss(f"node {client.name} was lost")
                    return True
            finally:
                client.attempts -= 1
                while self._cluster.notices:
                    run.folder.announce({"type": "notice", "text": self._cluster.notices.pop(0)})

    async def close(self) -> None:
        await self._cluster.close()

    def _state(self, run: RunContext) -> _Run:
        def release(folder: RunFolder, event: Event) -> None:
            if event["type"] == "finished" and self._runs.pop(folder.id, None):
                for client in self._cluster.clients:
                    client.close_run(folder.id)

        if run.folder.id not in self._runs:
            try:
                bundle = self._bundler.bundle(run.whole_spec)
            except UserError as error:
                raise TaskError(str(error)) from error
            self._runs[run.folder.id] = _Run(bundle, list(run.kept.values()) if run.spec.workspace else [])
            run.folder.listeners.append(release)
        return self._runs[run.folder.id]

    async def _pick(self, run: RunContext, state: _Run) -> NodeClient:
        timeout = run.spec.settings.executor.wait
        try:
            async with asyncio.timeout(timeout):
                client = await self._cluster.least_busy()
        except TimeoutError:
            why = f"the Ray cluster has had no node for {timeout:g} s. Start one, then resume."
            run.batch.stop(Stop("failed", why))
            raise asyncio.CancelledError from None
        if run.spec.workspace and state.home not in self._cluster.clients:
            state.home = client
        return state.home or client

    def _lose(self, client: NodeClient, error: Exception) -> None:
        if isinstance(error, RayTaskError):  # the node is there, and our own code has failed on it
            if not is_disk_full(error.cause):
                raise error
            error = UserError("its disk is full.")
        self._cluster.drop(client, error)


async def _problem(client: NodeClient, bundles: list[RunBundle]) -> Exception | None:
    try:
        for bundle in bundles:
            await client.check(bundle)
    except (RayError, UserError) as error:
        return error
    return None


def _requirements(spec: RunSpec) -> str:
    """Hash what a run asks of a machine. Personas and inputs ask nothing."""
    agents = sorted({digest(agent.plain(exclude={"names", "persona"})) for agent in spec.agents.values()})
    sandboxes = [sandbox.plain() for sandbox in spec.sandboxes.values()]
    return digest([agents, sandboxes, spec.code, spec.settings.executor.files, spec.workspace and spec.workspace.path])
