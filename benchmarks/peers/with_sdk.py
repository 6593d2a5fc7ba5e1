"""The harness SDK as it comes: a runtime for each run, all at once, with unused rows off."""

import asyncio
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deepseek_harness import DeepSeekHarness
from workload import diamond, persona


async def run(number: int) -> None:
    folder = Path("files", uuid.uuid4().hex)
    folder.mkdir(parents=True)
    harness = DeepSeekHarness(
        cwd=str(folder),
        dsh_home=str(Path("home").resolve()),
        patches=(str(Path("patch.json").resolve()),),
        base_url=sys.argv[1],
        api_key="unused",
        reasoning_effort="off",
        initialize_timeout_seconds=600,
        shutdown_timeout_seconds=10,  # with less, the session logs lose their ends
    )

    async def ask(prompt: str) -> str:
        return (await asyncio.to_thread(harness.run, f"{persona(number)}\n{prompt}")).final_response

    try:
        await asyncio.to_thread(harness.start)
        await diamond(ask, ".")
    finally:
        await asyncio.to_thread(harness.close)


async def sweep(runs: int) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * runs))
    await asyncio.gather(*map(run, range(runs)))


asyncio.run(sweep(int(sys.argv[2])))
