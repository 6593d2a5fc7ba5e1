"""Forks a process for each call of a project's function, which is far quicker than starting Python.

The project's own modules are imported anew for each call, so none sees what another has left in them. A process that
scores serves again, with its libraries loaded, unless the call has run code of any other origin or left anything open.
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
# The folders of Python's own modules and of installed packages.
LIBRARIES = (f"{os.path.dirname(os.__file__)}/", *(f"{each}/" for each in sys.path if each.endswith("-packages")))
RUNNER = f"{Path(__file__).parent.parent}/"


def plain(value: Any) -> Any:
    for method in ("model_dump", "tolist", "isoformat", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"the value holds a {type(value).__name__}. Return lists, dicts, text and numbers.")


class Watch:
    """Notices when a function runs code that is no library's, such as an agent's solution."""

    def __init__(self) -> None:
        self.trusted: tuple[str, ...] = ()
        self.has_seen_code = False

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and self.trusted:
            self.has_seen_code |= not getattr(arguments[0], "co_filename", "").startswith(self.trusted)


def call(request: dict[str, Any], watch: Watch) -> Any:
    sys.path[:0] = request["roots"]
    module, name = request["target"].split(":")
    # Dataclasses and named tuples are made from strings.
    watch.trusted = (*LIBRARIES, "<frozen ", "<string>", *(f"{root}/" for root in request["roots"]), RUNNER)
    function = getattr(import_module(module), name)
    arguments = request["arguments"]
    if request["offered"]:
        from inspect import signature

        named = signature(function).parameters
        arguments = {key: value for key, value in request["offered"].items() if key in named} | arguments
    watch.trusted = (*LIBRARIES, "<frozen ")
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


def answer(request: dict[str, Any], watch: Watch) -> tuple[str, bool]:
    """Return the reply, and whether this process can take another request."""
    modules, path = set(sys.modules), list(sys.path)
    os.chdir(request["folder"])
    if (present := dict(os.environ)) != request["variables"]:
        for name in present.keys() - request["variables"].keys():
            del os.environ[name]
        os.environ.update(request["variables"].items() - present.items())
    descriptors = request["may_reuse"] and sys.platform == "linux" and os.listdir("/proc/self/fd")
    try:
        outcome = f'"value": {json.dumps(call(request, watch), default=plain)}'
    except Exception as error:
        outcome, descriptors = f'"error": {json.dumps(describe(error))}', None
    watch.trusted = ()
    files = {name: getattr(sys.modules[name], "__file__", None) or "" for name in sys.modules.keys() - modules}
    standard = [name for name, file in files.items() if file and name.partition(".")[0] in sys.stdlib_module_names]
    is_alone = sys.platform == "linux" and not has_children()
    has_threads = "threading" in sys.modules and sys.modules["threading"].active_count() > 1
    is_untouched = descriptors and descriptors == os.listdir("/proc/self/fd") and not watch.has_seen_code
    if is_reusable := bool(is_untouched and is_alone and not has_threads):
        sys.path[:] = path
        for relative in [each for each in sys.path_importer_cache if not os.path.isabs(each)]:
            del sys.path_importer_cache[relative]  # it would go on meaning this call's folder
        libraries = {name.partition(".")[0] for name, file in files.items() if file.startswith(LIBRARIES)}
        libraries |= sys.stdlib_module_names | {name.partition(".")[0] for name in modules}
        for name in (name for name in files if name.partition(".")[0] not in libraries):
            del sys.modules[name]
    imported = [name for name in standard if files[name].startswith(LIBRARIES)]
    about = json.dumps({"imported": imported, "is_alone": is_alone, "is_reusable": is_reusable})
    return f"{about[:-1]}, {outcome}}}\n", is_reusable


def answer_all(channel: int) -> None:
    watch = Watch()
    with open(channel, "rb") as requests, open(channel, "wb", closefd=False) as replies:
        for number, request in enumerate(map(json.loads, requests)):
            if request["may_reuse"] and not number:
                sys.addaudithook(watch)
            reply, is_reusable = answer(request, watch)
            replies.write(reply.encode())
            replies.flush()
            if not is_reusable:
                return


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
    answer_all(own_channel)
