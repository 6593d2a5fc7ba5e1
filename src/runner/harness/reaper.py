"""Ends the processes that a runner started, however far they have strayed from their parents.

They are known by a mark in their environment. Run as a script, this waits for its runner to die and cleans up.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

OWNER = "RUNNER_OWNER"
# Mark and value of each scope that can be ended apart.
RUNTIME = "RUNNER_RUNTIME"
SESSION = "DSH_SESSION_ID"
MOST_ROUNDS = 20


def end_marked(mark: str, *values: str) -> None:
    wanted = [f"\0{mark}={value}\0".encode() for value in values]
    for _ in range(MOST_ROUNDS):  # a process may fork while it is being looked for
        found = [pid for pid in _processes() if _carries(pid, wanted)]
        if not found:
            return
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if os.path.isdir("/proc") else []


def _carries(pid: int, wanted: list[bytes]) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        environment = b"\0" + file.read()
        return any(mark in environment for mark in wanted)
    return False


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_marked(OWNER, sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
