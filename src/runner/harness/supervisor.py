"""Changes modes, owners and times on a confined command's behalf, for the files that it may write.

It opens the file, checks where that is, and changes the open file, so a link that is swapped meanwhile gains nothing.
"""

import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import stat
import struct
from contextlib import suppress
from typing import NoReturn

from runner.harness import seccomp

NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
RECEIVE, SEND, IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000
PR_SET_CHILD_SUBREAPER = 36
PATH_MAX = 4096
# Each call's arguments. `fd` is a file, or the folder that `path` starts from.
ARGUMENTS = {
    "chmod": "path mode",
    "fchmod": "fd mode",
    "fchmodat": "fd path mode",
    "fchmodat2": "fd path mode flags",
    "chown": "path user group",
    "lchown": "path user group",
    "fchown": "fd user group",
    "fchownat": "fd path user group flags",
    "utime": "path seconds",
    "utimes": "path microseconds",
    "futimesat": "fd path microseconds",
    "utimensat": "fd path nanoseconds flags",
}
# These would lead to the supervisor's own files.
OWN_PATHS = {b"/proc/self/": b"/proc/%d/", b"/proc/thread-self/": b"/proc/%d/", b"/dev/fd/": b"/proc/%d/fd/"}
_libc = ctypes.CDLL(None, use_errno=True)


def start(writable: list[str], *, network: bool) -> None:
    """Fork, and return in a new, filtered process. The original one waits for it and exits with its status.

    The supervisor sits between the two, and lasts as long as anything that the command has started. Only an
    ancestor may read their memory on most systems.
    """
    status_out, status_in = os.pipe()
    if os.fork():
        os.close(status_in)
        _exit_with(os.read(status_out, 4))
    _libc.prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    ours, theirs = socket.socketpair()
    if not (command := os.fork()):
        with ours, theirs:
            socket.send_fds(theirs, [b"."], [listener := seccomp.install(supervised=True, network=network)])
        return os.close(listener)
    theirs.close()
    try:
        _supervise(command, socket.recv_fds(ours, 1, 1)[1], status_in, writable)
    finally:
        os._exit(0)


def _exit_with(status: bytes) -> NoReturn:
    code = os.waitstatus_to_exitcode(int.from_bytes(status)) if status else -signal.SIGKILL
    if code < 0:
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _supervise(command: int, listeners: list[int], status_in: int, writable: list[str]) -> None:
    for stream in range(3):  # whoever reads the command's output waits for these to close
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    wakeup_out, wakeup_in = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup_in)
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    events = select.poll()
    for descriptor in (wakeup_out, *listeners):
        events.register(descriptor, select.POLLIN)
    while True:
        # It raises ChildProcessError once nothing is left.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                with suppress(OSError):
                    os.write(status_in, ended[1].to_bytes(4))
        for descriptor, event in events.poll():
            if descriptor == wakeup_out:
                os.read(wakeup_out, 4096)
            elif event & select.POLLIN:
                _handle_notification(descriptor, writable)
            else:
                events.unregister(descriptor)


def _handle_notification(listener: int, writable: list[str]) -> None:
    with suppress(OSError):  # the caller may be killed at any point
        fcntl.ioctl(listener, RECEIVE, received := bytearray(NOTIFICATION.size))
        call, pid, _, number, _, _, *values = NOTIFICATION.unpack(received)
        name, error, opened = seccomp.supervised_calls()[number], 0, []
        arguments = dict(zip(ARGUMENTS[name].split(), values, strict=False))
        try:
            opened.append(_open_target(pid, arguments | ({"flags": AT_SYMLINK_NOFOLLOW} if name == "lchown" else {})))
            fcntl.ioctl(listener, IS_VALID, struct.pack("Q", call))  # the pid is still the caller's
            _apply_change(pid, opened[0], arguments, writable)
        except (OSError, ValueError, OverflowError, struct.error) as failure:
            error = getattr(failure, "errno", None) or errno.EFAULT
        finally:
            for descriptor in opened:
                os.close(descriptor)
        fcntl.ioctl(listener, SEND, RESPONSE.pack(call, 0, -error, 0))


def _read_memory(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _open_target(pid: int, arguments: dict[str, int]) -> int:
    """Open the file that the call names, resolving the path as the caller would."""
    folder, flags = ctypes.c_int(arguments.get("fd", AT_FDCWD)).value, arguments.get("flags", 0)
    start = f"/proc/{pid}/" + ("cwd" if folder == AT_FDCWD else f"fd/{folder}")
    path = _read_memory(pid, arguments["path"], PATH_MAX).partition(b"\0")[0] if arguments.get("path") else None
    if path is None or (not path and flags & AT_EMPTY_PATH):
        return os.open(start, os.O_PATH)
    if not path:
        raise FileNotFoundError(errno.ENOENT, "")
    for own, callers in OWN_PATHS.items():
        path = callers % pid + path.removeprefix(own) if path.startswith(own) else path
    no_follow = os.O_NOFOLLOW if flags & AT_SYMLINK_NOFOLLOW else 0
    return os.open(os.path.join(start.encode(), path), os.O_PATH | no_follow)


def _apply_change(pid: int, descriptor: int, arguments: dict[str, int], writable: list[str]) -> None:
    path, status = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
    real_path = os.readlink(path)
    has_no_name = not real_path.startswith("/") or not status.st_nlink  # a pipe, or a file in memory
    if not has_no_name and not any(f"{real_path}/".startswith(f"{folder}/") for folder in writable):
        raise PermissionError(errno.EPERM, "")
    if "mode" in arguments:
        if stat.S_ISLNK(status.st_mode):
            raise OSError(errno.EOPNOTSUPP, "")
        os.chmod(path, arguments["mode"] & 0o7777)
    elif "user" in arguments:
        os.chown(path, ctypes.c_int(arguments["user"]).value, ctypes.c_int(arguments["group"]).value)
    elif _libc.utimensat(AT_FDCWD, path.encode(), _read_times(pid, arguments), 0):
        raise OSError(ctypes.get_errno(), "")


def _read_times(pid: int, arguments: dict[str, int]) -> bytes | None:
    """Read the call's times in the form that utimensat takes. None means now."""
    if address := arguments.get("seconds"):
        atime, mtime = struct.unpack("2q", _read_memory(pid, address, 16))
        return struct.pack("4q", atime, 0, mtime, 0)
    if address := arguments.get("microseconds"):
        atime, atime_usec, mtime, mtime_usec = struct.unpack("4q", _read_memory(pid, address, 32))
        return struct.pack("4q", atime, atime_usec * 1000, mtime, mtime_usec * 1000)
    address = arguments.get("nanoseconds")
    return _read_memory(pid, address, 32).ljust(32, b"\0") if address else None
