"""Tells a slow link from a hung server in the middle of a request, whichever library has made it."""

import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 1.0
# Linux's `struct tcp_info`, as far as tcpi_bytes_acked.
TCP_INFO = struct.Struct("120xQ")


def watch_traffic(on_traffic: Callable[[], None]) -> None:
    """Call back, for ever, whenever a peer has acknowledged more of what this process has sent."""
    before: set[tuple[str, int]] = set()
    while True:
        time.sleep(POLL_SECONDS)
        if (now := _acknowledged()) - before:
            on_traffic()
        before = now


def _acknowledged() -> set[tuple[str, int]]:
    found = set()
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError, struct.error):  # it is no TCP socket, or was just closed
            # Borrowed and not duplicated: closing a duplicate of a database's file would release its locks.
            borrowed = socket.socket(fileno=int(descriptor.name))
            try:
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
            finally:
                borrowed.detach()
            found.add((descriptor.name, TCP_INFO.unpack(info)[0]))
    return found
