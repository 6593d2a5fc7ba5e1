"""Successful results and their scores by fingerprint, kept between runs."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.base import Manifest, digest
from runner.spec.run import FORMAT
from runner.store.blobs import Blobs, hashes
from runner.store.files import write_atomically
from runner.store.index import newest_first
from runner.store.records import Result, Verdict, is_judge

# A file this young may belong to a run that is still being set up.
GRACE_SECONDS = 3600


class Cache:
    def __init__(self, project: ProjectDir, blobs: Blobs) -> None:
        self.project = project
        self.blobs = blobs
        self.root = project.state / "cache"

    def put(self, key: str, value: Result | Verdict) -> None:
        stored = value.model_dump(mode="json")
        entry = {"format": FORMAT, "saved": time.time(), "checksum": digest([key, stored]), "value": stored}
        write_atomically(self._path(key), json.dumps(entry))

    def get(self, key: str, max_age: float) -> Result | Verdict | None:
        value = self._read(self._path(key), max_age)
        return value if value and self.is_whole(value) else None

    def is_whole(self, value: Result | Verdict) -> bool:
        """Whether the logs and files that it names are still there. A result can do without its judges' logs."""
        is_result = isinstance(value, Result)
        logs = [log for role, log in value.sessions.items() if not (is_result and is_judge(role))]
        return all((self.project.root / log).is_file() for log in logs) and self.blobs.intact(_contents(value))

    def prune(self, max_age: float, *, scratch: bool = False) -> tuple[int, int]:
        """Remove old and damaged entries, then contents that nothing names. Returns entries and bytes removed.

        With `scratch`, the files that ended runs keep only for later scores go too.
        """
        used = set(self._used_by_runs(scratch=scratch))
        entries = freed = 0
        for path in self.root.glob("*/*.json"):
            if value := self._read(path, max_age):
                used.update(hashes(_files(value, scratch=scratch)) if isinstance(value, Result) else ())
            else:
                path.unlink()
                entries += 1
        for path in self.blobs.root.glob("*/*"):
            status = path.stat()
            if path.name not in used and status.st_mtime < time.time() - GRACE_SECONDS:
                path.unlink()
                freed += status.st_size
        return entries, freed

    def _used_by_runs(self, *, scratch: bool) -> Iterator[str]:
        for folder in newest_first(self.project, jobs=True):
            try:
                goes = scratch and not folder.is_live
                manifests = [_files(result, scratch=goes) for result in folder.state.results.values()]
                manifests += [each.work.contents for each in folder.state.checkpoints.values()]
                manifests += [board.contents for board in folder.state.boards.values()]
                if folder.state.record.runs is None:
                    spec = folder.spec()
                    manifests += [*(source.files for source in spec.sources), *spec.agent_files]
                yield from (name for manifest in manifests for name in hashes(manifest))
                # A journal that has lost its end names less than run.json does.
                yield from (name for each in folder.read().all_results for name in hashes(_files(each, scratch=goes)))
            except UserError, OSError:  # a damaged run may be repaired, so all that it mentions stays
                for path in folder.path.glob("*.json*"):
                    with suppress(OSError):
                        yield from re.findall("[0-9a-f]{64}", path.read_text(encoding="latin-1"))

    def _path(self, key: str) -> Path:
        return self.root / key[:2] / f"{key}.json"

    def _read(self, path: Path, max_age: float) -> Result | Verdict | None:
        with suppress(OSError, ValueError, LookupError, TypeError):  # a damaged entry is a miss
            entry = json.loads(path.read_bytes())
            fresh = entry["format"] == FORMAT and time.time() - entry["saved"] < max_age
            if fresh and entry["checksum"] == digest([path.stem, entry["value"]]):
                return Result(**entry["value"]) if "unit" in entry["value"] else Verdict(**entry["value"])
        return None


def _contents(value: Result | Verdict) -> Iterator[str]:
    return hashes(value.lasting_contents if isinstance(value, Result) else {})


def _files(result: Result, *, scratch: bool) -> Manifest:
    return result.lasting_contents if scratch else result.contents
