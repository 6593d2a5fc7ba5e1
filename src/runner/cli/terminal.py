"""Runs work from a terminal, with progress, questions and signals."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial

from runner.cli.format import eprint
from runner.cli.progress import PlainProgress
from runner.cli.signals import run_until_signal
from runner.harness.pool import Pool
from runner.harness.prewarm import prewarmed_pool
from runner.launch.runner import Runner
from runner.project_dir import ProjectDir

_ANSWER = re.compile(r"(?:(?P<yes>y|yes|是)|n|no|否)(?:[\s,，:：]+(?P<comment>.*))?", re.IGNORECASE)


def run_with_progress(
    project: ProjectDir, work: Callable[[Runner], Awaitable[object]], pool: Pool | None = None
) -> Runner:
    """Run `work` with a Runner. A signal stops it cleanly, or raises KeyboardInterrupt if no run had begun."""
    progress = _make_progress()
    is_interactive = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    approver = partial(_ask_approval, progress, asyncio.Lock()) if is_interactive else None
    runner = Runner(project, approver, pool or prewarmed_pool(project))
    runner.listeners.append(progress)

    async def run_work() -> None:
        with closing(progress):
            async with runner:
                await work(runner)

    run_until_signal(run_work())
    if runner.latest is None:
        raise KeyboardInterrupt
    return runner


def _make_progress() -> PlainProgress:
    if not sys.stderr.isatty():
        return PlainProgress()
    from runner.cli.live_table import LiveTable

    return LiveTable()


async def _ask_approval(
    progress: PlainProgress, lock: asyncio.Lock, run_id: str, task: str, question: str
) -> tuple[bool, str] | None:
    async with lock:  # one question at a time
        with progress.paused():
            eprint(f"\n{task} (run {run_id}) asks:\n{question.rstrip()}")
            while True:
                eprint("Approve? Type y or n, then any comment:")
                if not (line := await _read_line()):
                    return None
                if answer := _ANSWER.fullmatch(line.strip()):
                    return bool(answer["yes"]), answer["comment"] or ""


async def _read_line() -> str:
    """Read a line from stdin without a thread, so that an interrupt need not wait for Enter."""
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline()
