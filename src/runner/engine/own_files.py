"""The `files` of a task or a check, for one unit, and the fresh folder that such a check runs in."""

import asyncio
import os
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import PurePosixPath

from runner.engine.unit import Attempt, Unit, workspace_path
from runner.errors import CheckError
from runner.graph.templates import Variables, render
from runner.spec.base import Manifest
from runner.spec.run import Source
from runner.spec.task import Check, FileText
from runner.store.blobs import LINK
from runner.store.snapshots import SINGLE_FILE
from runner.workspaces.folder import Folder, overlay, temporary_folder


async def frozen_files(unit: Unit, prefix: str) -> list[Manifest]:
    """Return what the paths in one part's `files` hold. `prefix` is a key of `Task.parts`."""
    entries = unit.task.parts[prefix].files.items()
    return [await _frozen(unit, f"{prefix}files.{name}", entry) for name, entry in entries if isinstance(entry, str)]


async def _frozen(unit: Unit, key: str, template: str) -> Manifest:
    sources = unit.run.spec.task_files.get(unit.name, {}).get(key, {})
    if (path := os.path.normpath(await render(template, unit.variables))) in sources:
        return sources[path].files
    # Where a model's answer decides the path, the folder around it was taken.
    for folder in (str(each) for each in PurePosixPath(path).parents if str(each) in sources):
        inner, files = os.path.relpath(path, folder), sources[folder].files
        below = {name[len(inner) + 1 :]: entry for name, entry in files.items() if f"{name}/".startswith(f"{inner}/")}
        if below:
            return below
    raise CheckError(f"{key}: there is no {path} among the files that the run has taken.")


async def own_files(unit: Unit, prefix: str, variables: Variables) -> Manifest:
    """Return one part's `files` as they lie in its folder."""
    found: Manifest = {}
    for name, entry in unit.task.parts[prefix].files.items():
        if isinstance(entry, FileText):
            files = {SINGLE_FILE: unit.run.services.blobs.put_text(await render(entry.text, variables))}
        else:
            files = await _frozen(unit, f"{prefix}files.{name}", entry)
        found = overlay(found, Source(path=name, files=files).mounted_at(await workspace_path(name, variables)))
    found.pop(".", None)
    return found


@asynccontextmanager
async def in_fresh_folder(attempt: Attempt, prefix: str, check: Check, variables: Variables) -> AsyncIterator[Attempt]:
    """Yield the attempt in a new folder: the task's starting files, what is kept of its work, and the check's files."""
    written = (attempt.unit.task.outputs or None) if check.keep is None else check.keep
    patterns = None if written is None else [await workspace_path(each, variables) for each in written]
    kept = await asyncio.to_thread(_kept, attempt.workspace, patterns)
    services, own = attempt.run.services, await own_files(attempt.unit, prefix, variables)
    async with temporary_folder(services.scratch.new_path("work"), services.blobs, overlay(kept, own)) as folder:
        folder.manifest = overlay(attempt.workspace.manifest, own)
        yield replace(attempt, workspace=folder, outputs=patterns or [])


def _kept(workspace: Folder, patterns: list[str] | None) -> Manifest:
    """Return the starting files with these parts of the work, or with all of it.

    A link of the agent's becomes a copy, or it could point at a hidden file.
    """
    changes = workspace.changes(remove_links=False)
    if patterns is None:
        links = [name for name, entry in changes.items() if entry and entry.startswith(LINK)]
        left = {name: entry for name, entry in changes.items() if entry and name not in links}
        return overlay(_without(workspace.manifest, changes), left | workspace.outputs(links))
    from wcmatch import glob

    inside = [*patterns, *(f"{each}/**" for each in patterns)]
    replaced = glob.globfilter(list(changes), inside, flags=glob.GLOBSTAR | glob.DOTGLOB) if patterns else []
    return overlay(_without(workspace.manifest, {*replaced, *(changes.keys() & patterns)}), workspace.outputs(patterns))


def _without(manifest: Manifest, names: Container[str]) -> Manifest:
    return {name: entry for name, entry in manifest.items() if name not in names}
