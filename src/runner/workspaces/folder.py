"""A folder that tasks work in, and what they have changed in it."""

import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import TaskError
from runner.limits import FOLDER_DEPTH, FOLDER_FILES
from runner.spec.base import Manifest
from runner.store.blobs import EMPTY_FOLDER, LINK, Blobs
from runner.store.files import pinned, remove_tree
from runner.store.snapshots import ENVIRONMENT_MARKS, IGNORED_NAMES, is_environment

Changes = dict[str, str | None]
# A file that has changed more recently than this could change again and keep its status.
CLOCK_TICK_NS = 2_000_000_000
# Threads that list folders at once fight for the interpreter at every file, and together take three times as long.
_LISTING = threading.Lock()
TOO_DEEP = f"the task left folders nested deeper than the limit of {FOLDER_DEPTH} levels."


class Folder:
    """The user's own folder. Only declared outputs are kept from it."""

    def __init__(self, path: Path, blobs: Blobs) -> None:
        self.path = path
        self._blobs = blobs
        # What it held when the task began, where that is known.
        self.manifest: Manifest = {}
        # How many bytes `changes` may store, and the files that its last look has left out for that reason.
        self.limit: int | None = None
        self.left_out: list[str] = []

    def changes(self, *, remove_links: bool = True, everything: bool = False) -> Changes:
        return {}

    def restore(self, changes: Changes) -> None:
        """Bring back what an earlier attempt had changed. The user's folder still has it."""

    def file(self, name: str) -> Path | None:
        """Find a file in the workspace. The runner is unconfined, so it follows no link that leads out."""
        path = Path(os.path.realpath(self.path / name))
        return path if path.is_relative_to(self.path) and os.path.isfile(path) else None

    @contextmanager
    def opened(self, path: Path) -> Iterator[Path]:
        """Yield a path that stays inside the workspace, even if a running command swaps a link on the way."""
        if sys.platform != "linux":
            yield path
            return
        with pinned(path) as (descriptor, place):
            fixed = Path(f"/proc/self/fd/{descriptor}")
            if not place.is_relative_to(self.path) or not (fixed.is_file() or fixed.is_dir()):
                raise TaskError(f"{path.name} was replaced while it was being read.")
            yield fixed

    def _keep(self, path: Path) -> str:
        with self.opened(path) as fixed:
            return self._blobs.put(fixed)

    def matching(self, output: str) -> dict[str, Path]:
        """Return the files that a declared output names: one file, a folder's, or a pattern's."""
        found: dict[str, Path] = {}
        for path in [self.path / output] if os.path.lexists(self.path / output) else sorted(self.path.glob(output)):
            if (name := str(path.relative_to(self.path))).count("/") > FOLDER_DEPTH:
                raise TaskError(TOO_DEEP)
            is_folder = path.is_dir() and path.resolve().is_relative_to(self.path)
            names = [os.path.normpath(f"{name}/{inner}") for inner, _ in scan(path)] if is_folder else [name]
            found |= {name: file for name in names if (file := self.file(name))}
        return found

    def outputs(self, declared: list[str]) -> Manifest:
        files = {name: path for output in declared for name, path in self.matching(output).items()}
        return {name: self._keep(path) for name, path in files.items()}


# For scores of stored work that need no files, or whose files are gone.
NO_FOLDER = Folder(Path(os.devnull), Blobs(Path(os.devnull), dry=True))


