"""A folder for each attempt, with the pipeline's files, whatever the task's ancestors left, and its own files."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from runner.errors import TaskError
from runner.spec.base import Manifest, digest
from runner.store.folder import RunFolder
from runner.store.records import Result
from runner.workspaces.base import Workspaces
from runner.workspaces.folder import Folder, TrackedFolder, apply_changes, discard, overlay, temporary_folder

# Path -> the last task that wrote it on each branch -> what that task left there.
Writes = dict[str, dict[str, str | None]]
MIN_FILES_TO_REUSE = 10


class SeparateWorkspaces(Workspaces):
    cacheable = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._base_hash = digest(self.base)
        # Folders that attempts have finished with, and their tasks.
        self._used: dict[TrackedFolder, str] = {}
        self._empty: list[Folder] = []
        self._after: dict[str, Writes] = {}
        self._readers = Counter(need for needs in self.graph.needs.values() for need in needs)

    def fingerprint(self, task: str) -> str:
        changes = self.inherited[task] = {}
        for path, writers in self._before(task).items():
            if len(set(writers.values())) > 1:
                names = " and ".join(f"'{name}'" for name in sorted(writers))
                raise TaskError(f"{names} left different versions of {path}. Have each write a file of its own.")
            changes[path] = next(iter(writers.values()))
        return digest([self._base_hash, changes])

    def _before(self, task: str) -> Writes:
        merged: Writes = {}
        for need in self.graph.needs[task]:
            for path, writers in self._after[need].items():
                both = {**merged[path], **writers} if path in merged else writers
                merged[path] = both if len(both) == 1 else self._latest(both)
        return merged

    def _latest(self, writers: dict[str, str | None]) -> dict[str, str | None]:
        return {name: left for name, left in writers.items() if not any(self.graph.precedes(name, w) for w in writers)}

    def finished(self, task: str, results: list[Result]) -> None:
        if self._readers[task]:
            writes = self._after[task] = self._before(task)
            for result in (result for result in results if result.status == "succeeded"):
                if result.key is None:
                    writes |= {path: {task: entry} for path, entry in result.files.items()}
                else:
                    writes |= {f"{result.unit}/{path}": {task: entry} for path, entry in result.files.items() if entry}
        self.inherited.pop(task, None)
        for need in self.graph.needs[task]:
            self._readers[need] -= 1
            if not self._readers[need]:
                del self._after[need]

    def open(self, task: str, own: Manifest, *, writes: bool) -> AbstractAsyncContextManager[Folder]:
        manifest = overlay(apply_changes(self.base, self.inherited[task]), own)
        if len(manifest) < MIN_FILES_TO_REUSE:
            return temporary_folder(self.scratch.new_path("work"), self.blobs, manifest)
        return self._reusing_files(task, manifest)

    @asynccontextmanager
    async def _reusing_files(self, task: str, manifest: Manifest) -> AsyncIterator[Folder]:
        folder = TrackedFolder(self.scratch.new_path("work"), self.blobs)
        try:
            if self._used:
                related = {task, *self.graph.needs[task]}
                del self._used[used := max(self._used, key=lambda each: self._used[each] in related)]
                await asyncio.to_thread(folder.reuse_files, used)
            await asyncio.to_thread(folder.sync_to, manifest)
            yield folder
        except BaseException:
            discard(folder)
            raise
        self._used[folder] = task

    @asynccontextmanager
    async def _empty_folder(self) -> AsyncIterator[Folder]:
        """Lend a folder to a score. Making and removing one takes longer than a quick function does."""
        folder = self._empty.pop() if self._empty else TrackedFolder(self.scratch.new_folder("work"), self.blobs)
        before = os.lstat(folder.path)[:2]
        try:
            yield folder
        finally:
            with suppress(OSError):
                if os.lstat(folder.path)[:2] == before and not os.listdir(folder.path):
                    self._empty.append(folder)
            if self._empty[-1:] != [folder]:
                discard(folder)

    async def close(self, folder: RunFolder) -> None:
        while self._empty:
            discard(self._empty.pop())
        while self._used:
            discard(self._used.popitem()[0])

    @asynccontextmanager
    async def reopen(self, result: Result, own: Manifest) -> AsyncIterator[Folder]:
        is_empty = not (self.base or self.inherited[result.task] or own or result.files)
        async with self._empty_folder() if is_empty else self.open(result.task, own, writes=True) as folder:
            if result.files:
                await asyncio.to_thread(folder.restore, result.files)
            yield folder
