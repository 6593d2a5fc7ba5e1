"""The cluster's nodes as they come and go."""

import asyncio
import logging
import os
import socket
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError, RayError

from runner.engine.context import Services
from runner.errors import UserError
from runner.executors.ray.node_client import NodeClient

POLL_SECONDS = 2
CONNECT_SECONDS = 5
START_SECONDS = 120
CLOSE_SECONDS = 10
# A node whose actor keeps dying is left alone after this many.
MAX_STARTS = 3


class Cluster:
    def __init__(self, services: Services) -> None:
        self.clients: list[NodeClient] = []
        # What the user has not been told yet.
        self.notices: list[str] = []
        self._services = services
        self._starts: Counter[str] = Counter()
        # The nodes that have an actor, be it only starting.
        self._taken: dict[str, NodeClient] = {}
        self._connecting = asyncio.Lock()
        self._joined = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._owns_connection = not ray.is_initialized()

    async def connect(self, address: str | None) -> None:
        """Connect, and wait until every node that is there now has an actor, or has failed to start one."""
        async with self._connecting:
            if not ray.is_initialized():
                # In a thread also because Ray, in the main one, would take SIGTERM for itself.
                await asyncio.to_thread(_connect, address or os.environ.get("RAY_ADDRESS"))
            await self._look()
            self._watcher = self._watcher or asyncio.create_task(self._watch())
            await asyncio.gather(*self._tasks)

    async def least_busy(self) -> NodeClient:
        while not self.clients:
            self._joined.clear()
            await self._joined.wait()
        return min(self.clients, key=lambda client: (client.attempts + 1) / client.cpus)

    def drop(self, client: NodeClient, error: Exception) -> None:
        """Give a node no more work. Unless it is unfit, it gets a new actor if it is still there."""
        if self._taken.get(client.id) is client:
            del self._taken[client.id]
            self.clients = [each for each in self.clients if each is not client]
            ray.kill(client.actor)
            if isinstance(error, UserError):
                self._starts[client.id] = MAX_STARTS
                self.notices.append(f"node {client.name} is left out: {error}")
            else:
                self.notices.append(f"node {client.name} was lost: {str(error).strip().splitlines()[-1].strip()[:300]}")

    async def close(self) -> None:
        for task in filter(None, [self._watcher, *self._tasks]):
            task.cancel()
        with suppress(TimeoutError):
            closing = asyncio.gather(*(client.actor.close.remote() for client in self.clients), return_exceptions=True)
            await asyncio.wait_for(closing, CLOSE_SECONDS)
        for client in self._taken.values():
            ray.kill(client.actor)
        if self._owns_connection:
            await asyncio.to_thread(ray.shutdown)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(RayError):  # the head may come back
                await self._look()

    async def _look(self) -> None:
        for info in await asyncio.to_thread(ray.nodes):
            is_new = info["NodeID"] not in self._taken and self._starts[info["NodeID"]] < MAX_STARTS
            if is_new and info["Alive"] and info["Resources"].get("CPU"):
                client = self._taken[info["NodeID"]] = NodeClient(self._services, info)
                self._starts[client.id] += 1
                self._tasks.add(task := asyncio.create_task(self._join(client)))
                task.add_done_callback(self._tasks.discard)

    async def _join(self, client: NodeClient) -> None:
        try:
            await asyncio.wait_for(client.start(), START_SECONDS)
        except TimeoutError:
            self.drop(client, TimeoutError(f"it did not start an actor in {START_SECONDS} s."))
        except (RayError, UserError) as error:
            self.drop(client, error)
        else:
            self.clients.append(client)
            self._joined.set()


def _connect(address: str | None) -> None:
    """Join a cluster that is running. Ray by itself would start one, or try a dead address for minutes."""
    how = "Join this machine to the cluster with `ray start --address=HOST:PORT`, or start one with `ray start --head`."
    try:
        if address and address != "auto":
            head = urlsplit(f"//{address}")
            if "://" in address or not head.port:
                raise ValueError("write it as HOST:PORT, as `ray start` prints it")
            socket.create_connection((head.hostname, head.port), CONNECT_SECONDS).close()
        ray.init(address or "auto", logging_level=logging.ERROR, log_to_driver=False)
        # Ray prints the loss of a node on stdout, where our result goes, and has no public switch for that.
        ray._private.worker._worker_logs_enabled = False
    except AuthenticationError as error:
        raise UserError(f"the Ray cluster wants its token, in RAY_AUTH_TOKEN or ~/.ray/auth_token. {error}") from error
    except (OSError, ValueError, RayError) as error:
        if not address or address == "auto":
            raise UserError(f"executor=ray found no Ray cluster. {how}") from error
        raise UserError(f"cannot reach a Ray cluster at {address}: {str(error).rstrip('.')}. {how}") from error
