"""A folder for each attempt, with the pipeline's files, whatever the task's ancestors left, and its own files."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import copy
from typing import Self

from runner.errors import TaskError
from runner.graph.order import Graph
from runner.spec.base import Manifest, digest
from runner.store.records import Result
from runner.workspaces.base import OwnFiles, Workspaces
from runner.workspaces.folder import Changes, Folder, apply_changes, difference, overlay

# Path -> the last task that wrote it on each branch -> what that task left there.
Writes = dict[str, dict[str, str | None]]


class SeparateWorkspaces(Workspaces):
    cacheable = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._begin(self.graph, {}, key := digest(self.base), key)

    def _begin(self, graph: Graph, outer: Changes, outer_hash: str, without_items: str) -> None:
        """`outer` is how the files that this graph starts with differ from the run's."""
        self.graph, self.inherited, self._outer, self._outer_hash = graph, {}, outer, outer_hash
        # By task, while it runs: the hash of its starting files, and those.
        self._starts: dict[str, tuple[str, Manifest]] = {}
        self._after: dict[str, Writes] = {}
        self._outer_without_items, self._without_items = without_items, dict[str, str]()
        self._fan_outs: set[str] = set()
        self._readers = Counter(need for needs in graph.needs.values() for need in needs)

    def inside(self, task: str, own: OwnFiles, graph: Graph) -> Self:
        key, manifest = self._start(task, own)
        outer = self.inherited[task] if own == OwnFiles({}, {}) else difference(self.base, manifest)
        without_items = self._without_items[task]
        without_items = without_items if own == OwnFiles({}, {}) else digest([without_items, own])
        (inner := copy(self))._begin(graph, outer, key, without_items)
        inner._readers.update(graph.last_tasks)  # `left` reads them
        return inner

    def fingerprint(self, task: str) -> str:
        changes = _merge(self._writes(self.graph.needs[task]))
        self._start_with(task, self._outer | changes, key := digest([self._outer_hash, changes]))
        others = {
            path: entry
            for path, entry in changes.items()
            if path.rpartition("/")[0].partition("/")[0] not in self._fan_outs
        }
        self._without_items[task] = digest([self._outer_without_items, others])
        return key

    def fingerprint_without_items(self, task: str) -> str:
        return self._without_items[task]

    def for_task(self, graph: Graph, task: str, inherited: Changes) -> Self:
        (own := copy(self))._begin(graph, {}, "", "")
        own._start_with(task, inherited, digest(inherited))
        return own

    def _start_with(self, task: str, inherited: Changes, key: str) -> None:
        self.inherited[task] = inherited
        self._starts[task] = key, apply_changes(self.base, inherited) if inherited else self.base

    def left(self, *, is_needed: bool) -> tuple[Changes, list[str]]:
        writes = self._writes(self.graph.last_tasks)
        disputed = [path for path, writers in writes.items() if len({*writers.values()}) > 1 and not is_needed]
        return _merge({path: writes[path] for path in sorted(writes.keys() - {*disputed})}), disputed

    def _writes(self, tasks: Iterable[str]) -> Writes:
        merged: Writes = {}
        for task in tasks:
            for path, writers in self._after[task].items():
                both = {**merged[path], **writers} if path in merged else writers
                merged[path] = both if len(both) == 1 else self._latest(both)
        return merged

    def _latest(self, writers: dict[str, str | None]) -> dict[str, str | None]:
        return {name: left for name, left in writers.items() if not any(self.graph.precedes(name, w) for w in writers)}

    def finished(self, task: str, results: list[Result]) -> None:
        if self._readers[task]:
            writes = self._after[task] = self._writes(self.graph.needs[task])
            for result in (result for result in results if result.status == "succeeded"):
                if result.key is None:
                    writes |= {path: {task: entry} for path, entry in result.files.items()}
                else:
                    self._fan_outs.add(task)
                    writes |= {f"{task}/{result.key}/{path}": {task: e} for path, e in result.files.items() if e}
        self.inherited.pop(task, None)
        self._starts.pop(task, None)
        for need in self.graph.needs[task]:
            self._readers[need] -= 1
            if not self._readers[need]:
                del self._after[need]

    def _start(self, task: str, own: OwnFiles) -> tuple[str, Manifest]:
        key, manifest = self._starts[task]
        if own == OwnFiles({}, {}):
            return key, manifest
        return digest([key, own]), apply_changes(overlay(manifest, own.given), own.earlier_rounds)

    def open(self, task: str, own: OwnFiles, *, writes: bool) -> AbstractAsyncContextManager[Folder]:
        key, manifest = self._start(task, own)
        if writes:
            return self.folders.private(manifest, task, self.graph.needs[task])
        return self.folders.shared(key, manifest, task)

    @asynccontextmanager
    async def reopen(self, task: str, result: Result, own: OwnFiles) -> AsyncIterator[Folder]:
        is_empty = not (self._starts[task][1] or any(own) or result.files)
        async with self.folders.empty() if is_empty else self.open(task, own, writes=True) as folder:
            if result.files:
                await asyncio.to_thread(folder.restore, result.files)
            yield folder


def _merge(writes: Writes) -> Changes:
    changes = {}
    for path, writers in writes.items():
        if len(set(writers.values())) > 1:
            names = " and ".join(f"'{name}'" for name in sorted(writers))
            raise TaskError(f"{names} left different versions of {path}. Have each write a file of its own.")
        changes[path] = next(iter(writers.values()))
    return changes
