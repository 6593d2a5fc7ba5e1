"""File contents by hash, shared by all runs of a project."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runner.spec.base import Manifest
from runner.store.files import replacing

EMPTY_FOLDER = "dir"
LINK = "link:"
PROGRAM = ":x"
# With this time on a file, a write shows in its status however soon it comes.
OLD_MTIME = 946_684_800


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashes(manifest: Manifest) -> Iterator[str]:
    """Return the contents that a manifest names."""
    for entry in manifest.values():
        if entry != EMPTY_FOLDER and not entry.startswith(LINK):
            yield entry.removesuffix(PROGRAM)


class Blobs:
    def __init__(self, state: Path, *, dry: bool = False) -> None:
        """A `dry` store names contents and keeps none."""
        self.root = state / "objects"
        self.dry = dry
        self._verified: set[str] = set()

    def path(self, entry: str) -> Path:
        return self.root / entry[:2] / entry.removesuffix(PROGRAM)

    def put(self, source: Path) -> str:
        """Keep a file, and return its manifest entry."""
        status = source.stat()
        suffix = PROGRAM if status.st_mode & stat.S_IXUSR else ""
        name = hash_file(source)
        if not self.dry and not self._reuse(name):
            with replacing(self.path(name)) as copy:
                shutil.copyfile(source, copy)
                if source.stat().st_ctime_ns != status.st_ctime_ns and hash_file(copy) != name:
                    raise OSError(0, "it changed while it was being copied", str(source))
            self._verified.add(name)
        return name + suffix

    def put_text(self, text: str) -> str:
        data = text.encode(errors="replace")
        name = hashlib.sha256(data).hexdigest()
        if not self.dry and not self._reuse(name):
            with replacing(self.path(name)) as copy:
                copy.write_bytes(data)
        return name

    def intact(self, names: Iterable[str]) -> bool:
        return all(self._reuse(name) for name in names)

    def _reuse(self, name: str) -> bool:
        with suppress(OSError):
            os.utime(self.path(name))  # tells `prune` that it is in use
            if name in self._verified or hash_file(self.path(name)) == name:
                self._verified.add(name)
                return True
        return False

    def materialize(self, manifest: Manifest, folder: Path, *, backdate: bool = False) -> None:
        """Write the manifest's files into `folder`. Links come last, so nothing is written through one."""
        for parent in {folder, *((folder / name).parent for name in manifest)}:
            parent.mkdir(parents=True, exist_ok=True)
        for name, entry in sorted(manifest.items(), key=lambda pair: pair[1].startswith(LINK)):
            target = folder / name
            if entry == EMPTY_FOLDER:
                target.mkdir(exist_ok=True)
            elif entry.startswith(LINK):
                target.symlink_to(entry.removeprefix(LINK))
            else:
                shutil.copyfile(self.path(entry), target)
                if backdate:
                    os.utime(target, (OLD_MTIME, OLD_MTIME))
                if entry.endswith(PROGRAM):
                    target.chmod(0o755)
