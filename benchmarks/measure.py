"""Times a whole process, and watches the memory of all that it starts."""

import os
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import median

import psutil

WATCH_EVERY_SECONDS = 0.2
# Nothing of the user's decides a figure, and nothing calls out.
DROPPED = ("DEEPSEEK_", "DSH_", "MLFLOW_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "INSPECT_", "PYTHONDONTWRITEBYTECODE")
QUIET_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DSH_TELEMETRY_MODE": "DISABLED",
    "DO_NOT_TRACK": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


class Invalid(Exception):
    """A contender did not do the work, so its time means nothing."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu: float
    gigabytes: float
    # Seconds from the start of the process to its first model call.
    first_call: float = 0

    @classmethod
    def median(cls, samples: list[Sample]) -> Sample:
        return cls(*(median(getattr(sample, field.name) for sample in samples) for field in fields(cls)))


def measure(command: list[str], folder: Path, variables: dict[str, str], exit_code: int = 0) -> Sample:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(DROPPED)}
    ended, peaks = threading.Event(), [0]

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while not ended.wait(WATCH_EVERY_SECONDS):
                peaks.append(_memory([process, *process.children(recursive=True)]))

    with tempfile.TemporaryFile() as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        cpu, began = _children_cpu(), time.perf_counter()
        process = psutil.Popen(command, cwd=folder, env=environment | QUIET_SETTINGS | variables, **streams)
        threading.Thread(target=watch, daemon=True).start()
        code = process.wait()
        seconds = time.perf_counter() - began
        ended.set()
        if code != exit_code:
            output.seek(0)
            raise Invalid(
                f"{' '.join(command)[:200]} exited with {code}:\n{output.read()[-3000:].decode(errors='replace')}"
            )
    return Sample(seconds, _children_cpu() - cpu, max(peaks) / 1e9)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _memory(processes: Iterable[psutil.Process]) -> int:
    """Resident bytes. Copies of one program share its mapped files, so those count once."""
    private, shared = 0, {}
    for process in processes:
        with suppress(psutil.Error):
            memory, program = process.memory_info(), process.exe()
            private += memory.rss - memory.shared
            shared[program] = max(shared.get(program, 0), memory.shared)
    return private + sum(shared.values())
