"""The driver's end of one node's actor. It remembers what the node has, and sends each thing once."""

import asyncio
from collections.abc import Iterable
from typing import Any

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from runner.engine.context import Services
from runner.engine.provenance import versions
from runner.errors import UserError
from runner.executors.ray.bundle import RunBundle
from runner.executors.ray.file_chunks import blob_names, pack, unpack
from runner.executors.ray.node import Node
from runner.spec.base import Manifest
from runner.store.records import Result

SAME_EVERYWHERE = ("dsh-runner", "deepseek-harness-runtime-bin")
ACTOR_SETTINGS = {
    # The engine is written for asyncio's own loop.
    "RAY_USE_UVLOOP": "0",
    # Ray would also kill the reaper, which cleans up after an actor whose driver was killed.
    "RAY_kill_child_processes_on_worker_exit": "0",
}
# Attempts mostly wait for a model, so it reserves no CPU. It takes more calls at once than any `concurrency`
# allows, so that a stop never queues behind attempts.
ACTOR_OPTIONS = {"num_cpus": 0, "max_concurrency": 10_000, "runtime_env": {"env_vars": ACTOR_SETTINGS}}
_ACTOR: Any = ray.remote(Node)


class NodeClient:
    def __init__(self, services: Services, info: dict[str, Any]) -> None:
        """`info` is the node's entry in `ray.nodes()`."""
        self.id, self.cpus = info["NodeID"], info["Resources"]["CPU"]
        self.name = f"{info['NodeManagerHostname']}/{self.id[:6]}"
        self.attempts = 0
        # Run id -> the finished tasks that the node has been told of.
        self.runs: dict[str, set[str]] = {}
        self._root, self._blobs = services.project.root, services.blobs
        self._has: set[str] = set()
        self._project_files: Manifest = {}
        self._variables: dict[str, str | None] = {}
        # Whoever gets it next finds all that was sent before in place.
        self._sending = asyncio.Lock()
        there = NodeAffinitySchedulingStrategy(self.id, soft=False)
        self.actor = _ACTOR.options(**ACTOR_OPTIONS, scheduling_strategy=there).remote()

    async def start(self) -> None:
        try:
            theirs = await self.actor.start.remote()
        except RayActorError as error:
            if error.actor_init_failed:
                raise UserError(
                    "its Python cannot load dsh-runner. Install 'dsh-runner[ray]' beside its Ray."
                ) from error
            raise
        for name in SAME_EVERYWHERE:
            if theirs[name] != versions()[name]:
                raise UserError(f"it has {name} {theirs[name]}. Install {versions()[name]}, which this machine has.")

    async def check(self, bundle: RunBundle) -> None:
        """Raise UserError if the node cannot carry out such a run."""
        async with self._sending:
            await self._check(bundle)

    async def _check(self, bundle: RunBundle) -> None:
        if not bundle.variables.items() <= self._variables.items():
            await self.actor.set_variables.remote(bundle.variables)
            self._variables |= bundle.variables
        files = dict(bundle.project_files.items() - self._project_files.items())
        await self._send(self._stored([files, *bundle.spec.agent_files]))
        problem = await self.actor.check.remote(bundle.spec, files)
        self._project_files |= files
        if problem:
            raise UserError(problem)

    async def open_run(self, run_id: str, bundle: RunBundle, done: list[Result]) -> None:
        async with self._sending:
            if run_id not in self.runs:
                await self._check(bundle)
                await self._send(self._stored([*(s.files for s in bundle.spec.sources), *(r.contents for r in done)]))
                await self.actor.open_run.remote(run_id, bundle.spec, done)
                self.runs[run_id] = set()

    async def supply(self, run_id: str, finished: dict[str, Any], files: list[Manifest], logs: list[str]) -> None:
        """Send what an attempt reads of earlier tasks."""
        async with self._sending:
            await self._send({*self._stored(files), *logs})
            if news := {name: finished[name] for name in finished.keys() - self.runs[run_id]}:
                await self.actor.add_finished.remote(run_id, news)
                self.runs[run_id] |= news.keys()

    async def collect(self, files: Manifest, logs: Iterable[str]) -> None:
        """Bring back stored files and session logs. A judge's log may have been written anew since the last time."""
        if missing := (self._stored([files]) - self._has) | {*logs}:
            async for chunk in self.actor.fetch.remote(list(missing)):
                await asyncio.to_thread(unpack, self._root, await chunk)
            self._has |= missing

    def close_run(self, run_id: str) -> None:
        if self.runs.pop(run_id, None) is not None:
            self.actor.close_run.remote(run_id)

    def _stored(self, manifests: Iterable[Manifest]) -> set[str]:
        return blob_names(self._root, self._blobs, manifests)

    async def _send(self, names: set[str]) -> None:
        if missing := names - self._has:
            chunks = pack(self._root, missing)
            while chunk := await asyncio.to_thread(next, chunks, None):
                await self.actor.store.remote(chunk)
            self._has |= missing
