"""Successful results by fingerprint, kept between runs."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.errors import UserError
from runner.project import Project
from runner.spec.base import digest
from runner.spec.run import FORMAT
from runner.store.blobs import Blobs, hashes
from runner.store.files import write_atomically
from runner.store.index import newest_first
from runner.store.records import Result

# A file this young may belong to a run that is still being set up.
GRACE_SECONDS = 3600


class Cache:
    def __init__(self, project: Project, blobs: Blobs) -> None:
        self.project = project
        self.blobs = blobs
        self.root = project.state / "cache"

    def put(self, key: str, result: Result) -> None:
        stored = result.model_dump(mode="json")
        entry = {"format": FORMAT, "saved": time.time(), "checksum": digest([key, stored]), "result": stored}
        write_atomically(self._path(key), json.dumps(entry))

    def get(self, key: str, max_age: float) -> Result | None:
        result = self._read(self._path(key), max_age)
        return result if result and self.is_whole(result) else None

    def is_whole(self, result: Result) -> bool:
        logs_exist = all((self.project.root / log).is_file() for log in result.sessions.values())
        return logs_exist and self.blobs.intact(hashes(result.contents))

    def prune(self, max_age: float) -> tuple[int, int]:
        """Remove old and damaged entries, then contents that nothing names. Returns entries and bytes removed."""
        used = set(self._used_by_runs())
        entries = freed = 0
        for path in self.root.glob("*/*.json"):
            if result := self._read(path, max_age):
                used.update(hashes(result.contents))
            else:
                path.unlink()
                entries += 1
        for path in self.blobs.root.glob("*/*"):
            status = path.stat()
            if path.name not in used and status.st_mtime < time.time() - GRACE_SECONDS:
                path.unlink()
                freed += status.st_size
        return entries, freed

    def _used_by_runs(self) -> Iterator[str]:
        for folder in newest_first(self.project, jobs=True):
            try:
                manifests = [result.contents for result in folder.state.results.values()]
                manifests += [board.contents for board in folder.state.boards.values()]
                if folder.state.record.runs is None:
                    spec = folder.spec()
                    manifests += [*(source.files for source in spec.sources), *spec.agent_files]
                yield from (name for manifest in manifests for name in hashes(manifest))
                # A journal that has lost its end names less than run.json does.
                yield from (name for result in folder.read().results for name in hashes(result.contents))
            except (UserError, OSError):  # a damaged run may be repaired, so all that it mentions stays
                for path in folder.path.glob("*.json*"):
                    with suppress(OSError):
                        yield from re.findall("[0-9a-f]{64}", path.read_text(encoding="latin-1"))

    def _path(self, key: str) -> Path:
        return self.root / key[:2] / f"{key}.json"

    def _read(self, path: Path, max_age: float) -> Result | None:
        with suppress(OSError, ValueError, LookupError, TypeError):  # a damaged entry is a miss
            entry = json.loads(path.read_bytes())
            fresh = entry["format"] == FORMAT and time.time() - entry["saved"] < max_age
            if fresh and entry["checksum"] == digest([path.stem, entry["result"]]):
                return Result.model_validate(entry["result"])
        return None
