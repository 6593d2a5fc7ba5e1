"""Inspect AI's verdicts. Reads [reply, expected, kind] rows as JSON, and prints whether each is right."""

import asyncio
import json
import sys

from inspect_ai.model import ModelName, ModelOutput
from inspect_ai.scorer import CORRECT, Target, match
from inspect_ai.solver import TaskState


async def is_right(reply: str, expected: str, kind: str) -> bool:
    state = TaskState(ModelName("mockllm/model"), 0, 0, "", [], output=ModelOutput.from_content("model", reply))
    return (await match(numeric=kind == "number")(state, Target(expected))).value == CORRECT


async def main() -> None:
    print(json.dumps([await is_right(*row) for row in json.load(sys.stdin)]))


if __name__ == "__main__":
    asyncio.run(main())
