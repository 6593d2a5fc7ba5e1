"""Which of a run's files a server already has, so that none is sent twice."""

import json
from contextlib import suppress
from pathlib import Path

from runner.spec.base import digest
from runner.store.folder import RunFolder
from runner.tracking.artifacts import OBJECTS


class SentFiles:
    """A log with a line for each file, because an upload may be killed at any moment."""

    def __init__(self, folder: RunFolder, run_id: str) -> None:
        self._path, self._run_id = folder.path / ".uploaded.jsonl", run_id
        self.versions: dict[str, str] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError, TypeError):  # a line that was cut short
                owner, name, version = json.loads(line)
                if owner == run_id:
                    self.versions[name] = version

    def add(self, name: str, version: str) -> None:
        with self._path.open("a", encoding="utf-8") as log:
            log.write("\n" + json.dumps([self._run_id, name, version]))


def version_of(name: str, source: Path | str) -> str:
    """Return something that changes with the content, without reading a file."""
    if isinstance(source, str):
        return digest(source)
    if name.startswith(f"{OBJECTS}/"):  # named by its hash
        return ""
    stat = source.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}"
