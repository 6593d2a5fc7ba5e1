"""Warm processes for work that a user's or a model's text can make endless: templates, regexes and schemas.

Each job is held to a limit of processor time and memory. Run as a module, this is one of those processes.
"""

import asyncio
import os
import pickle
import queue
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any, cast

from runner.errors import TaskError
from runner.limits import MB, WORKER_BYTES, WORKER_SECONDS

MAX_WORKERS = 16
# Jobs take milliseconds, so another process is started only when all are held up.
WAIT_SECONDS = 0.3
# Memory that a job may use for each byte of its arguments, on top of the limit.
BYTES_PER_BYTE = 30


class _Worker:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, process_group=0, **pipes)

    def submit(self, request: bytes) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def kill(self) -> None:
        self.process.kill()
        with suppress(OSError):
            self.process.communicate()


_idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
_busy: set[_Worker] = set()
_acquire_lock = threading.Lock()
_is_blocking = ContextVar("is_blocking", default=False)
_threads = ThreadPoolExecutor(MAX_WORKERS)


def _acquire_worker() -> _Worker:
    with _acquire_lock:
        with suppress(queue.Empty):
            while (worker := _idle.get(bool(_busy), WAIT_SECONDS)).process.poll() is not None:
                worker.kill()
            _busy.add(worker)
            return worker
        _busy.add(worker := _Worker())
        with suppress(OSError, EOFError):  # the job meets the same fault, and reports it
            worker.submit(pickle.dumps((_import, ["jinja2"])))
        return worker


class _Job[T]:
    def __init__(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        self._call = function, arguments
        self._worker: _Worker | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()

    def run(self) -> T:
        request, worker = pickle.dumps(self._call), _acquire_worker()
        try:
            with self._lock:
                self._worker = worker
            error, value = (TaskError("stopped"), None) if self._is_cancelled else worker.submit(request)
        except BaseException as failure:
            worker.kill()
            if not isinstance(failure, OSError | EOFError | pickle.UnpicklingError):
                raise
            if worker.process.returncode == -signal.SIGPROF:
                raise TaskError(f"it took over {WORKER_SECONDS} s, which is the limit. Make it simpler.") from None
            raise TaskError(f"its process ended with exit code {worker.process.returncode}.") from None
        else:
            with self._lock:
                self._worker = None
                if self._is_cancelled:
                    worker.kill()
                else:
                    _idle.put(worker)
        finally:
            _busy.discard(worker)
        if error:
            raise error
        return cast(T, value)

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self._worker:
                self._worker.process.kill()


async def call[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call the function in another process. Raises TaskError if it goes past a limit."""
    job = _Job(function, arguments)
    if _is_blocking.get():
        return job.run()
    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, job.run)
    except asyncio.CancelledError:
        job.cancel()
        raise


def run_blocking[T](work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits nothing but `call`, from code that is no coroutine."""
    before = _is_blocking.set(True)
    try:
        work.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    finally:
        _is_blocking.reset(before)
    raise RuntimeError("it needs an event loop")


def close() -> None:
    with suppress(queue.Empty):
        while True:
            _idle.get_nowait().kill()


def _import(module: str) -> None:
    import_module(module)


def _limit_memory(extra: int | None) -> None:
    with suppress(OSError, ValueError), open("/proc/self/statm") as sizes:
        used, hard = int(sizes.read().split()[0]) * resource.getpagesize(), resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (hard if extra is None else used + extra, hard))


def serve() -> None:
    os.nice(5)
    while True:
        request = pickle.load(sys.stdin.buffer)
        function, arguments = pickle.loads(request)
        _limit_memory(WORKER_BYTES + BYTES_PER_BYTE * len(request))
        signal.setitimer(signal.ITIMER_PROF, WORKER_SECONDS)  # the signal ends the process
        try:
            reply = pickle.dumps((None, function(*arguments)))
        except MemoryError:
            reply = pickle.dumps((TaskError(f"it needs over {WORKER_BYTES // MB} MB, which is the limit."), None))
        except Exception as error:
            reply = pickle.dumps((error if isinstance(error, TaskError) else TaskError(str(error)[:300]), None))
        signal.setitimer(signal.ITIMER_PROF, 0)
        _limit_memory(None)
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        serve()
