"""One tiny real call with a tool, which shows whether a model can be used."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from runner.errors import TaskError
from runner.harness.observer import Observer
from runner.harness.pool import Pool
from runner.harness.providers import max_output
from runner.harness.session import Session, Tool
from runner.spec.agent import Agent, Model, Persona, Plugins, Sandbox
from runner.store.records import Tokens

PROMPT = "Call the tool `say` with the word ready."
WORD = {"type": "object", "required": ["word"], "properties": {"word": {"type": "string"}}}
# Enough to think first.
MAX_TOKENS = 4096
RETRY_SECONDS, TIMEOUT_SECONDS = 3, 120


@dataclass
class LiveCall(Observer):
    # What the model gave the tool, if it called it, and what it said.
    arguments: Any = None
    text: str = ""
    tokens: list[Tokens] = field(default_factory=list)
    is_estimated: bool = False
    seconds: float = 0
    window: int | str | None = None

    async def reserve(self, call: str, input_tokens: int) -> None:
        """The user has asked for this call."""

    def on_call_end(self, call: str, session_id: str, tokens: Tokens | None, *, estimated: bool) -> None:
        self.tokens += [tokens] if tokens else []
        self.is_estimated |= estimated

    async def take(self, arguments: Any) -> str:
        self.arguments = arguments
        return "Heard."


async def call_once(pool: Pool, name: str, model: Model) -> LiveCall:
    """Raises TaskError, with the fix, if the provider refuses."""
    model = model.model_copy(update={"max_tokens": min(max_output(model), MAX_TOKENS), "retry_for": RETRY_SECONDS})
    parts = {
        "persona": Persona(prompt="Do as asked."),
        "plugins": Plugins(tools=()),
        "sandbox": Sandbox(mode="read-only"),
    }
    agent, call = Agent.model_validate({"names": {"model": name}, "model": model, **parts}), LiveCall()
    session = Session(
        pool, agent, pool.scratch.new_folder("trial"), call, [Tool("say", "Say a word.", WORD, call.take, True)]
    )
    try:
        await session.open()
        began = time.monotonic()
        call.text = await asyncio.wait_for(session.turn(PROMPT, 1), TIMEOUT_SECONDS)
    except TimeoutError:
        raise TaskError(f"no answer in {TIMEOUT_SECONDS} s. Check base_url, the network and any proxy.") from None
    finally:
        await session.close()
    call.seconds, call.window = time.monotonic() - began, session.agent.model.context_window
    return call