class TrackedFolder(Folder):
    """A folder of the runner's, filled from a manifest."""

    def __init__(self, path: Path, blobs: Blobs) -> None:
        super().__init__(path, blobs)
        # Name -> the file's status and its entry, when it was last looked at.
        self._seen: dict[str, tuple[tuple[int, ...], str]] = {}

    def sync_to(self, manifest: Manifest, used: TrackedFolder | None = None) -> None:
        """Make the folder hold exactly this. A new one may take over the files that a `used` one has untouched."""
        self.path.mkdir(exist_ok=True)
        try:
            present = self._take_over(used) if used else self._present(manifest)
        except TaskError, OSError:  # what a failed attempt left must not fail the next one
            for path in self.path.iterdir():
                if path.name != ".git":
                    remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
            present = self._present(manifest)
        for name, _ in present.items() - manifest.items():
            self._remove(name)
        missing = dict(manifest.items() - present.items())
        try:
            self._blobs.materialize(missing, self.path, backdate=True)
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            name = os.path.relpath(error.filename2 or error.filename, self.path)
            raise TaskError(f"earlier tasks left '{name}' as both a file and a folder. Rename one.") from error
        self._seen |= {name: (_signature((self.path / name).lstat()), entry) for name, entry in missing.items()}
        self.manifest = manifest

    def _present(self, wanted: Manifest) -> Manifest:
        present, changed = self._scan(0)
        return present | {name: self._keep(self.path / name) for name in changed if name in wanted}

    def _take_over(self, used: TrackedFolder) -> Manifest:
        try:
            if used.path.is_symlink():
                raise NotADirectoryError(used.path)
            with _LISTING:
                self._keep_untouched(used, str(used.path), "", self.path.stat().st_mode)
            used.path.replace(self.path)
        except OSError, RecursionError:  # such as a folder that it made unreadable
            self._seen.clear()
            remove_tree(used.path)
        return {name: entry for name, (_, entry) in self._seen.items()}

    def _keep_untouched(self, used: TrackedFolder, folder: str, prefix: str, mode: int) -> None:
        if os.lstat(folder).st_mode != mode:
            os.chmod(folder, mode)
        for item in list(os.scandir(folder)):
            name, before = prefix + item.name, len(self._seen)
            if item.is_dir(follow_symlinks=False):
                self._keep_untouched(used, item.path, f"{name}/", mode)
                if len(self._seen) == before:
                    os.rmdir(item)
            elif (seen := used._seen.get(name)) and seen[0] == _signature(item.stat(follow_symlinks=False)):
                self._seen[name] = seen
            else:
                os.unlink(item)

    def restore(self, changes: Changes) -> None:
        start = self.manifest
        self.sync_to(apply_changes(start, changes))
        self.manifest = start

    def changes(self, *, remove_links: bool = True, everything: bool = False) -> Changes:
        present, self.left_out = self._scan(None if everything else self.limit)
        for name, entry in present.items() - self.manifest.items():
            # Later tasks and checks may run unconfined, so a new link may not lead out.
            if entry.startswith(LINK) and not self._stays_inside(name, entry):
                del present[name]
                if remove_links:
                    with self.opened((self.path / name).parent) as folder:
                        (folder / Path(name).name).unlink()
        changed: Changes = {name: entry for name, entry in sorted(present.items() - self.manifest.items()) if entry}
        return changed | dict.fromkeys(self.manifest.keys() - present.keys())

    def _stays_inside(self, name: str, entry: str) -> bool:
        relative = not entry.startswith(f"{LINK}/")
        return relative and Path(os.path.realpath(self.path / name)).is_relative_to(self.path)

    def _scan(self, limit: int | None) -> tuple[Manifest, list[str]]:
        """List what is there. Changed files are stored up to `limit` bytes, smallest first. The rest get no hash."""
        present: Manifest = {}
        changed: list[tuple[int, str, os.stat_result]] = []
        with _LISTING:
            for name, item in scan(self.path):
                if len(present) >= FOLDER_FILES + len(self.manifest):
                    raise TaskError(f"the task left over {FOLDER_FILES:,} files, which is the limit.")
                if item.is_symlink():
                    present[name] = LINK + os.readlink(item)
                elif item.is_dir():
                    present[name] = EMPTY_FOLDER
                elif item.is_file():
                    seen, status = self._seen.get(name), item.stat()
                    present[name] = seen[1] if seen and seen[0] == _signature(status) else ""
                    changed += [] if present[name] else [(status.st_size, name, status)]
        room, settled = math.inf if limit is None else limit, time.time_ns() - CLOCK_TICK_NS
        for size, name, status in sorted(changed):
            if (room := room - size) >= 0:
                present[name] = self._keep(self.path / name)
                self._seen |= {name: (_signature(status), present[name])} if status.st_ctime_ns < settled else {}
        return present, sorted(name for _, name, _ in changed if not present[name])

    def _remove(self, name: str) -> None:
        path = self.path / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
        for parent in path.parents[: name.count("/")]:
            if not any(parent.iterdir()):
                parent.rmdir()


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def scan(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """List files, links and empty folders, without following a link."""
    pending: list[tuple[str, os.DirEntry[str]]] = [(entry.name, entry) for entry in os.scandir(root)]
    while pending:
        name, entry = pending.pop()
        if entry.name in IGNORED_NAMES:
            continue
        if not name.isascii() and name != name.encode(errors="replace").decode():
            raise TaskError(f"the task left a file whose name is not UTF-8: {name!a}")
        if name.count("/") > FOLDER_DEPTH:
            raise TaskError(TOO_DEEP)
        if not entry.is_dir(follow_symlinks=False) or not (
            children := {child.name: child for child in os.scandir(entry)}
        ):
            yield name, entry
        elif ENVIRONMENT_MARKS.isdisjoint(children) or not is_environment(Path(entry.path)):
            pending += [(f"{name}/{own}", child) for own, child in children.items()]


def apply_changes(manifest: Manifest, changes: Changes) -> Manifest:
    return {name: entry for name, entry in {**manifest, **changes}.items() if entry is not None}


def overlay(below: Manifest, above: Manifest) -> Manifest:
    """Put files on top of others. A file takes the place of a folder of its name, and a folder that of a file."""
    if not below or not above:
        return {**below, **above}
    folders = {folder for name in above for folder in _folders_around(name)}
    files = {name for name, entry in above.items() if entry != EMPTY_FOLDER}
    left = (name for name in below if name not in folders and files.isdisjoint(_folders_around(name)))
    return {**{name: below[name] for name in left}, **above}


def _folders_around(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def difference(before: Manifest, after: Manifest) -> Changes:
    return {**dict(after.items() - before.items()), **dict.fromkeys(before.keys() - after.keys())}
