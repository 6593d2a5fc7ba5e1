"""Gives each attempt to a node, and to another if that one is lost."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from ray.exceptions import RayError, RayTaskError

from runner.engine.attempt import attempt_unit, may_write
from runner.engine.batch import Stop
from runner.engine.context import RunContext
from runner.engine.services import Services
from runner.engine.unit import Unit
from runner.engine.workspaces.turns import Turns
from runner.errors import TaskError, UserError
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.files import is_disk_full
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.records import Result
from runner.sweep.cluster.link import Link
from runner.sweep.cluster.needs import Brief, Needs, goes_to_nodes
from runner.sweep.cluster.nodes import Nodes
from runner.sweep.cluster.remote import RemoteAttempt


@dataclass
class _Run:
    brief: Brief
    # A git workspace is one folder. Its tasks take turns on one node, and `done` rebuilds it on another.
    done: list[Result]
    turns: Turns = field(default_factory=Turns)
    home: Link | None = None


class Cluster:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._nodes = Nodes(services)
        self._needs = Needs(services)
        self._runs: dict[str, _Run] = {}

    async def check(self, specs: Sequence[RunSpec]) -> None:
        """The preflight, on every node. Raises UserError if none passes it."""
        nodes, self._needs = self._nodes, Needs(self._services)
        distinct = {_demands(spec): spec for spec in {id(spec.agents): spec for spec in specs}.values()}
        briefs = await asyncio.to_thread(list, map(self._needs.brief, distinct.values()))
        await nodes.connect(specs[0].settings.executor.address)
        if not (links := list(nodes.links)):
            why = " ".join(nodes.news) or "None has a CPU: start one without --num-cpus=0."
            raise UserError(f"the Ray cluster has no node to work on. {why}")
        problems = await asyncio.gather(*(_problem(link, briefs) for link in links))
        for link, problem in zip(links, problems, strict=True):
            # What no node can do is the run's fault, and they stay fit for other runs.
            if isinstance(problem, RayError) or (problem and not all(problems)):
                nodes.drop(link, problem)
        if all(problems):
            raise UserError(f"on node {links[0].name}: {problems[0]}")

    async def attempt(self, unit: Unit, fingerprint: str, is_retry: bool) -> tuple[Result, bool]:
        """As `attempt_unit`. A lost node counts as a runtime that died, so it uses up no retry."""
        run = unit.run
        if not goes_to_nodes(run.spec):
            return await attempt_unit(unit, fingerprint, is_retry)
        state = self._state(run)
        turn = state.turns.take(writes=may_write(unit)) if run.spec.workspace else nullcontext()
        async with run.clock.slot(run.batch.slots), turn:
            while True:
                link = await self._pick(run, state)
                link.attempts += 1
                try:
                    result, died = await self._attempt_on(link, RemoteAttempt(link, unit, fingerprint), state)
                except (RayError, UserError) as error:  # before it began
                    self._lose(link, error)
                    continue
                finally:
                    link.attempts -= 1
                    self._tell(run)
                if result.status == "succeeded":
                    run.workspaces.accept(result)
                    state.done += [result] if run.spec.workspace else []
                return result, died

    async def close(self) -> None:
        await self._nodes.close()

    async def _attempt_on(self, link: Link, remote: RemoteAttempt, state: _Run) -> tuple[Result, bool]:
        await link.open_run(remote.unit.run.folder.id, state.brief, state.done)
        await remote.supply()
        try:
            return await remote.make()
        except RayError as error:
            self._lose(link, error)
            return remote.unheard_of(f"node {link.name} was lost"), True

    def _state(self, run: RunContext) -> _Run:
        def release(folder: RunFolder, event: Event) -> None:
            if event["type"] == "finished" and self._runs.pop(folder.id, None):
                for link in self._nodes.links:
                    link.close_run(folder.id)

        if run.folder.id not in self._runs:
            try:
                brief = self._needs.brief(run.spec)
            except UserError as error:
                raise TaskError(str(error)) from error
            self._runs[run.folder.id] = _Run(brief, list(run.kept.values()) if run.spec.workspace else [])
            run.folder.listeners.append(release)
        return self._runs[run.folder.id]

    async def _pick(self, run: RunContext, state: _Run) -> Link:
        patience = run.spec.settings.executor.wait
        try:
            async with asyncio.timeout(patience):
                link = await self._nodes.least_busy()
        except TimeoutError:
            why = f"the Ray cluster has had no node for {patience:g} s. Start one, then resume."
            run.batch.stop(Stop("failed", why))
            raise asyncio.CancelledError from None
        if run.spec.workspace and state.home not in self._nodes.links:
            state.home = link
        return state.home or link

    def _lose(self, link: Link, error: Exception) -> None:
        if isinstance(error, RayTaskError):  # the node is there, and our own code has failed on it
            if not is_disk_full(error.cause):
                raise error
            error = UserError("its disk is full.")
        self._nodes.drop(link, error)

    def _tell(self, run: RunContext) -> None:
        while self._nodes.news:
            run.folder.announce({"type": "notice", "text": self._nodes.news.pop(0)})


async def _problem(link: Link, briefs: list[Brief]) -> Exception | None:
    try:
        for brief in briefs:
            await link.check(brief)
    except (RayError, UserError) as error:
        return error
    return None


def _demands(spec: RunSpec) -> str:
    """What a run asks of a machine. Personas and inputs ask nothing."""
    agents = sorted({digest(agent.plain(exclude={"names", "persona"})) for agent in spec.agents.values()})
    sandboxes = [sandbox.plain() for sandbox in spec.sandboxes.values()]
    return digest([agents, sandboxes, spec.code, spec.settings.executor.files, spec.workspace and spec.workspace.path])
