"""Inspect AI: a sample for each persona, all at once, with its own log and no display."""

import sys
import uuid

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.solver import solver
from inspect_ai.tool import tool
from workload import diamond, persona, write_file


@tool
def write():
    async def execute(file_path: str, content: str) -> str:
        """Write a file.

        Args:
            file_path: Where to write.
            content: What to write.
        """
        return write_file(file_path, content)

    return execute


@solver
def four_tasks():
    tools = [write()]

    async def solve(state, generate):
        async def ask(prompt: str) -> str:
            messages = [ChatMessageSystem(content=state.input_text), ChatMessageUser(content=prompt)]
            _, output = await get_model().generate_loop(messages, tools)
            return output.completion

        state.output.completion = await diamond(ask, f"files/{uuid.uuid4().hex}")
        return state

    return solve


runs = int(sys.argv[2])
[log] = eval(
    Task(dataset=[Sample(persona(number)) for number in range(runs)], solver=four_tasks()),
    model=get_model("openai-api/standin/standin", base_url=f"{sys.argv[1]}/v1", api_key="unused"),
    max_connections=2 * runs,
    max_samples=runs,
    display="none",
    log_realtime=False,
    log_buffer=runs,
)
sys.exit(log.error.message if log.error else 0)
