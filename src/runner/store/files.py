"""Small file operations that must survive a kill."""

import fcntl
import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def json_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"


def read_lines(path: Path) -> list[dict[str, Any]]:
    """Return the whole lines of a JSONL file. A killed writer may have left half of a last one."""
    import jsonlines

    return list(jsonlines.Reader(path.read_bytes().split(b"\n")[:-1]))


@contextmanager
def locked(path: Path, timeout: float | None = None) -> Iterator[None]:
    """Hold a lock that dies with this process. Raises BlockingIOError after `timeout` seconds."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        deadline = time.monotonic() + (timeout or 0)
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if timeout is None else fcntl.LOCK_NB))
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def remove_tree(path: Path) -> None:
    """Remove as much of a folder as can be removed, however deep it is."""
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):  # rmtree needs a descriptor for each level
        subprocess.run(["rm", "-rf", "--", path], capture_output=True)


@contextmanager
def pinned(path: Path | str) -> Iterator[tuple[int, Path]]:
    """Yield a descriptor for what the path leads to at this moment, and where that really is. It needs Linux."""
    descriptor = os.open(path, os.O_PATH)
    try:
        yield descriptor, Path(os.readlink(f"/proc/self/fd/{descriptor}"))
    finally:
        os.close(descriptor)
