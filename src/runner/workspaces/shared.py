"""One folder for the whole run: a private clone, or the user's own. Tasks that may write take turns."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cached_property
from itertools import permutations, takewhile

from runner.spec.base import Manifest
from runner.store.blobs import hashes
from runner.store.files import remove_tree, replacing
from runner.store.folder import RunFolder
from runner.store.records import Result, task_of
from runner.workspaces.base import OwnFiles, ReadWriteLock, Workspaces, withhold_secrets
from runner.workspaces.folder import Folder, TrackedFolder, apply_changes
from runner.workspaces.git import init_repository, patch


class InPlaceWorkspace(Workspaces):
    @cached_property
    def _folder(self) -> Folder:
        return Folder(self.project.locate(self.spec.in_place or "").resolve(), self.blobs)

    def lock(self, *, writes: bool) -> AbstractAsyncContextManager[None]:
        return self.locks[self._folder.path].take(writes=writes)

    def open(self, task: str, own: OwnFiles, *, writes: bool) -> AbstractAsyncContextManager[Folder]:
        self._folder.path.mkdir(parents=True, exist_ok=True)
        return nullcontext(self._folder)

    def reopen(self, task: str, result: Result, own: OwnFiles) -> AbstractAsyncContextManager[Folder] | None:
        return nullcontext(self._folder) if task_of(result.unit) == self.last_task else None

    def accept(self, result: Result) -> None:
        self.last_task = task_of(result.unit)


class GitWorkspace(Workspaces):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._folder = TrackedFolder(self.scratch.new_path("work"), self.blobs)
        self._lock = ReadWriteLock()
        self._preparing = asyncio.Lock()
        self._state, self._accepted = self.base, list[Result]()
        self._dirty = True
        for result in self.kept:
            self.accept(result)

    def accept(self, result: Result) -> None:
        self._state = apply_changes(self._state, result.files)
        self._accepted.append(result)

    def lock(self, *, writes: bool) -> AbstractAsyncContextManager[None]:
        return self._lock.take(writes=writes)

    @asynccontextmanager
    async def open(self, task: str, own: OwnFiles, *, writes: bool) -> AsyncIterator[Folder]:
        async with self._preparing:
            if self._dirty:  # drops what a failed attempt or a score left behind
                await asyncio.to_thread(self._prepare)
            self._dirty = writes
        yield self._folder

    @asynccontextmanager
    async def reopen(self, task: str, result: Result, own: OwnFiles) -> AsyncIterator[Folder]:
        state = self.base
        for each in takewhile(lambda each: each.unit != result.unit, self._accepted):
            state = apply_changes(state, each.files)
        async with self.open(task, own, writes=True):
            await asyncio.to_thread(self._folder.sync_to, state)
            await asyncio.to_thread(self._folder.restore, result.files)
            yield self._folder

    def _prepare(self) -> None:
        if not self._folder.path.exists():
            assert self.spec.workspace
            self._folder.sync_to(self.base)
            init_repository(self._folder.path, self.project.locate(self.spec.workspace.path).resolve())
        self._folder.sync_to(self._state)

    async def close(self, folder: RunFolder) -> None:
        await super().close(folder)
        await self._write_patch(folder, "changes.patch", self._state)
        # Else the work of a team that failed could not be seen, not even what it had finished before a `team say`.
        unfinished = self._state
        for unit, board in folder.state.boards.items():
            if (result := folder.state.results.get(unit)) is None or result.status != "succeeded":
                unfinished = apply_changes(unfinished, board.files)
        (folder.artifacts / "unfinished.patch").unlink(missing_ok=True)
        if unfinished != self._state:
            await self._write_patch(folder, "unfinished.patch", unfinished)
        await asyncio.to_thread(remove_tree, self._folder.path)

    async def _write_patch(self, folder: RunFolder, name: str, state: Manifest) -> None:
        scratch = self.scratch.new_folder("patch")
        content = await asyncio.to_thread(patch, self.base, state, self.blobs, scratch)
        with replacing(folder.artifacts / name) as temporary:
            temporary.write_bytes(content)
            # A patch holds binary files compressed.
            differing = [dict(each.items() - other.items()) for each, other in permutations([self.base, state])]
            stored = [self.blobs.path(blob) for manifest in differing for blob in hashes(manifest)]
            binary = stored if b"\nGIT binary patch\n" in content else []
            await withhold_secrets(folder, {f"outputs/{name}": [temporary, *binary]})
