"""Lends folders to a run's attempts, and copies as few files as it can."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from runner.harness.scratch import Scratch
from runner.spec.base import Manifest
from runner.store.blobs import Blobs
from runner.store.files import remove_tree
from runner.workspaces.folder import Folder, TrackedFolder

MIN_FILES_TO_REUSE = 10


@dataclass
class _Shared:
    readers: int = 0
    folder: Folder | None = None
    filling: asyncio.Lock = field(default_factory=asyncio.Lock)
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)


class FolderPool:
    def __init__(self, scratch: Scratch, blobs: Blobs) -> None:
        self._scratch, self._blobs = scratch, blobs
        # Folders that attempts have finished with, and their tasks.
        self._used: dict[TrackedFolder, str] = {}
        self._empty: list[Folder] = []
        self._shared: dict[str, _Shared] = {}

    @asynccontextmanager
    async def private(self, manifest: Manifest, task: str = "", related: Collection[str] = ()) -> AsyncIterator[Folder]:
        """Lend a folder with these files. For a `task`, it starts from a used one, at best a `related` task's."""
        folder = TrackedFolder(self._scratch.new_folder("work"), self._blobs)
        is_reused, used = bool(task) and len(manifest) >= MIN_FILES_TO_REUSE, None
        if is_reused and self._used:
            del self._used[used := max(self._used, key=lambda each: self._used[each] in (task, *related))]
        try:
            if manifest:
                await asyncio.to_thread(folder.sync_to, manifest, used)
            yield folder
            self._used |= {folder: task} if is_reused else {}
        finally:
            if folder not in self._used:
                _discard(folder)

    @asynccontextmanager
    async def shared(self, key: str, manifest: Manifest, task: str) -> AsyncIterator[Folder]:
        """Lend one folder to all attempts that only read the same files. `key` is a hash of those."""
        entry = self._shared.setdefault(key, _Shared())
        entry.readers += 1
        try:
            async with entry.filling:
                entry.folder = entry.folder or await entry.resources.enter_async_context(self.private(manifest, task))
            view = Folder(entry.folder.path, self._blobs)
            view.manifest = manifest
            yield view
        finally:
            entry.readers -= 1
            if not entry.readers:
                await self._shared.pop(key).resources.aclose()

    @asynccontextmanager
    async def empty(self) -> AsyncIterator[Folder]:
        """Lend a folder to a score. Making and removing one takes longer than a quick function does."""
        folder = self._empty.pop() if self._empty else TrackedFolder(self._scratch.new_folder("work"), self._blobs)
        before = os.lstat(folder.path)[:2]
        try:
            yield folder
        finally:
            with suppress(OSError):
                if os.lstat(folder.path)[:2] == before and not os.listdir(folder.path):
                    self._empty.append(folder)
            if self._empty[-1:] != [folder]:
                _discard(folder)

    def close(self) -> None:
        for folder in (*self._used, *self._empty):
            _discard(folder)
        self._used, self._empty = {}, []


def _discard(folder: Folder) -> None:
    try:
        folder.path.rmdir()
    except OSError:
        asyncio.get_running_loop().run_in_executor(None, remove_tree, folder.path)
