"""Confines one task's commands and file tools."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from runner.errors import UserError
from runner.harness import launcher
from runner.harness.access import Access, command_variables
from runner.harness.scratch import Scratch
from runner.spec.agent import Sandbox

# Before version 3, Landlock lets a command truncate any file.
OLDEST_LANDLOCK = 3
MOST_LINKS = 40
# The harness's tools that take a path, and the argument that holds it.
PATH_ARGUMENTS = {
    **dict.fromkeys(["read", "read_image", "write", "edit"], "file_path"),
    **dict.fromkeys(["grep", "glob", "str_replace_editor"], "path"),
}


@cache
def backend(wanted: str) -> str:
    """The backend that will confine commands. It never settles for none."""
    if wanted == "harness" or (wanted == "auto" and sys.platform != "linux"):
        return "harness"
    problems = []
    for name, find_problem in (("landlock", _landlock_problem), ("bubblewrap", _bubblewrap_problem)):
        if wanted in ("auto", name):
            if not (problem := find_problem()):
                return name
            problems.append(problem)
    raise UserError(
        f"this run needs a shell, and no sandbox works here: {'; '.join(problems)}. Ways out: use Linux 6.2 or newer "
        "with Landlock on; install bubblewrap and allow user namespaces; use plugins=files, which has no shell; or, "
        "on a machine that you can afford to lose, sandbox=danger-full-access."
    )


def _landlock_problem() -> str | None:
    if sys.platform != "linux":
        return "Landlock needs Linux"
    from landlockpy import abi_version

    try:
        version = abi_version()
    except OSError:
        version = 0
    return None if version >= OLDEST_LANDLOCK else "this kernel has no usable Landlock"


def _bubblewrap_problem() -> str | None:
    if not (program := shutil.which("bwrap")):
        return "bubblewrap is not installed"
    tried = subprocess.run(
        [*launcher.bubblewrap(program, ["/usr", "/bin", "/lib", "/lib64"], [os.getcwd()]), "/bin/true"],
        capture_output=True,
        text=True,
    )
    return f"bubblewrap cannot start ({tried.stderr.strip()})" if tried.returncode else None


class Confinement:
    def __init__(self, sandbox: Sandbox, access: Access, workspace: Path, scratch: Scratch) -> None:
        self.sandbox = sandbox
        self.workspace = workspace
        self._access = access
        self._scratch = scratch
        self._temp = scratch.name("temp")
        self._policy = scratch.name("policy")
        self._own_reads: list[Path] = []

    def allow_reading(self, paths: list[Path]) -> None:
        self._own_reads += paths

    @property
    def _writable(self) -> list[Path]:
        return [self._temp, *([] if self.sandbox.mode == "read-only" else [self.workspace, *self._access.write])]

    @property
    def _readable(self) -> list[Path]:
        return [*self._access.read, *self._own_reads, self.workspace]

    @property
    def backend(self) -> str:
        return backend(self.sandbox.backend)

    @cached_property
    def launcher(self) -> list[str]:
        """Put this before a command's argv to confine it."""
        library = find_spec("landlockpy") if self.backend == "landlock" else None
        own = {"HOME": str(self._temp), "TMPDIR": str(self._temp), "PYTHONUSERBASE": str(Path.home() / ".local")}
        policy = {
            "backend": self.backend,
            "library": str(Path(library.origin).parent.parent) if library and library.origin else None,
            "program": shutil.which("bwrap") if self.backend == "bubblewrap" else None,
            "read": self._readable,
            "write": self._writable,
            "listed": self._access.listed,
            "environment": {**own, **command_variables(self.sandbox), **self._scratch.mark},
        }
        self._policy.write_text(json.dumps(policy, default=str), encoding="utf-8")
        return [sys.executable, "-I", "-S", launcher.__file__, str(self._policy)]

    def refusal(self, tool: str, path: object, command: object) -> str | None:
        """Why a file tool may not touch this path. The runtime itself is unconfined, so this is the only fence."""
        if not isinstance(path, str) or not path:
            return None
        writes = tool in ("write", "edit") or (tool == "str_replace_editor" and command != "view")
        allowed = self._writable if writes else [*self._readable, self._temp, *self._access.write]
        # Node folds `..` before it follows links, and the kernel does it after.
        joined = os.path.join(self.workspace, path)
        for spelling in {joined, os.path.normpath(joined)}:
            target = _follow(spelling)
            if target is None or {target, *target.parents}.isdisjoint(allowed):
                pieces = [
                    str(each) for each in allowed if target and target in self._access.listed and each.parent == target
                ]
                hint = f"You may use: {', '.join(pieces[:40])}" if pieces else f"Your workspace is {self.workspace}."
                return f"[sandbox: cannot {'write' if writes else 'read'} {path} under {self.sandbox.mode} mode] {hint}"
        return None

    def remove(self) -> None:
        self._policy.unlink(missing_ok=True)
        shutil.rmtree(self._temp, ignore_errors=True)


def _follow(path: str) -> Path | None:
    """Like realpath, but None for a way through /proc or /dev, where links mean something else to the runtime."""
    done, pending, links = "/", path.split("/")[::-1], 0
    while pending:
        step = os.path.normpath(os.path.join(done, pending.pop()))
        if step in ("/proc", "/dev") or links > MOST_LINKS:
            return None
        if os.path.islink(step):
            target, links = os.readlink(step), links + 1
            done = "/" if target.startswith("/") else done
            pending += target.split("/")[::-1]
        else:
            done = step
    return Path(done)
