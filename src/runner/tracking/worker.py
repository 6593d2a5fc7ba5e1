"""The upload process: a request per line on stdin, and a reply or a sign of progress per line on stdout."""

import gc
import json
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import Target
from runner.tracking.upload import upload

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


def _load_client(replies: TextIO) -> None:
    """Import MLflow and report progress meanwhile, so that a slow import is not taken for a silent server."""
    if "runner.tracking.client" not in sys.modules:
        loading = threading.Thread(target=import_module, args=["runner.tracking.client"])
        loading.start()
        while loading.is_alive():
            print(json.dumps({"loading": True}), file=replies)
            loading.join(0.2)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # MLflow prints
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    requests = RequestQueue()
    threading.Thread(target=requests.read_stdin, daemon=True).start()
    project, seen = ProjectDir.open(sys.argv[1]), set()
    while True:
        request = requests.take()
        folder, error = RunFolder(project, Path(request["folder"])), None
        try:
            if not (target := Target(**request["target"])).database:
                _load_client(replies)
            elif target.uri not in seen:
                relocate_artifacts(target)
                seen.add(target.uri)
            upload(folder, target, lambda: print("{}", file=replies))
        except Exception as failure:  # whatever it is, the run folder still has everything
            error = project.redact(f"{type(failure).__name__}: {failure}")[:300]
        print(json.dumps({"run": folder.id, "number": request["number"], "error": error}), file=replies)


if __name__ == "__main__":
    main()
