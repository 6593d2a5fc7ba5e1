"""Freezes the user's files and folders into manifests."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from runner.errors import UserError, is_disk_full, unknown
from runner.limits import FOLDER_BYTES, FOLDER_DEPTH, FOLDER_FILES, MB
from runner.project_dir import ProjectDir, is_dotenv
from runner.spec.base import Manifest
from runner.spec.run import Source
from runner.store.blobs import EMPTY_FOLDER, LINK, Blobs

# Left by tools and editors. Nobody means them as input or output.
IGNORED_NAMES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store", ".git"}
# A source that is one file has this one name in its manifest.
SINGLE_FILE = ""
ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


class Snapshots:
    """Each path is read once, so all jobs of a sweep get the same files."""

    def __init__(self, project: ProjectDir, blobs: Blobs) -> None:
        self.project = project
        self.blobs = blobs
        self._private = project.private_paths()
        self._taken: dict[tuple[str, bool], Source] = {}

    def take(self, written: str, *, git: bool = False) -> Source:
        """Store a file or folder. With `git`, take what git tracks or would add."""
        if (written, git) not in self._taken:
            path = self.project.locate(written)
            try:
                self.check(written, path)
                self._taken[written, git] = Source(path=written, files=self._manifest(path.resolve(), git))
            except OSError as error:
                if is_disk_full(error):
                    raise
                raise UserError(f"cannot copy {error.filename or written}: {error.strerror}.") from error
        return self._taken[written, git]

    def of_text(self, name: str, text: str) -> Source:
        return Source(path=name, files={SINGLE_FILE: self.blobs.put_text(text)})

    def is_left_out(self, path: Path, root: Path) -> bool:
        private = any(path.is_relative_to(each) and not root.is_relative_to(each) for each in self._private)
        return private or path.name in IGNORED_NAMES or is_dotenv(path.name)

    def names(self, folder: str) -> list[str]:
        """Return the files that `take` would take from a folder."""
        self.check(folder, path := self.project.locate(folder))
        root = path.resolve()
        return [name for name, file in _bounded(root, self._walk(root, root, ())).items() if file.is_file()]

    def check(self, written: str, path: Path) -> None:
        if not written or not path.exists():
            beside = [str(Path(written).with_name(each.name)) for each in path.parent.glob("*")] if written else []
            raise UserError(f"{unknown('file or folder', written, beside)} Paths start at {self.project.root}.")
        real = path.resolve()
        # One file or folder of a past run may be named outright.
        if real in self._private or is_dotenv(path.name) or is_dotenv(real.name):
            raise UserError(f"{written} holds secrets or the runner's records, and is never given to a task.")

    def _manifest(self, root: Path, git: bool) -> Manifest:
        if root.is_file():
            files = {SINGLE_FILE: root}
        elif root.is_dir():
            files = _bounded(root, self._git_files(root) if git and in_git(root) else self._walk(root, root, ()))
        else:
            raise UserError(f"{root} is neither a file nor a folder.")
        if sum(path.lstat().st_size for path in files.values()) > FOLDER_BYTES:
            raise UserError(f"{root} is over the limit of {FOLDER_BYTES // MB // 1024} GB. Work in place instead.")
        return {name: self._entry(path) for name, path in files.items()}

    def _entry(self, path: Path) -> str:
        if path.is_symlink():
            return LINK + os.readlink(path)
        return EMPTY_FOLDER if path.is_dir() else self.blobs.put(path)

    def _walk(self, folder: Path, root: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        """List a folder's files. Links are followed, as a user who links a data set in expects."""
        if len(above) > FOLDER_DEPTH:
            raise UserError(f"{root} has folders nested deeper than the limit of {FOLDER_DEPTH} levels.")
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        if not entries:
            yield "", folder
        for entry in entries:
            if entry.name in IGNORED_NAMES or is_dotenv(entry.name):
                continue
            path = Path(os.path.realpath(entry.path)) if entry.is_symlink() else Path(entry.path)
            if path in self._private or (entry.is_symlink() and self.is_left_out(path, root)):
                continue
            if entry.is_file():
                yield entry.name, path
            elif entry.is_dir() and path not in (*above, folder) and not is_environment(path):
                for name, file in self._walk(path, root, (*above, folder)):
                    yield f"{entry.name}/{name}".rstrip("/"), file

    def _git_files(self, root: Path) -> Iterator[tuple[str, Path]]:
        listing = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        environments: dict[str, bool] = {}
        for name in sorted({os.fsdecode(name).rstrip("/") for name in listing.split(b"\0") if name}):
            path, top = root / name, name.partition("/")[0]
            if top not in environments:
                environments[top] = is_environment(root / top)
            if environments[top] or self.is_left_out(path, root) or IGNORED_NAMES & set(name.split("/")):
                continue
            if path.is_symlink() or path.is_file():
                yield name, path
            elif path.is_dir():  # a submodule
                yield from ((f"{name}/{inner}".rstrip("/"), file) for inner, file in self._walk(path, root, ()))


def _bounded(root: Path, found: Iterator[tuple[str, Path]]) -> dict[str, Path]:
    files = {}
    for name, path in found:
        if not name.isprintable() and name != name.encode(errors="replace").decode():
            raise UserError(f"{root}: the file name {name!a} is not UTF-8. Rename it, for example with convmv.")
        files[name] = path
        if len(files) > FOLDER_FILES:
            raise UserError(f"{root} has over {FOLDER_FILES:,} files, which is the limit. Name a smaller folder.")
    return files


def is_environment(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def git(folder: Path, *arguments: str) -> bytes:
    """Run git with none of the user's settings that would change its output or start other programs."""
    environment = {name: value for name, value in os.environ.copy().items() if not name.startswith("GIT_")}
    if arguments[0] not in ("ls-files", "rev-parse", "clone"):
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError as error:
        raise UserError("a git workspace needs git. Install it, for example with `apt install git`.") from error
    if done.returncode:
        raise UserError(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def in_git(folder: Path) -> bool:
    """Whether git looks after this folder. It does not look after a sample inside an ignored folder."""
    if (folder / ".git").exists():
        return True
    return any((above / ".git").exists() for above in folder.parents) and bool(git(folder, "ls-files", "-z"))
