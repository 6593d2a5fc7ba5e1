"""Whether a local connection comes from a confined command, which must not use the project's own servers."""

import asyncio
import os
import struct
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from runner.harness.reaper import is_confined, processes

Address = tuple[str, int]
ESTABLISHED = "01"
MAX_CACHED = 4096


class _Socket(NamedTuple):
    local: Address
    remote: Address
    state: str
    uid: int
    inode: int


class Peers:
    def __init__(self) -> None:
        # By the identity of a connection's address: a port is used again, and this object is not while it is kept.
        self._cache: OrderedDict[int, tuple[Address, bool]] = OrderedDict()
        self._last_client = 0

    async def may_be_confined(self, client: Address, server: Address) -> bool:
        """Whether the client may be a confined command. Pass an ASGI scope's addresses, never a proxy's."""
        if id(client) not in self._cache:
            verdict = await asyncio.to_thread(self._check_peer, _normalize(client), _normalize(server))
            self._cache[id(client)] = client, verdict
        verdict = self._cache[id(client)][1]
        if verdict:  # not cached, since it may have been only a doubt
            del self._cache[id(client)]
        elif len(self._cache) > MAX_CACHED:
            self._cache.popitem(last=False)
        return verdict

    def _check_peer(self, client: Address, server: Address) -> bool:
        if not (sockets := list(_sockets(server[1]))):
            return False  # this system does not tell
        peer = next((each for each in sockets if (each.local, each.remote) == (client, server)), None)
        if peer and peer.inode:
            if peer.uid != os.geteuid() != 0:
                return False
            for pid in (self._last_client, *sorted(processes(), reverse=True)):
                if _has_socket(pid, peer.inode):
                    self._last_client = pid
                    return is_confined(pid)
        # The owner is hidden, as sshd is, or it is hiding. One that has gone by now has closed the connection.
        if any(map(is_confined, processes())):
            return True
        return not any((each.remote, each.state) == (client, ESTABLISHED) for each in _sockets(server[1]))


def _normalize(address: Address) -> Address:
    host = ip_address(address[0].partition("%")[0])
    return str(getattr(host, "ipv4_mapped", None) or host), address[1]


def _sockets(port: int) -> Iterator[_Socket]:
    """Yield the TCP sockets that have this port at either end."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table, encoding="ascii") as lines:
            for fields in (line.split() for line in lines if f":{port:04X} " in line):
                local, remote = map(_parse_address, fields[1:3])
                yield _Socket(local, remote, fields[3], int(fields[7]), int(fields[9]))


def _parse_address(text: str) -> Address:
    host, port = text.split(":")
    words = [int(host[start : start + 8], 16) for start in range(0, len(host), 8)]
    return _normalize((str(ip_address(struct.pack(f"={len(words)}I", *words))), int(port, 16)))


def _has_socket(pid: int, inode: int) -> bool:
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{name}") == f"socket:[{inode}]":
                    return True
    return False
