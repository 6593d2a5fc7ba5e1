"""Confines one task's commands and file tools."""

import json
import os
import shutil
import stat
import sys
import uuid
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from runner.errors import TaskError
from runner.harness import sandbox_exec
from runner.harness.access import Access, command_variables
from runner.harness.backends import backend, can_supervise
from runner.harness.scratch import Scratch
from runner.project_dir import ProjectDir
from runner.spec.agent import Sandbox
from runner.store.files import pinned, remove_tree

MAX_LINKS = 40
# The harness's tools that take a path, and the argument that holds it.
PATH_ARGUMENTS = {
    **dict.fromkeys(["read", "read_image", "write", "edit"], "file_path"),
    **dict.fromkeys(["grep", "glob", "str_replace_editor"], "path"),
}


class Confinement:
    def __init__(
        self, project: ProjectDir, sandbox: Sandbox, access: Access, workspace: Path, scratch: Scratch
    ) -> None:
        self._project = project
        self.sandbox = sandbox
        self.workspace = workspace
        self._access = access
        self._scratch = scratch
        self.temp = scratch.new_path("temp")
        self._policy = scratch.new_path("policy")
        self._own_reads: list[Path] = []
        self._staged: list[Path] = []

    def allow_reading(self, paths: list[Path]) -> None:
        self._own_reads += paths

    @property
    def _writable(self) -> list[Path]:
        return [self.temp, *([] if self.sandbox.mode == "read-only" else [self.workspace, *self._access.write])]

    @property
    def _readable(self) -> list[Path]:
        return [*self._access.read, *self._own_reads, self.workspace]

    @property
    def backend(self) -> str:
        return backend(self.sandbox.backend)

    @cached_property
    def command_prefix(self) -> list[str]:
        """The arguments that confine a command when put before its argv."""
        modules = map(find_spec, ["runner", *(["landlockpy"] if self.backend == "landlock" else [])])
        own = {"HOME": str(self.temp), "TMPDIR": str(self.temp), "PYTHONUSERBASE": str(Path.home() / ".local")}
        policy = {
            "backend": self.backend,
            "libraries": [Path(module.origin).parent.parent for module in modules if module and module.origin],
            "network": self.sandbox.network == "open",
            "supervised": self.backend == "landlock" and can_supervise(),
            "program": shutil.which("bwrap") if self.backend == "bubblewrap" else None,
            "read": self._readable,
            "write": self._writable,
            "listable": self._access.listable,
            "environment": {**own, **command_variables(self._project, self.sandbox), **self._scratch.mark},
        }
        self._policy.write_text(json.dumps(policy, default=str), encoding="utf-8")
        return [sys.executable, "-I", "-S", sandbox_exec.__file__, str(self._policy)]

    def denial_reason(self, tool: str, path: object, command: object) -> str | None:
        """Return why a file tool may not use this path, if so. The adapter asks again once the file is open."""
        if not isinstance(path, str) or not path:
            return None
        writes = tool in ("write", "edit") or (tool == "str_replace_editor" and command != "view")
        allowed = self._writable if writes else [*self._readable, self.temp, *self._access.write]
        # Node folds `..` before it follows links, and the kernel does it after.
        joined = os.path.join(self.workspace, path)
        for spelling in {joined, os.path.normpath(joined)}:
            target = _resolve_links(spelling)
            if target is None or {target, *target.parents}.isdisjoint(allowed):
                is_listable = target in self._access.listable
                pieces = [str(each) for each in allowed if is_listable and each.parent == target]
                hint = f"You may use: {', '.join(pieces[:40])}" if pieces else "Use a path inside your working folder."
                return f"[sandbox: cannot {'write' if writes else 'read'} {path} under {self.sandbox.mode} mode] {hint}"
        return None

    def stage(self, path: str) -> str:
        """Make a private copy of a file for a tool to change. No command can swap a link on the way to it."""
        self._staged.append(copy := self._scratch.new_path("staged"))
        with suppress(FileNotFoundError), pinned(path) as (descriptor, real_path):
            self._check_writable(real_path)
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                shutil.copy(f"/proc/self/fd/{descriptor}", copy)
            else:
                copy.mkdir()  # the tool then says that it is no regular file
        return str(copy)

    def commit(self, copy: str, path: str) -> None:
        """Put a staged copy in the file's place, through folders that are open and have been checked."""
        target = Path(path)
        existing = next(folder for folder in target.parents if os.path.lexists(folder))
        with ExitStack() as stack:
            folder, real_path = stack.enter_context(pinned(str(existing)))
            self._check_writable(real_path / (inner := target.relative_to(existing)))
            for name in inner.parent.parts:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                stack.callback(os.close, folder)
            temporary = f".{uuid.uuid4().hex}.tmp"
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file, open(copy, "rb") as source:
                    shutil.copyfileobj(source, file)
                    os.fchmod(descriptor, stat.S_IMODE(os.fstat(source.fileno()).st_mode) & 0o777)
                os.rename(temporary, target.name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(temporary, dir_fd=folder)
                raise
        os.unlink(copy)

    def _check_writable(self, real_path: Path) -> None:
        if ".." in real_path.parts or {real_path, *real_path.parents}.isdisjoint(self._writable):
            raise TaskError(f"[sandbox: cannot write {real_path} under {self.sandbox.mode} mode]")

    def remove(self) -> None:
        self._policy.unlink(missing_ok=True)
        remove_tree(self.temp)
        for copy in self._staged:
            with suppress(OSError):
                copy.rmdir() if copy.is_dir() else copy.unlink()


def _resolve_links(path: str) -> Path | None:
    """Resolve links like realpath. Return None through /proc or /dev, whose links differ for the runtime."""
    done, pending, links = "/", path.split("/")[::-1], 0
    while pending:
        step = os.path.normpath(os.path.join(done, pending.pop()))
        if step in ("/proc", "/dev") or links > MAX_LINKS:
            return None
        try:
            target, links = os.readlink(step), links + 1
        except OSError, ValueError:  # it is no link
            done = step
        else:
            done = "/" if target.startswith("/") else done
            pending += target.split("/")[::-1]
    return Path(done)
