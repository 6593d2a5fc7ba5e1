"""Attends to running work from a terminal: progress, questions and signals."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable

from runner.cli.progress import Lines
from runner.cli.signals import until_signalled
from runner.cli.words import say
from runner.project import Project
from runner.sweep.sitting import Sitting

_ANSWER = re.compile(r"(?:(?P<yes>y|yes|是)|n|no|否)(?:[\s,，:：]+(?P<comment>.*))?", re.IGNORECASE)


def attend(project: Project, work: Callable[[Sitting], Awaitable[object]]) -> Sitting:
    """Ctrl-C and SIGTERM wind the work up in order. If it had not begun, they raise KeyboardInterrupt."""
    progress = _progress()
    approver = _Questions(progress).ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
    sitting = Sitting(project, [progress], approver)

    async def shown() -> None:
        try:
            await work(sitting)
        finally:
            progress.close()

    until_signalled(shown())
    if sitting.top is None:
        raise KeyboardInterrupt
    return sitting


def _progress() -> Lines:
    if not sys.stderr.isatty():
        return Lines()
    from runner.cli.live import LiveTable

    return LiveTable()


class _Questions:
    def __init__(self, progress: Lines) -> None:
        self._progress = progress
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, run_id: str, task: str, question: str) -> tuple[bool, str] | None:
        async with self._one_at_a_time:
            with self._progress.paused():
                say(f"\n{task} (run {run_id}) asks:\n{question.rstrip()}")
                while True:
                    say("Approve? Type y or n, then any comment:")
                    if not (line := await _read_line()):
                        return None
                    if answer := _ANSWER.fullmatch(line.strip()):
                        return bool(answer["yes"]), answer["comment"] or ""


async def _read_line() -> str:
    """Without a thread, so that an interrupt need not wait for Enter."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline()
