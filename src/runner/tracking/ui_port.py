"""The port on which a project's UI runs, or will run. A running UI holds a lock, which ends with it however it ends."""

import fcntl
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.store.files import is_locked, write_atomically

HOST, DEFAULT_PORT = "127.0.0.1", 5000
PORTS_TRIED, LOCK_TRIES = 100, 25
LAST_PORT_FILE = "last"


@dataclass(frozen=True)
class UiPort:
    number: int
    is_running: bool


def ports_folder(project: ProjectDir, display_uri: str) -> Path:
    """Return the folder that records the ports of one store's UIs. It stays the same when the project moves."""
    return project.state / "ui" / digest(display_uri.replace(f"sqlite:///{project.root}/", "sqlite:///"))[:16]


def find_port(folder: Path) -> UiPort:
    """Return the port of a running UI. Failing that: the last one used, or the first free one from the default."""
    last = []
    with suppress(OSError, ValueError):
        last = [int((folder / LAST_PORT_FILE).read_bytes())]
    running = sorted(int(path.stem) for path in folder.glob("*.*") if path.stem.isdecimal() and is_locked(path))
    if running:
        return UiPort(next(port for port in (*last, *running) if port in running), True)
    candidates = (*last, *range(DEFAULT_PORT, DEFAULT_PORT + PORTS_TRIED))
    return UiPort(next(filter(_is_free, candidates), DEFAULT_PORT), False)


def claim_port(folder: Path, port: int, holder: str) -> None:
    """Record the port as in use until this process ends, or the program that replaces it."""
    with suppress(OSError):  # a project that cannot be written can still be looked at
        write_atomically(folder / LAST_PORT_FILE, str(port))
        descriptor = os.open(folder / f"{port}.{holder}", os.O_RDWR | os.O_CREAT, 0o666)
        os.set_inheritable(descriptor, True)
        for _ in range(LOCK_TRIES):  # `find_port` holds it for a moment
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
    return None


def _is_free(port: int) -> bool:
    # Without listening, so that commands which look at the same moment do not see each other.
    with suppress(OSError, OverflowError), socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe.bind((HOST, port))
        return True
    return False
