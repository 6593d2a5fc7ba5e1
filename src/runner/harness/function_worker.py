"""Forks a process for each call of a project's function, which is far quicker than starting Python.

The project's own modules are imported only after the fork, so no call sees what another has left in them.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

SET_CHILD_SUBREAPER = 36
MAX_MESSAGE = 65536


def plain(value: Any) -> Any:
    for method in ("model_dump", "tolist", "isoformat", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"the value holds a {type(value).__name__}. Return lists, dicts, text and numbers.")


def call(request: dict[str, Any]) -> Any:
    sys.path[:0] = request["roots"]
    module, name = request["target"].split(":")
    function = getattr(import_module(module), name)
    arguments = request["arguments"]
    if request["offered"]:
        from inspect import signature

        arguments = {k: v for k, v in request["offered"].items() if k in signature(function).parameters} | arguments
    value = function(Path.cwd(), **arguments)
    if hasattr(value, "__await__"):
        import asyncio

        return asyncio.run(value)
    return value


def describe(error: Exception) -> str:
    if type(error).__module__ == "runner.errors":
        return str(error)
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames[-3:]))}".rstrip()


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def answer(channel: int) -> None:
    """Read a request from the channel, and write the reply to it."""
    with open(channel, "r+b", buffering=0) as stream:
        request, before = json.loads(stream.readall()), set(sys.modules)
        os.chdir(request["folder"])
        for name in os.environ.keys() - request["variables"].keys():
            del os.environ[name]
        os.environ.update(request["variables"].items() - os.environ.items())
        try:
            reply = f'"value": {json.dumps(call(request), default=plain)}'
        except Exception as error:
            reply = f'"error": {json.dumps(describe(error))}'
        library, new = os.path.dirname(os.__file__), [sys.modules[name] for name in sys.modules.keys() - before]
        standard = [each for each in new if getattr(each, "__name__", "").partition(".")[0] in sys.stdlib_module_names]
        imported = [each.__name__ for each in standard if (getattr(each, "__file__", "") or "").startswith(library)]
        about = json.dumps({"imported": imported, "is_alone": sys.platform == "linux" and not has_children()})
        with open(channel, "wb", closefd=False) as buffered:
            buffered.write(f"{about[:-1]}, {reply}}}".encode())


def serve() -> int | None:
    """Fork for each message on stdin. Only a fork returns a channel."""
    import ctypes

    control, libc, statuses = socket.socket(fileno=os.dup(0)), ctypes.CDLL(None), dict[int, int]()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def report_exits(*_: object) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(OSError, KeyError), open(statuses.pop(ended[0]), "w") as status:
                    print(os.waitstatus_to_exitcode(ended[1]), file=status)

    signal.signal(signal.SIGCHLD, report_exits)
    while (received := socket.recv_fds(control, MAX_MESSAGE, 3))[1]:
        channel, printed, status = received[1]
        for name in json.loads(received[0]):
            with suppress(Exception):
                import_module(name)
        gc.freeze()  # or each fork would copy every page, to collect garbage as it ends
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if pid := os.fork():
            statuses[pid] = status
            with suppress(OSError):
                os.write(status, b"%d\n" % pid)
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            if sys.platform == "linux":  # whatever it starts then stays its child, so it can tell if any is left
                libc.prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            os.dup2(printed, 1)
            os.dup2(printed, 2)
            os.set_inheritable(channel, False)
            for descriptor in (control.detach(), status, *statuses.values()):
                os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        os.close(printed)
        if not pid:
            return channel
        os.close(channel)
    return None


if __name__ == "__main__" and (own_channel := serve()) is not None:
    answer(own_channel)
