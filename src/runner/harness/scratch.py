"""A private temporary folder that goes away with this process, along with everything started from it."""

import itertools
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from runner.harness import reaper


class Scratch:
    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="dsh-runner-")).resolve()
        self.mark = {reaper.OWNER: uuid.uuid4().hex}
        self._numbers = itertools.count(1)
        command = [sys.executable, "-I", "-S", reaper.__file__, self.mark[reaper.OWNER], str(self.root)]
        self._reaper = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )

    def new_path(self, kind: str) -> Path:
        """Return an unused path. All have one length, so that prompts which name them count the same tokens."""
        return self.root / f"{kind}-{next(self._numbers):06}"

    def new_folder(self, kind: str) -> Path:
        path = self.new_path(kind)
        path.mkdir()
        return path

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):  # it finishes a large folder by itself
            self._reaper.communicate(timeout=1)
