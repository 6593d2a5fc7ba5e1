"""Ctrl-C, SIGTERM and a closed terminal all stop work cleanly."""

import asyncio
import signal
from collections.abc import Awaitable


def run_until_signal[T](work: Awaitable[T]) -> T | None:
    """Run `work` and return its result. On a signal, cancel it once, wait for it to end, and return None."""

    async def run_with_handlers() -> T | None:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return asyncio.run(run_with_handlers())
