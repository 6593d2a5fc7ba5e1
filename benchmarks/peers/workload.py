"""The work that every contender does: for each persona, a diamond of four tasks."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

# Task -> the tasks whose answers its prompt holds.
DIAMOND = {"plan": [], "gains": ["plan"], "risks": ["plan"], "report": ["gains", "risks"]}


def persona(number: int) -> str:
    return f"You are reviewer number {number}. Be brief and exact."


def prompt(file: str, answers: list[str]) -> str:
    return "\n".join([f"Write {file} about the launch, then say what you found.", *answers])


def write_file(path: str, content: str) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)
    return f"Created {path}"


async def diamond(ask: Callable[[str], Awaitable[str]], folder: str) -> str:
    """For a peer that has no graph of its own."""
    plan = await ask(prompt(f"{folder}/plan.md", []))
    sides = await asyncio.gather(*(ask(prompt(f"{folder}/{name}.md", [plan])) for name in DIAMOND["report"]))
    return await ask(prompt(f"{folder}/report.md", sides))
