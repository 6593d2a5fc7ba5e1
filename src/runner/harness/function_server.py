"""Calls the project's functions, each in a process of its own that can be stopped."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.errors import CheckError, TaskError
from runner.harness import reaper
from runner.harness.scratch import Scratch
from runner.limits import MB, OUTPUT_BYTES
from runner.redaction import Redactor

WORKER = Path(__file__).with_name("function_worker.py")


@dataclass(frozen=True)
class Ended:
    code: int
    # None if the function ended the process before it returned.
    reply: dict[str, Any] | None
    printed: str


class _Reader:
    """Collects what a descriptor gives. It keeps the end of what is over the limit, or with `stops` reads no more."""

    def __init__(self, descriptor: int, limit: int, *, stops: bool = False) -> None:
        self.data, self.changed, self.is_closed = bytearray(), asyncio.Event(), False
        self._descriptor, self._limit, self._stops = descriptor, limit, stops
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self.read)

    def read(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while not self.is_closed:
                self.data += (chunk := os.read(self._descriptor, MB))
                if not chunk or (self._stops and len(self.data) > self._limit):
                    self.close()
                elif len(self.data) > self._limit:
                    del self.data[: -self._limit]
                    break
        self.changed.set()

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)

    async def lines(self, count: int) -> list[bytes]:
        while self.data.count(b"\n") < count and not self.is_closed:
            self.changed.clear()
            await self.changed.wait()
        return bytes(self.data).split()


class FunctionServer:
    def __init__(self, scratch: Scratch, redact: Redactor) -> None:
        self._scratch, self._redact = scratch, redact
        self._worker: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # Modules of Python's own that functions have needed: those to import before the next fork, and all.
        self._wanted: list[str] = []
        self._known: set[str] = set()

    def _control(self, variables: Mapping[str, str]) -> socket.socket:
        if self._worker is None or self._worker[0].poll() is not None:
            self.close()
            ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
            with theirs:
                quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                command = [sys.executable, "-B", "-P", str(WORKER)]
                environment = {**variables, **self._scratch.mark}
                process = subprocess.Popen(
                    command, stdin=theirs.fileno(), env=environment, start_new_session=True, **quiet
                )
            ours.setblocking(False)
            self._worker = process, ours
        return self._worker[1]

    async def _fork(self, variables: Mapping[str, str], descriptors: list[int]) -> None:
        while True:
            try:
                socket.send_fds(self._control(variables), [json.dumps(self._wanted).encode()], descriptors)
            except BlockingIOError:
                await asyncio.sleep(0.005)
            else:
                return self._wanted.clear()

    async def call(self, request: dict[str, Any], folder: Path, variables: Mapping[str, str]) -> Ended:
        mark, loop, pid, reply = uuid.uuid4().hex, asyncio.get_running_loop(), 0, None
        environment = {**variables, **self._scratch.mark, reaper.SESSION: mark}
        with ExitStack() as stack:
            (channel, theirs), printed_pipe, status_pipe = socket.socketpair(), os.pipe(), os.pipe()
            stack.enter_context(channel).setblocking(False)
            printed, status = _Reader(printed_pipe[0], MB), _Reader(status_pipe[0], MB)
            answer = _Reader(os.dup(channel.fileno()), OUTPUT_BYTES, stops=True)
            for reader in (printed, status, answer):
                stack.callback(reader.close)
            try:
                await self._fork(variables, [theirs.fileno(), printed_pipe[1], status_pipe[1]])
            finally:
                for descriptor in (theirs.detach(), printed_pipe[1], status_pipe[1]):
                    os.close(descriptor)
            try:
                if not (started := await status.lines(1)):
                    raise CheckError("the process that starts functions has died.")
                pid = int(started[0])
                reaper.set_mark(pid, environment[reaper.OWNER], mark)  # it starts nothing before it has the request
                with suppress(ConnectionError):
                    message = json.dumps({**request, "folder": str(folder), "variables": environment})
                    await loop.sock_sendall(channel, message.encode())
                channel.shutdown(socket.SHUT_WR)
                channel.close()
                _, *code = await status.lines(2)
                answer.read()
                printed.read()
                reply = self._parse(answer.data)
            finally:
                # What it left running would go on writing to the workspace.
                if pid and not (reply and reply["is_alone"]):
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    reaper.kill_marked(reaper.SESSION, mark)
        return Ended(int(code[0]) if code else -signal.SIGKILL, reply, printed.data.decode(errors="replace"))

    def _parse(self, data: bytearray) -> dict[str, Any] | None:
        if len(data) > OUTPUT_BYTES:
            raise TaskError(
                f"it returned over {OUTPUT_BYTES // MB} MB, which is the limit. Write large results to a file."
            )
        with suppress(ValueError, RecursionError):
            reply: dict[str, Any] = json.loads(self._redact.without_keys(data.decode()), parse_constant=lambda _: None)
            self._wanted += sorted({*reply["imported"]} - self._known)
            self._known.update(self._wanted)
            return reply
        return None

    def close(self) -> None:
        if self._worker:
            (process, control), self._worker = self._worker, None
            control.close()
            process.kill()
            process.wait()
            self._wanted, self._known = [], set()
