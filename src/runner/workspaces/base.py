"""What the scheduler asks of any kind of workspace."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from runner.graph.order import Graph
from runner.harness.scratch import Scratch
from runner.project_dir import ProjectDir
from runner.spec.base import Manifest
from runner.spec.run import RunSpec
from runner.store.blobs import Blobs
from runner.store.folder import RunFolder
from runner.store.records import Result
from runner.workspaces.folder import Changes, Folder
from runner.workspaces.pool import FolderPool


class ReadWriteLock:
    def __init__(self) -> None:
        self._entering = asyncio.Lock()
        self._readers = 0
        self._empty = asyncio.Event()
        self._empty.set()

    @asynccontextmanager
    async def take(self, *, writes: bool) -> AsyncIterator[None]:
        async with self._entering:
            if writes:
                await self._empty.wait()
                yield
                return
            self._readers += 1
            self._empty.clear()
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._empty.set()


class OwnFiles(NamedTuple):
    """What one unit starts with beside its task's files. Only a task that has a folder to itself has any."""

    given: Manifest
    earlier_rounds: Changes


@dataclass
class Workspaces(ABC):
    # Whether a result depends on nothing but what its fingerprint covers.
    cacheable: ClassVar[bool] = False

    project: ProjectDir
    blobs: Blobs
    scratch: Scratch
    spec: RunSpec
    graph: Graph
    # The results that a resume keeps, in the order in which they finished.
    kept: list[Result]
    # By folder. All runs of a command share them, since several may work in one place.
    locks: defaultdict[Path, ReadWriteLock]
    # The task that began an attempt last, before a resume.
    last_task: str = ""

    def __post_init__(self) -> None:
        self.base = self.spec.starting_files
        # By task, where each has a folder of its own: what its ancestors left. `fingerprint` works it out.
        self.inherited: dict[str, Changes] = {}
        self.folders = FolderPool(self.scratch, self.blobs)

    def inside(self, task: str, own: OwnFiles, graph: Graph) -> Self:
        """Return the workspaces for one unit's copy of the pipeline inside a task."""
        return self

    def left(self, *, is_needed: bool) -> tuple[Changes, list[str]]:
        """Return what the tasks of such a pipeline have changed, and the files that its branches disagree on."""
        return {}, []

    def for_task(self, graph: Graph, task: str, inherited: Changes) -> Self:
        """Return the workspaces for one attempt on another machine, which is told what its task has inherited."""
        return self

    def fingerprint(self, task: str) -> str:
        """Hash the files that the task starts with. Its needs have finished."""
        return self.spec.in_place or ""

    def fingerprint_without_items(self, task: str) -> str:
        """Hash the same, but for the folders that the items of earlier tasks have left. Call `fingerprint` first."""
        return self.fingerprint(task)

    def lock(self, *, writes: bool) -> AbstractAsyncContextManager[None]:
        """Wait until an attempt may use the workspace. It keeps the lock for as long as it has the folder open."""
        return nullcontext()

    @abstractmethod
    def open(self, task: str, own: OwnFiles, *, writes: bool) -> AbstractAsyncContextManager[Folder]:
        """Prepare the folder for one attempt."""

    @abstractmethod
    def reopen(self, task: str, result: Result, own: OwnFiles) -> AbstractAsyncContextManager[Folder] | None:
        """Prepare a folder as it was when this result was made. Returns None if later work has changed it for good."""

    def accept(self, result: Result) -> None:  # noqa: B027
        """Note that an attempt has succeeded. It still has the lock."""

    def finished(self, task: str, results: list[Result]) -> None:  # noqa: B027
        """Note that a task has succeeded or been skipped by its condition, so later tasks may run."""

    async def close(self, folder: RunFolder) -> None:
        """Clean up when the run is over."""
        self.folders.close()


async def withhold_secrets(folder: RunFolder, files: Mapping[str, Sequence[Path]]) -> None:
    """Journal which files hold a secret. `files` maps a name in MLflow to the contents that it would show."""

    def search() -> dict[str, str | None]:
        secret_in = folder.project.redact.secret_in
        return {name: next(filter(None, map(secret_in, paths)), None) for name, paths in files.items()}

    found, known = await asyncio.to_thread(search) if files else {}, folder.state.record.withheld
    if news := {name: secret for name, secret in found.items() if known.get(name) != secret}:
        folder.append("withheld", files=news)
