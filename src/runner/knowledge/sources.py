"""Finds the files that a base's `sources` name."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from runner.errors import UserError, unknown
from runner.limits import FOLDER_FILES
from runner.project_dir import ProjectDir, is_dotenv
from runner.spec.knowledge import KnowledgeBase
from runner.store.snapshots import IGNORED_NAMES, is_environment

_FLAGS = glob.GLOBSTAR | glob.BRACE | glob.IGNORECASE | glob.DOTGLOB
_SKIPPED_NAMES = {*IGNORED_NAMES, "node_modules", "__MACOSX", "Thumbs.db", "desktop.ini"}
_MAGIC = re.compile(r"[*?\[{]")


@dataclass(frozen=True)
class FileInfo:
    path: str
    stat: os.stat_result | None = None
    # Why it cannot be read.
    problem: str = ""


def find_files(project: ProjectDir, base: KnowledgeBase) -> dict[str, FileInfo]:
    """Return the base's files, keyed by the name that users are shown."""
    found: dict[str, FileInfo] = {}
    prefix = os.path.join(project.root, "")
    excluded = _compile_excludes(base.exclude)
    for source in base.sources:
        for each in _Source(project, source).files():
            name = each.path.removeprefix(prefix)
            display_name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
            is_new = display_name not in found or found[display_name].problem
            if is_new and not (base.exclude and excluded.match(name.lstrip("/"))):
                found[display_name] = each
            if len(found) > FOLDER_FILES:
                raise UserError(f"sources: they name over {FOLDER_FILES:,} files, which is the limit. Name fewer.")
    return found


def _compile_excludes(patterns: tuple[str, ...]) -> glob.WcMatcher[str]:
    """Compile the patterns so that each matches at any depth, and covers a folder's contents."""
    plain = [pattern.replace("\\", "/").removeprefix("./").strip("/") for pattern in patterns]
    return glob.compile([f"**/{pattern}{inside}" for pattern in plain for inside in ("", "/**")], flags=_FLAGS)


class _Source:
    def __init__(self, project: ProjectDir, source: str) -> None:
        self._source = source
        self._project = project
        self._private = {str(path) for path in project.private_paths()}
        root, parts = Path(), list(Path(os.path.expanduser(source.strip().replace("\\", "/"))).parts)
        # A folder may really be called `[2024] reports`.
        while parts and (not _MAGIC.search(parts[0]) or os.path.exists(project.root / root / parts[0])):
            root /= parts.pop(0)
        self._root = Path(os.path.abspath(project.locate(str(root))))
        self._pattern = "/".join(parts)

    def files(self) -> Iterator[FileInfo]:
        root, real = self._root, Path(os.path.realpath(self._root))
        if str(real) in self._private or is_dotenv(root.name) or is_dotenv(real.name):
            raise UserError(f"sources: {self._source} holds secrets or the runner's records, and is never indexed.")
        if root.is_dir():
            matcher = glob.compile(self._pattern or "**", flags=_FLAGS)
            depth = self._pattern.count("/") if self._pattern and "**" not in self._pattern else FOLDER_FILES
            start = len(os.path.join(root, ""))
            yield from self._walk(str(root), str(real), depth, matcher, start)
        elif root.is_file() and not self._pattern:
            yield FileInfo(str(root), root.stat())
        elif root.suffix and root.parent.is_dir() and not self._pattern:
            yield FileInfo(str(root), problem="there is no such file. Remove it from `sources`.")
        else:
            # Not an empty folder: a disk that is not mounted must not wipe the base.
            siblings = [self._project.display_path(each) for each in root.parent.glob("[!.]*") if os.path.isdir(each)]
            problem = unknown("folder", self._project.display_path(root), siblings)
            raise UserError(f"sources: {problem} Paths start at {self._project.root}.")

    def _walk(self, folder: str, real: str, depth: int, matcher: glob.WcMatcher[str], start: int) -> Iterator[FileInfo]:
        """Yield the matching files. Follow no link: an agent that can write here could link to any file."""
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield FileInfo(folder, problem=f"cannot list this folder: {error.strerror}.")
            return
        for entry in entries:
            real_path = os.path.join(real, entry.name)
            if entry.name.startswith(".") or entry.name in _SKIPPED_NAMES or real_path in self._private:
                continue
            if entry.is_symlink():
                if matcher.match(entry.path[start:]) or (depth and os.path.isdir(entry.path)):
                    yield FileInfo(entry.path, problem="links are not followed. Name this one in `sources` to read it.")
            elif entry.is_dir():
                if depth and not is_environment(Path(entry.path)):
                    yield from self._walk(entry.path, real_path, depth - 1, matcher, start)
            elif entry.is_file() and matcher.match(entry.path[start:]):
                try:
                    yield FileInfo(entry.path, entry.stat())
                except FileNotFoundError:  # a temporary file
                    continue
