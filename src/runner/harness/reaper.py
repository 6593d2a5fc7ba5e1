"""Ends the processes that a runner started, however far they have strayed from their parents.

They are known by a mark in their environment, and by the same mark in a resource limit that Linux no longer enforces,
which outlasts `env -i`. Run as a script, this waits for its runner to die and cleans up.
"""

import os
import resource
import signal
import sys
import zlib
from contextlib import suppress

OWNER = "RUNNER_OWNER"
# Mark and value of each scope that can be ended apart.
RUNTIME = "RUNNER_RUNTIME"
SESSION = "DSH_SESSION_ID"
MAX_ROUNDS = 20
RLIMIT_LOCKS = 10
# The soft limit holds the marks. A confined process also has this hard limit, which it cannot raise.
CONFINED = 1 << 62
MARK_BITS = 30


def _hash_mark(value: str) -> int:
    return zlib.crc32(value.encode()) % (1 << MARK_BITS)


def _get_limit(pid: int) -> tuple[int, int]:
    """Return the soft and hard limit, or -1 for none."""
    with suppress(OSError, AttributeError):
        return resource.prlimit(pid, RLIMIT_LOCKS)
    return -1, -1


def set_mark(pid: int, owner: str, scope: str, *, confined: bool = False) -> None:
    """Mark a process, and all that it starts from now on."""
    soft, hard = (1 << MARK_BITS | _hash_mark(owner)) << MARK_BITS | _hash_mark(scope), _get_limit(pid)[1]
    if confined:
        hard = CONFINED if hard < 0 or hard > CONFINED else hard - 1
    with suppress(OSError, AttributeError):
        resource.prlimit(pid, RLIMIT_LOCKS, (soft if hard < 0 else min(soft, hard), hard))


def is_confined(pid: int) -> bool:
    own, hard = _get_limit(0)[1], _get_limit(pid)[1]
    return 0 <= hard <= CONFINED and (own < 0 or hard < own)


def kill_marked(mark: str, *values: str) -> None:
    wanted, bits = [f"\0{mark}={value}\0".encode() for value in values], {*map(_hash_mark, values)}
    for _ in range(MAX_ROUNDS):  # a process may fork while it is being looked for
        found = [pid for pid in processes() if _has_mark(pid, wanted, bits, MARK_BITS * (mark == OWNER))]
        if not found:
            return
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if os.path.isdir("/proc") else []


def _has_mark(pid: int, wanted: list[bytes], bits: set[int], shift: int) -> bool:
    soft = _get_limit(pid)[0]
    if soft >> 2 * MARK_BITS == 1 and (soft >> shift) % (1 << MARK_BITS) in bits:
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            return bool(file.read(1))  # a zombie has none
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        environment = b"\0" + file.read()
        return any(mark in environment for mark in wanted)
    return False


if __name__ == "__main__":
    sys.stdin.buffer.read()
    kill_marked(OWNER, sys.argv[1])
    os.environ["PATH"] = f"{os.defpath}:{os.environ.get('PATH', '')}"
    os.execvp("rm", ["rm", "-rf", "--", sys.argv[2]])  # it has no limit of depth
