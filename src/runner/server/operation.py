"""A turn or a pipeline in progress. It goes on whether or not a client is listening."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from runner.server.schemas import Usage
from runner.store.folder import RunFolder
from runner.store.journal import Event

Progress = tuple[str, dict[str, Any]]
# A listener that falls this far behind misses progress, but never the end.
MAX_UNREAD = 1000


class Operation:
    def __init__(self, session: str | None, run: Callable[[Operation], Awaitable[object]]) -> None:
        """Start `run` as a task. `session` is None for a pipeline."""
        self.session = session
        self.folder: RunFolder | None = None
        # Set once it has a folder, or has ended without one.
        self.started = asyncio.Event()
        self._listeners: set[asyncio.Queue[Progress | None]] = set()
        self.task = asyncio.ensure_future(run(self))
        self.task.add_done_callback(self._on_done)

    def on_start(self, folder: RunFolder) -> None:
        self.folder = folder
        self.started.set()

    def _on_done(self, _: object) -> None:
        self.started.set()
        for queue in self._listeners:
            queue.put_nowait(None)

    def cancel(self) -> None:
        if not self.task.cancelling():  # a second time would interrupt its clean-up
            self.task.cancel()

    async def wait_until_done(self) -> None:
        """Wait for the end, and raise the operation's error unless it was cancelled."""
        await asyncio.wait([self.task])
        if not self.task.cancelled():
            self.task.result()

    def on_event(self, folder: RunFolder, event: Event) -> None:
        if self._listeners and (progress := _to_progress(folder, event)):
            for queue in self._listeners:
                if queue.qsize() < MAX_UNREAD:
                    queue.put_nowait(progress)

    async def progress(self) -> AsyncIterator[Progress]:
        """Yield progress events, from `started` until the operation ends."""
        queue: asyncio.Queue[Progress | None] = asyncio.Queue()
        self._listeners.add(queue)
        is_over = self.task.done()
        try:
            await self.started.wait()
            if self.folder:
                yield "started", {"runId": self.folder.id}
            while not is_over and (progress := await queue.get()):
                yield progress
        finally:
            self._listeners.discard(queue)


def _to_progress(folder: RunFolder, event: Event) -> Progress | None:
    match event["type"]:
        case "attempt":
            return "task", {"task": event["task"], "status": "running"}
        case "task":
            return "task", {"task": event["task"], "status": event["status"]}
        case "tool" if event["tool"]:
            return "tool", {"task": event["task"], "tool": event["tool"]}
        case "spent":
            return "usage", Usage.of(folder.state.record).model_dump()
    return None
