"""The upload process: a request per line on stdin, and a reply or a sign of progress per line on stdout."""

import gc
import json
import os
import queue
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.tracking.problems import describe
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.run_reader import RunReader
from runner.tracking.target import Target
from runner.tracking.traffic import watch_traffic
from runner.tracking.upload import Upload, upload

# A large run is many small objects that all stay in use, and by default they are searched for cycles again and again.
OBJECTS_PER_COLLECTION = 50_000


class RequestQueue:
    """Requests by folder. An upload sends all that is new, so only a run's latest request matters."""

    def __init__(self) -> None:
        self._requests: dict[str, dict[str, Any]] = {}
        self._changed = threading.Condition()

    def read_stdin(self) -> None:
        for request in map(json.loads, sys.stdin):
            with self._changed:
                self._requests[request["folder"]] = request
                self._changed.notify()
        os._exit(0)  # the runner is gone, and its markers say what is left to do

    def take(self) -> dict[str, Any]:
        with self._changed:
            self._changed.wait_for(lambda: self._requests)
            return self._requests.pop(next(iter(self._requests)))


class Worker:
    def __init__(self, project: ProjectDir) -> None:
        self._project = project
        self._replies = os.fdopen(os.dup(1), "w", buffering=1)
        self._writing = threading.Lock()
        self._relocated: set[str] = set()
        # By folder: the runs that were under way at their last upload.
        self._readers: dict[str, RunReader] = {}
        self._large: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def say(self, **reply: object) -> None:
        with self._writing:
            print(json.dumps(reply), file=self._replies)

    def serve(self, request: dict[str, Any]) -> None:
        folder = RunFolder(self._project, Path(request["folder"]))
        reader = self._readers.pop(request["folder"], None) or RunReader(folder)
        reply = partial(self.say, run=folder.id, number=request["number"])
        try:
            if not (target := Target(**request["target"])).database:
                self._load_client()
            elif target.uri not in self._relocated:
                relocate_artifacts(target)
                self._relocated.add(target.uri)
            started = upload(reader, target, self.say, lambda left: reply(left=left))
        except Exception as failure:  # whatever it is, the run folder still has everything
            reply(error=self._shown(describe(failure)))
            return
        if started.record.is_open:
            self._readers[request["folder"]] = reader
        reply(notes=self._notes(started))
        if started.large_files:
            reply(left=started.large_files, only_large=True)
            self._large.put(partial(self._finish, started, reply))
        else:
            reply(error=self._shown(started.problems.error))

    def send_large_files(self) -> None:
        """Send them in a thread of their own, so that they hold up no other run of a sweep."""
        while True:
            self._large.get()()

    def _finish(self, started: Upload, reply: Callable[..., None]) -> None:
        try:
            started.send_large_files()
            error = started.problems.error
        except Exception as failure:
            error = describe(failure)
        reply(error=self._shown(error), notes=self._notes(started))

    def _notes(self, started: Upload) -> list[str]:
        return [self._project.redact(note) for note in started.notes()]

    def _shown(self, error: str | None) -> str | None:
        return error and self._project.redact(error)[:300]

    def _load_client(self) -> None:
        """Import MLflow and report progress meanwhile, so that a slow import is not taken for a silent server."""
        if "runner.tracking.client" not in sys.modules:
            loading = threading.Thread(target=import_module, args=["runner.tracking.client"])
            loading.start()
            while loading.is_alive():
                self.say(loading=True)
                loading.join(0.2)


def main() -> None:
    worker = Worker(ProjectDir.open(sys.argv[1]))
    os.dup2(2, 1)  # MLflow prints
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    requests = RequestQueue()
    threading.Thread(target=requests.read_stdin, daemon=True).start()
    threading.Thread(target=worker.send_large_files, daemon=True).start()
    if "--report-traffic" in sys.argv[2:]:
        threading.Thread(target=watch_traffic, args=[worker.say], daemon=True).start()
    while True:
        worker.serve(requests.take())


if __name__ == "__main__":
    main()
