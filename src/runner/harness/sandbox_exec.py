"""Confines itself and becomes a command: `python -I -S sandbox_exec.py POLICY.json ARGV...`.

It runs before every shell command, so it imports as little as it can.
"""

import json
import os
import sys

FAILURE = "dsh-runner sandbox: "
# The harness sets these for its shells.
KEPT_VARIABLES = (
    *("DSH_SESSION_ID", "DSH_SHELL", "DSH_PTY_SESSION_ID", "RUNNER_RUNTIME"),
    *("TERM", "NO_COLOR", "PS1", "PROMPT_COMMAND", "PAGER", "GIT_PAGER"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
# CHOWN, DAC_OVERRIDE and FOWNER. With more, root could read other processes' memory and environment.
KEPT_CAPABILITIES = 0b1011


def drop_capabilities() -> None:
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    failed = libc.capget(header, sets)
    sets[:] = [sets[0] & KEPT_CAPABILITIES, sets[1] & KEPT_CAPABILITIES, 0, 0, 0, 0]
    if failed or libc.capset(header, sets):
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")


def landlock(read: list[str], write: list[str], listable: list[str], *, network: bool, supervised: bool) -> None:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    from runner.harness import seccomp, supervisor

    reading = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
    on_files = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
    writing = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
    scoped = Scope.SIGNAL if network else Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    with Ruleset(handled_net=AccessNet.NONE, scoped=scoped) as rules:
        grants = [([*read, "/proc", "/sys"], reading), ([*write, *DEVICES], writing), (listable, AccessFS.READ_DIR)]
        for paths, access in grants:
            for path in filter(os.path.exists, paths):
                rules.allow_path(path, access if os.path.isdir(path) else access & on_files)
        drop_capabilities()
        if supervised:
            supervisor.start(write, network=network)
        else:
            seccomp.install(supervised=False, network=network)
        rules.restrict()


def bubblewrap(program: str, read: list[str], write: list[str], *, network: bool) -> list[str]:
    argv = [program, "--die-with-parent", "--unshare-pid", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
    for flag, paths in (("--ro-bind-try", [*read, "/sys"]), ("--dev-bind-try", write)):
        for path in paths:
            argv += [flag, path, path]
    return [*argv, *([] if network else ["--unshare-net"]), "--remount-ro", "/", "--chdir", os.getcwd(), "--"]


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        policy = json.load(file)
    argv = sys.argv[2:]
    environment = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ} | policy["environment"]
    sys.path += policy["libraries"]
    try:
        from runner.harness import reaper

        reaper.set_mark(0, environment[reaper.OWNER], environment.get(reaper.SESSION, ""), confined=True)
        os.makedirs(environment["TMPDIR"], exist_ok=True)
        read, write, network = policy["read"], policy["write"], policy["network"]
        if policy["backend"] == "landlock":
            landlock(read, write, policy["listable"], network=network, supervised=policy["supervised"])
        elif policy["backend"] == "bubblewrap":
            argv = bubblewrap(policy["program"], read, write, network=network) + argv
    except Exception as error:
        sys.exit(f"{FAILURE}{error}")
    import signal

    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a command would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()
