"""Which way of confining commands works on this machine, and what it confines."""

import os
import shutil
import subprocess
import sys
import threading
from functools import cache

from runner.errors import UserError
from runner.harness import sandbox_exec, seccomp
from runner.spec.agent import Sandbox

# The versions of Landlock that stop a command from truncating any file, signalling, and connecting to Unix sockets.
MIN_LANDLOCK, LANDLOCK_SIGNALS, LANDLOCK_SOCKETS = 3, 6, 9


@cache
def backend(wanted: str) -> str:
    """Choose the backend that confines commands. Never fall back to none, or to one that allows every read."""
    if wanted == "harness":
        return wanted
    checks = [("landlock", _landlock_problem), ("bubblewrap", _bubblewrap_problem)]
    problems = []
    # Without a supervisor, Landlock can only refuse every chmod, also in the workspace.
    for name, find_problem in checks if _landlock_problem() or can_supervise() else reversed(checks):
        if wanted in ("auto", name):
            if not (problem := find_problem()):
                return name
            problems.append(problem)
    raise UserError(
        f"this run needs a shell, and no sandbox works here: {'; '.join(problems)}. Ways out: use Linux 6.2 or newer "
        "with Landlock on; install bubblewrap and allow user namespaces; use plugins=files, which has no shell; "
        "sandbox.backend=harness, which confines writes but lets commands read every file, .env included; or, on a "
        "machine that you can afford to lose, sandbox=danger-full-access."
    )


@cache
def has_backend(wanted: str) -> bool:
    try:
        return bool(backend(wanted))
    except UserError:
        return False


def can_supervise() -> bool:
    return _seccomp_problem(supervised=True) is None


def describe_guarantees(sandbox: Sandbox) -> str:
    """Describe what the sandbox does and does not stop on this machine."""
    name = backend(sandbox.backend)
    stopped, gaps = ["writing", "changing modes, owners and times"], ["using the network"] * (sandbox.network == "open")
    (gaps if name == "harness" else stopped).insert(0, "reading")
    if name == "landlock":
        gaps += ["seeing that paths and processes exist"]
        gaps += ["signalling other processes"] * (_landlock_version() < LANDLOCK_SIGNALS)
        gaps += ["connecting to Unix sockets"] * (_landlock_version() < LANDLOCK_SOCKETS)
    text = f"{name}. Stopped outside the allowed paths: {'; '.join(stopped)}."
    text += " The network is closed." * (sandbox.network == "none")
    if name == "landlock" and not can_supervise():
        text += " chmod and touch fail in the workspace too: install bubblewrap to allow them."
    return text + (f" Not stopped: {'; '.join(gaps)}." if gaps else "")


@cache
def _landlock_version() -> int:
    from landlockpy import abi_version

    try:
        return abi_version()
    except OSError:
        return 0


def _landlock_problem() -> str | None:
    if sys.platform != "linux":
        return "Landlock needs Linux"
    if _landlock_version() < MIN_LANDLOCK:
        return "this kernel has no usable Landlock"
    return None if can_supervise() else _seccomp_problem(supervised=False)


@cache
def _seccomp_problem(*, supervised: bool) -> str | None:
    """Return why the filter cannot be installed, if so. It binds only one thread, so a temporary one tries it."""
    problems: list[str] = []

    def probe() -> None:
        try:
            listener = seccomp.install(supervised=supervised, network=True)
            if supervised:
                os.close(listener)
        except OSError as error:
            problems.append(error.strerror or str(error))

    (thread := threading.Thread(target=probe)).start()
    thread.join()
    return next(iter(problems), None)


def _bubblewrap_problem() -> str | None:
    if not (program := shutil.which("bwrap")):
        return "bubblewrap is not installed"
    argv = sandbox_exec.bubblewrap(program, ["/usr", "/bin", "/lib", "/lib64"], [os.getcwd()], network=True)
    result = subprocess.run([*argv, "/bin/true"], capture_output=True, text=True)
    return f"bubblewrap cannot start ({result.stderr.strip()})" if result.returncode else None
