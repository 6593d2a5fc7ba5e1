"""One folder for the whole run: a private clone, or the user's own. Tasks that may write take turns."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import permutations

from runner.engine.batch import Batch
from runner.engine.services import Services
from runner.engine.withholding import withhold
from runner.engine.workspaces.base import Workspaces
from runner.engine.workspaces.folder import Folder, TrackedFolder, changed
from runner.engine.workspaces.git import give_history, patch
from runner.engine.workspaces.turns import Turns
from runner.spec.base import Manifest
from runner.spec.run import RunSpec
from runner.store.blobs import hashes
from runner.store.files import remove_tree, replacing
from runner.store.folder import RunFolder
from runner.store.records import Result


class InPlaceWorkspace(Workspaces):
    cacheable = False

    def __init__(self, services: Services, spec: RunSpec, written: str, batch: Batch, kept: list[Result]) -> None:
        super().__init__(services, spec)
        self._last_task = kept[-1].task if kept else None
        self._folder = Folder(services.project.locate(written).resolve(), services.blobs)
        self._turns = batch.turns[self._folder.path]

    def fingerprint(self, task: str) -> str:
        return self.spec.in_place or ""

    @asynccontextmanager
    async def lease(self, task: str, *, writes: bool) -> AsyncIterator[Folder]:
        async with self._turns.take(writes=writes):
            self._folder.path.mkdir(parents=True, exist_ok=True)
            yield self._folder

    def revisit(self, result: Result) -> AbstractAsyncContextManager[Folder] | None:
        return self.lease(result.task, writes=True) if result.task == self._last_task else None


class GitWorkspace(Workspaces):
    cacheable = False

    def __init__(self, services: Services, spec: RunSpec, kept: list[Result]) -> None:
        """`kept` are the results that a resume keeps, in the order in which they finished."""
        super().__init__(services, spec)
        self._folder = TrackedFolder(services.scratch.name("work"), services.blobs)
        self._turns = Turns()
        self._preparing = asyncio.Lock()
        self._state = self.base
        self._dirty = True
        self._kept = kept
        for result in kept:
            self.accept(result)

    def fingerprint(self, task: str) -> str:
        return ""

    def accept(self, result: Result) -> None:
        self._state = changed(self._state, result.files)

    @asynccontextmanager
    async def lease(self, task: str, *, writes: bool) -> AsyncIterator[Folder]:
        async with self._turns.take(writes=writes):
            async with self._preparing:
                if self._dirty:  # drops what a failed attempt or a score left behind
                    await asyncio.to_thread(self._prepare)
                self._dirty = writes
            yield self._folder

    @asynccontextmanager
    async def revisit(self, result: Result) -> AsyncIterator[Folder]:
        state = self.base
        for each in self._kept[: self._kept.index(result) + 1]:
            state = changed(state, each.files)
        async with self.lease(result.task, writes=True):
            await asyncio.to_thread(self._folder.become, state)
            yield self._folder

    def _prepare(self) -> None:
        if not self._folder.path.exists():
            assert self.spec.workspace
            self._folder.become(self.base)
            give_history(self._folder.path, self.services.project.locate(self.spec.workspace.path).resolve())
        self._folder.become(self._state)

    async def close(self, folder: RunFolder) -> None:
        await self._write_patch(folder, "changes.patch", self._state)
        # Else the work of a team that failed could not be seen, not even what it had finished before a `team say`.
        unfinished = self._state
        for unit, board in folder.state.boards.items():
            if (result := folder.state.results.get(unit)) is None or result.status != "succeeded":
                unfinished = changed(unfinished, board.files)
        (folder.artifacts / "unfinished.patch").unlink(missing_ok=True)
        if unfinished != self._state:
            await self._write_patch(folder, "unfinished.patch", unfinished)
        await asyncio.to_thread(remove_tree, self._folder.path)

    async def _write_patch(self, folder: RunFolder, name: str, state: Manifest) -> None:
        scratch = self.services.scratch.folder("patch")
        content = await asyncio.to_thread(patch, self.base, state, self.services.blobs, scratch)
        with replacing(folder.artifacts / name) as temporary:
            temporary.write_bytes(content)
            # A patch holds binary files compressed.
            differing = [dict(each.items() - other.items()) for each, other in permutations([self.base, state])]
            stored = [self.services.blobs.path(blob) for manifest in differing for blob in hashes(manifest)]
            binary = stored if b"\nGIT binary patch\n" in content else []
            await withhold(folder, {f"outputs/{name}": [temporary, *binary]})
