"""The `files` of a task or a check, for one unit, and the fresh folder that such a check runs in."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Container
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import PurePosixPath

from runner.engine.unit import Attempt, Unit, workspace_path
from runner.errors import CheckError
from runner.graph.templates import Variables, render
from runner.spec.base import Manifest
from runner.spec.run import INNER_FILES, Source
from runner.spec.task import Check, Files, FileText
from runner.store.blobs import LINK
from runner.store.snapshots import SINGLE_FILE
from runner.workspaces.base import OwnFiles
from runner.workspaces.folder import Folder, overlay


async def frozen_files(unit: Unit, prefix: str) -> list[Manifest]:
    """Return what the paths in one part's `files` hold. `prefix` is a key of `Task.parts`."""
    entries = unit.task.parts[prefix].files.items()
    named = [(f"{prefix}files.{name}", entry) for name, entry in entries if isinstance(entry, str)]
    return [await _frozen(unit, key, template, unit.variables) for key, template in named]


async def _frozen(unit: Unit, key: str, template: str, variables: Variables) -> Manifest:
    sources = unit.run.spec.task_files.get(unit.name, {}).get(key, {})
    if (path := os.path.normpath(await render(template, variables))) in sources:
        return sources[path].files
    # Where a model's answer decides the path, the folder around it was taken.
    for folder in (str(each) for each in PurePosixPath(path).parents if str(each) in sources):
        inner, files = os.path.relpath(path, folder), sources[folder].files
        below = {name[len(inner) + 1 :]: entry for name, entry in files.items() if f"{name}/".startswith(f"{inner}/")}
        if below:
            return below
    raise CheckError(f"{key}: there is no {path} among the files that the run has taken.")


async def starting_files(unit: Unit) -> OwnFiles:
    """Return the `files` of a unit's task, on top of those of the pipeline that it calls."""
    given = await own_files(unit, "files.", unit.task.files, unit.variables)
    if unit.task.inner and (inner := unit.task.inner.files):
        given = overlay(await own_files(unit, INNER_FILES, inner, {"inputs": await unit.task.inputs(unit)}), given)
    return OwnFiles(given, unit.earlier_rounds)


async def own_files(unit: Unit, prefix: str, entries: Files, variables: Variables) -> Manifest:
    """Return `files` as they lie in a folder. `prefix` starts their keys in the spec's `task_files`."""
    found: Manifest = {}
    for name, entry in entries.items():
        if isinstance(entry, FileText):
            files = {SINGLE_FILE: unit.run.services.blobs.put_text(await render(entry.text, variables))}
        else:
            files = await _frozen(unit, prefix + name, entry, variables)
        found = overlay(found, Source(path=name, files=files).mounted_at(await workspace_path(name, variables)))
    found.pop(".", None)
    return found


async def kept_patterns(attempt: Attempt, check: Check, variables: Variables) -> list[str] | None:
    """Return what a check with a folder of its own takes of the work, or None for all of it."""
    written = (attempt.unit.task.outputs or None) if check.keep is None else check.keep
    return None if written is None else [await workspace_path(each, variables) for each in written]


@asynccontextmanager
async def in_fresh_folder(attempt: Attempt, prefix: str, check: Check, variables: Variables) -> AsyncIterator[Attempt]:
    """Yield the attempt in a new folder: the task's starting files, what is kept of its work, and the check's files."""
    patterns = await kept_patterns(attempt, check, variables)
    kept = await asyncio.to_thread(_kept, attempt.workspace, patterns)
    own = await own_files(attempt.unit, f"{prefix}files.", check.files, variables)
    async with attempt.run.workspaces.folders.private(overlay(kept, own)) as folder:
        folder.manifest = overlay(attempt.workspace.manifest, own)
        yield replace(attempt, workspace=folder, outputs=patterns or [])


def _kept(workspace: Folder, patterns: list[str] | None) -> Manifest:
    """Return the starting files with these parts of the work, or with all of it.

    A link of the agent's becomes a copy, or it could point at a hidden file.
    """
    changes = workspace.changes(remove_links=False, everything=patterns is None)
    if patterns is None:
        links = [name for name, entry in changes.items() if entry and entry.startswith(LINK)]
        left = {name: entry for name, entry in changes.items() if entry and name not in links}
        return overlay(_without(workspace.manifest, changes), left | workspace.outputs(links))
    return overlay(_without(workspace.manifest, named_by(patterns, changes)), workspace.outputs(patterns))


def named_by(patterns: list[str], names: Collection[str]) -> set[str]:
    """Select the files that these outputs name, each as a file, a folder or a pattern."""
    from wcmatch import glob

    inside = [*patterns, *(f"{each}/**" for each in patterns)]
    found = glob.globfilter(list(names), inside, flags=glob.GLOBSTAR | glob.DOTGLOB) if patterns else []
    return {*found, *(name for name in patterns if name in names)}


def _without(manifest: Manifest, names: Container[str]) -> Manifest:
    return {name: entry for name, entry in manifest.items() if name not in names}
