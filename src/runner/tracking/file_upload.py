"""Uploads a finished run's files: to a server one by one, the smallest first, and only those that it lacks."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from runner.store.files import locked
from runner.store.folder import RunFolder
from runner.tracking.destination import Destination, Files, OnProgress
from runner.tracking.problems import MAX_FAILURES, Problems
from runner.tracking.sent_files import SentFiles, version_of

LARGE_BYTES = 128 * 1024
# A large file that takes longer than this shows a slow link, which a finished run does not wait for.
QUICK_SECONDS = 0.2
# Called with what is still to go up, in words.
OnLeft = Callable[[str], None]


class FileUpload:
    def __init__(self, folder: RunFolder, store: Destination, run_id: str, files: Files, problems: Problems) -> None:
        self._folder, self._store, self._run_id, self._problems = folder, store, run_id, problems
        self._files = files
        self.large: list[str] = []

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: _size(source) for name, source in self._files.items()}

    def copy(self, progress: OnProgress) -> None:
        """Give an embedded store every file, which is quicker than keeping track of them."""
        with self._problems.attempt("files", is_last=False) as attempt:
            self._store.log_files(self._run_id, self._files)
        for name in () if attempt.succeeded else self._files:
            with self._problems.attempt(name):
                self._store.log_files(self._run_id, {name: self._files[name]})
                progress()

    def send_small(self, progress: OnProgress, on_left: OnLeft) -> None:
        sent, missing = SentFiles(self._folder, self._run_id), []
        for name in sorted(self._files, key=self._sizes.__getitem__):
            with self._problems.attempt(name):
                if sent.versions.get(name) != version_of(name, self._files[name]):
                    missing.append(name)
        self.large = [name for name in missing if self._sizes[name] >= LARGE_BYTES]
        self._send(missing, len(missing) - len(self.large), lambda _: progress(), on_left)

    def send_large(self, progress: OnProgress, on_left: OnLeft) -> None:
        with locked(self._folder.path / ".large-files.lock"):
            self._send(self.large, len(self.large), lambda took: progress() if took < QUICK_SECONDS else None, on_left)

    def _send(self, names: list[str], count: int, on_sent: Callable[[float], None], on_left: OnLeft) -> None:
        """Send the first `count` of these files."""
        sent, errors = SentFiles(self._folder, self._run_id), self._problems.errors
        size, limit = sum(self._sizes[name] for name in names), len(errors) + MAX_FAILURES
        for done, name in enumerate(names[:count]):
            if len(errors) >= limit:
                break
            on_left(_in_words(len(names) - done, size, names[-1]))
            size, began = size - self._sizes[name], time.monotonic()
            with self._problems.attempt(name):
                if sent.versions.get(name) != (version := version_of(name, self._files[name])):
                    self._store.log_files(self._run_id, {name: self._files[name]})
                    sent.add(name, version)
                on_sent(time.monotonic() - began)

    @property
    def large_in_words(self) -> str:
        size = sum(self._sizes[name] for name in self.large)
        return _in_words(len(self.large), size, self.large[-1]) if self.large else ""


def _size(source: Path | str) -> int:
    with suppress(OSError):  # it is reported when it is sent
        return len(source) if isinstance(source, str) else source.stat().st_size
    return 0


def _in_words(count: int, size: int, largest: str) -> str:
    amount = f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"
    return f"{largest} of {amount}" if count == 1 else f"{count} files of {amount}, the largest {largest}"
