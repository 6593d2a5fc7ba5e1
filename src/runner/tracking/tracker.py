"""Uploads beside the run, in a process of its own: MLflow is slow to import, and a server may hang."""

import json
import logging
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.settings import Mlflow
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.tracking import pending
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import MLFLOW_ENV_DEFAULTS, Target

# How long a server may be silent once the run is over. An embedded store is only ever busy.
SERVER_TIMEOUT, EMBEDDED_TIMEOUT = 4.0, 300.0
# How long large files may go on after all else is up, even if that has used up the time for a server.
LARGE_FILES_SECONDS = 0.5
# MLflow's own limit covers the whole of sending a request, which a slow link can exceed.
NO_REQUEST_TIMEOUT = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "86400"}
# Traces go up after this long, or after this many results and scores.
UPLOAD_EVERY_SECONDS, UPLOAD_EVERY_EVENTS = 10.0, 250
# How often in a row a worker that dies is replaced.
MAX_RESTARTS = 2


class Tracker:
    def __init__(self, project: ProjectDir, *, waits_for_slow_links: bool = False) -> None:
        self._project = project
        self._waits_for_slow_links = waits_for_slow_links
        self._worker: subprocess.Popen[str] | None = None
        # The worker's own: one that has died must take no request from its successor.
        self._requests: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._restarts_left = MAX_RESTARTS
        self._changed = threading.Condition()
        self._last_progress = 0.0
        self._loaded = 0.0
        self._sent = 0
        # Run id -> its latest request, until that is answered.
        self._unanswered: dict[str, dict[str, Any]] = {}
        # Request number -> what is left of it, in words. And the requests of which only large files are left.
        self._left: dict[int, str] = {}
        self._only_large: set[int] = set()
        self._notes: set[str] = set()
        self._timeout = SERVER_TIMEOUT
        # Run id -> why its last upload failed.
        self.failures: dict[str, str] = {}

    def _start(self) -> None:
        if self._worker is None:
            self._last_progress, self._requests = time.monotonic(), queue.SimpleQueue()
            options, limits = (["--report-traffic"], NO_REQUEST_TIMEOUT) if self._waits_for_slow_links else ([], {})
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "runner.tracking.worker", str(self._project.root), *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**MLFLOW_ENV_DEFAULTS, **limits, **self._project.environ},
                text=True,
                process_group=0,  # it must outlive Ctrl-C, to close the run as killed
            )
            threading.Thread(target=_write_requests, args=[self._worker, self._requests], daemon=True).start()
            threading.Thread(target=self._read_replies, args=[self._worker], daemon=True).start()

    def track(self, folder: RunFolder, target: Target) -> None:
        """Upload the run when it starts and ends, and its tasks' traces in between."""
        next_upload, unsent = 0.0, 0

        def on_event(_: RunFolder, event: Event) -> None:
            nonlocal next_upload, unsent
            if event["type"] == "started":
                pending.mark(folder, target)
            unsent += event["type"] in ("result", "scored")
            is_due = unsent >= UPLOAD_EVERY_EVENTS or (event["type"] == "result" and time.monotonic() > next_upload)
            is_unneeded = event.get("status") == "skipped" and not folder.state.record.tasks
            if is_due or (event["type"] in ("started", "finished") and not is_unneeded):
                next_upload, unsent = time.monotonic() + UPLOAD_EVERY_SECONDS, 0
                self.upload(folder, target)

        folder.listeners.append(on_event)

    def upload(self, folder: RunFolder, target: Target) -> None:
        with self._changed:
            self._start()
            self._sent += 1
            self._unanswered[folder.id] = {"number": self._sent, "folder": str(folder.path), "target": asdict(target)}
            self._timeout = EMBEDDED_TIMEOUT if target.database else SERVER_TIMEOUT
            self._requests.put(json.dumps(self._unanswered[folder.id]))

    def close_abandoned(self) -> None:
        """End the runs whose process was killed outright, here and in MLflow."""
        for folder, target in pending.pending(self._project):
            with suppress(UserError, OSError):  # a damaged run must not stop the command
                if not folder.is_live and folder.state.record.is_open:
                    with folder.lock():
                        folder.append("abandoned", **folder.totals(folder.state.record))
                    self.upload(folder, target)

    def wait(self, timeout: float | None = None) -> None:
        """Wait until all is uploaded, or the worker has made no progress for too long."""
        began = time.monotonic()
        with self._changed:
            while self._unanswered:
                if (left := self._deadline(began, timeout or self._timeout) - time.monotonic()) <= 0:
                    break
                self._changed.wait(left)
            self.failures |= {run: self._why_unfinished(each["number"]) for run, each in self._unanswered.items()}
            self._unanswered.clear()

    def _deadline(self, began: float, timeout: float) -> float:
        numbers = (each["number"] for each in self._unanswered.values())
        if not self._waits_for_slow_links and all(number in self._only_large for number in numbers):
            return max(max(began, self._loaded) + SERVER_TIMEOUT, self._last_progress + LARGE_FILES_SECONDS)
        return max(began, self._last_progress) + timeout

    def _why_unfinished(self, number: int) -> str:
        if number in self._only_large and not self._waits_for_slow_links:
            return f"a run does not wait for large files; left: {self._left[number]}"
        return "the server did not answer in time" + (f"; left: {self._left[number]}" if number in self._left else "")

    def close(self) -> None:
        with self._changed:
            self._unanswered.clear()
            worker = self._worker
        if worker:
            worker.kill()
            worker.wait()

    def _read_replies(self, worker: subprocess.Popen[str]) -> None:
        assert worker.stdout
        with suppress(ValueError):  # it died in the middle of a line
            for reply in map(json.loads, worker.stdout):
                self._on_reply(reply)
        worker.kill()
        worker.wait()
        with self._changed:
            self._requests.put(None)
            self._worker = None
            if self._unanswered and self._restarts_left:
                self._restarts_left -= 1
                self._start()
                for request in self._unanswered.values():
                    self._requests.put(json.dumps(request))
            else:
                self.failures |= dict.fromkeys(self._unanswered, "the upload process ended")
                self._unanswered.clear()
            self._changed.notify_all()

    def _on_reply(self, reply: dict[str, Any]) -> None:
        with self._changed:
            if "loading" in reply:
                # Half, so that the import and a hung server together stay near the whole.
                self._loaded = self._last_progress = time.monotonic() - SERVER_TIMEOUT / 2
            elif not reply.get("error") and "left" not in reply and reply.get("number") not in self._only_large:
                self._last_progress = time.monotonic()
            for note in reply.get("notes", ()):
                if note not in self._notes:
                    self._notes.add(note)
                    logging.getLogger(__name__).warning("MLflow:   %s", note)
            if "left" in reply:
                self._left[reply["number"]] = reply["left"]
            if "only_large" in reply:
                self._only_large.add(reply["number"])
            if "error" in reply:
                self._left.pop(reply["number"], None)
                self._only_large.discard(reply["number"])
            if "error" in reply and self._unanswered.get(reply["run"], {}).get("number") == reply["number"]:
                del self._unanswered[reply["run"]]
                self._restarts_left = MAX_RESTARTS
                self.failures.pop(reply["run"], None)
                self.failures |= {reply["run"]: reply["error"]} if reply["error"] else {}
            self._changed.notify_all()


def _write_requests(worker: subprocess.Popen[str], requests: queue.SimpleQueue[str | None]) -> None:
    assert worker.stdin
    with suppress(OSError), worker.stdin:
        for request in iter(requests.get, None):
            print(request, file=worker.stdin, flush=True)


def close_abandoned(project: ProjectDir) -> None:
    """Close killed runs, for a command that uploads nothing else. It costs nothing when there are none."""
    with suppress(UserError):
        relocate_artifacts(Target.of(project, Mlflow()))
    tracker = Tracker(project)
    tracker.close_abandoned()
    tracker.wait()
    tracker.close()
