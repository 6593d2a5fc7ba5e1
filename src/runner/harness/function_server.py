"""Calls the project's functions, in processes that can be stopped."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from runner.errors import CheckError, TaskError
from runner.harness import reaper
from runner.harness.scratch import Scratch
from runner.limits import MB, OUTPUT_BYTES
from runner.redaction import Redactor

WORKER = Path(__file__).with_name("function_worker.py")
MAX_IDLE, PIPE_BYTES = 64, 65536
# How often a function is looked at to see if it still computes, and for how long it can keep others waiting.
POLL_SECONDS, MAX_TURN_SECONDS = 0.02, 2


@dataclass(frozen=True)
class Ended:
    code: int
    # None if the function ended the process before it returned.
    reply: dict[str, Any] | None
    printed: str


class _Reader:
    """Collects what a descriptor gives. It keeps the end of what is over the limit, or with `stops` reads no more."""

    def __init__(self, descriptor: int, changed: asyncio.Event, limit: int, *, stops: bool = False) -> None:
        self.data, self._changed, self.is_closed = bytearray(), changed, False
        self._descriptor, self._limit, self._stops = descriptor, limit, stops
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self.read)

    def read(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while not self.is_closed:
                self.data += (chunk := os.read(self._descriptor, PIPE_BYTES))
                if not chunk or (self._stops and len(self.data) > self._limit):
                    self.close()
                elif len(self.data) > self._limit:
                    del self.data[: -self._limit]
                    break
        self._changed.set()

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)


class _Process:
    """One fork of the worker. Requests and replies are lines of JSON. The worker reports its id, then its exit code."""

    def __init__(self) -> None:
        (self._channel, theirs), printed, status = socket.socketpair(), os.pipe(), os.pipe()
        self._channel.setblocking(False)
        self.descriptors = [theirs.detach(), printed[1], status[1]]
        self.mark, self._changed = uuid.uuid4().hex, asyncio.Event()
        self.printed, self._status = _Reader(printed[0], self._changed, MB), _Reader(status[0], self._changed, MB)
        self._answer = _Reader(os.dup(self._channel.fileno()), self._changed, OUTPUT_BYTES, stops=True)
        self.pid = 0

    @property
    def has_ended(self) -> bool:
        return self._status.is_closed

    async def _until(self, condition: Callable[[], object]) -> None:
        while not self.has_ended and not condition():
            self._changed.clear()
            await self._changed.wait()

    async def started(self, owner: str) -> None:
        await self._until(lambda: b"\n" in self._status.data)
        if not self._status.data:
            raise CheckError("the process that starts functions has died.")
        self.pid = int(self._status.data.split()[0])
        reaper.set_mark(self.pid, owner, self.mark)  # it starts nothing before it has a request

    async def ask(self, request: dict[str, Any]) -> bytearray:
        self.printed.data.clear()
        with suppress(ConnectionError):
            await asyncio.get_running_loop().sock_sendall(self._channel, json.dumps(request).encode() + b"\n")
        await self._until(lambda: self._answer.is_closed or self._answer.data.endswith(b"\n"))
        self._answer.read()
        answer, self._answer.data = self._answer.data, bytearray()
        return answer

    async def exit_code(self) -> int:
        await self._until(lambda: False)
        self.printed.read()
        _, *code = self._status.data.split()
        return int(code[0]) if code else -signal.SIGKILL

    def close(self, *, is_alone: bool) -> None:
        """Let it go. Unless it is known to have started nothing, end that too, or it would go on in the workspace."""
        for each in (self.printed, self._status, self._answer, self._channel):
            each.close()
        if self.pid and not is_alone:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            reaper.kill_marked(reaper.SESSION, self.mark)


class _CoreLease:
    """A call's hold on a core. It ends early once the function waits for something, or has computed for long."""

    def __init__(self, cores: asyncio.Semaphore) -> None:
        self.pid = 0
        self._cores, self._loop = cores, asyncio.get_running_loop()
        self._until = self._loop.time() + MAX_TURN_SECONDS
        self._timer: asyncio.TimerHandle | None = self._loop.call_later(POLL_SECONDS, self._poll)
        self._was_asleep = False

    def _poll(self) -> None:
        import psutil

        is_asleep = False
        with suppress(psutil.Error):
            is_asleep = bool(self.pid) and psutil.Process(self.pid).status() == psutil.STATUS_SLEEPING
        # Once may be a process that has answered while this one was busy.
        if (is_asleep and self._was_asleep) or self._loop.time() > self._until:
            self.__exit__()
        else:
            self._timer, self._was_asleep = self._loop.call_later(POLL_SECONDS, self._poll), is_asleep

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._cores.release()


class FunctionServer:
    def __init__(self, scratch: Scratch, redact: Redactor) -> None:
        self._scratch, self._redact = scratch, redact
        self._worker: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # Modules of Python's own that functions have needed: those to import before the next fork, and all.
        self._wanted: list[str] = []
        self._known: set[str] = set()
        # The processes that wait for another call, and their functions.
        self._idle: dict[_Process, str] = {}
        # More processes than cores would each pay for a fork and for their imports, and finish no sooner.
        self._cores = asyncio.Semaphore(os.process_cpu_count() or 1)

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

    async def call(
        self, request: dict[str, Any], folder: Path, variables: Mapping[str, str], waiting: AbstractContextManager[None]
    ) -> Ended:
        """With `may_reuse` in the request, a process that the same function has left as it found it serves again.

        The call first waits for a core, inside `waiting`.
        """
        with waiting if self._cores.locked() else nullcontext():
            await self._cores.acquire()
        with _CoreLease(self._cores) as lease:
            return await self._call(request, folder, variables, lease)

    async def _call(
        self, request: dict[str, Any], folder: Path, variables: Mapping[str, str], lease: _CoreLease
    ) -> Ended:
        idle = [each for each, target in self._idle.items() if request["may_reuse"] and target == request["target"]]
        process = next((each for each in reversed(idle) if not each.has_ended), None) or _Process()
        self._idle.pop(process, None)
        environment, reply = {**variables, **self._scratch.mark, reaper.SESSION: process.mark}, None
        try:
            if not process.pid:
                await self._start(process, variables)
            lease.pid = process.pid
            answer = await process.ask({**request, "folder": str(folder), "variables": environment})
            if (parsed := self._parse(answer)) and parsed["is_reusable"]:
                self._keep(process, request["target"])
                return Ended(0, parsed, "")
            code, reply = await process.exit_code(), parsed
            return Ended(code, reply, process.printed.data.decode(errors="replace"))
        finally:
            if process not in self._idle:
                process.close(is_alone=bool(reply and reply["is_alone"]))

    async def _start(self, process: _Process, variables: Mapping[str, str]) -> None:
        try:
            await self._fork(variables, process.descriptors)
        finally:
            for descriptor in process.descriptors:
                os.close(descriptor)
        await process.started(self._scratch.mark[reaper.OWNER])

    def _keep(self, process: _Process, target: str) -> None:
        self._idle[process] = target
        if len(self._idle) > MAX_IDLE:
            del self._idle[oldest := next(iter(self._idle))]
            oldest.close(is_alone=True)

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
        while self._idle:
            self._idle.popitem()[0].close(is_alone=True)
        if self._worker:
            (process, control), self._worker = self._worker, None
            control.close()
            process.kill()
            process.wait()
            self._wanted, self._known = [], set()
