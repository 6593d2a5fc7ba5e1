"""Lets one call fill a provider's prefix cache before the others that start with the same long text are sent."""

import asyncio
import time
from contextlib import suppress

from runner.harness.system_prompt import persona_text
from runner.spec.agent import Agent
from runner.spec.base import digest

# About 2,000 tokens. Below that, the wait costs more than the cache saves.
MIN_BYTES = 8000
# How long providers keep a prefix at the least, and how long the others wait at the most.
KEPT_SECONDS, MAX_WAIT_SECONDS = 300, 60
# DeepSeek takes a moment to store a prefix once the reply has begun.
STORE_SECONDS = 2


def prefix_key(agent: Agent, tools: list[str], prompt: str) -> str | None:
    """Hash the start of a conversation, if it is long enough to be worth waiting for."""
    start = (persona_text(agent) + prompt[:MIN_BYTES]).encode(errors="replace")
    if agent.model.provider == "demo" or len(start) < MIN_BYTES:
        return None
    return digest([agent.model.account, agent.persona.prompt, tools, start[:MIN_BYTES].hex()])


class SharedPrefixes:
    def __init__(self) -> None:
        # By key, oldest first: when it was last used, and whether its first call has got far enough.
        self._sent: dict[str, tuple[float, asyncio.Event]] = {}

    def claim(self, key: str) -> tuple[asyncio.Event, bool]:
        """Return the event that says that the prefix is cached, and whether the caller goes first and must set it."""
        now = time.monotonic()
        while self._sent and now - self._sent[oldest := next(iter(self._sent))][0] > KEPT_SECONDS:
            del self._sent[oldest]
        known = self._sent.pop(key, None)
        self._sent[key] = now, known[1] if known else asyncio.Event()
        return self._sent[key][1], not known


async def wait_for_cache(cached: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(cached.wait(), MAX_WAIT_SECONDS)
