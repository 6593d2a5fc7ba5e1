"""`run`: a command, each element one argument."""

import shlex

from runner.engine.commands import run_command
from runner.engine.unit import Answer, Attempt
from runner.errors import TaskError
from runner.graph.templates import render


async def perform(attempt: Attempt) -> Answer:
    argv = [await render(part, attempt.unit.variables) for part in attempt.unit.task.run or ()]
    attempt.prompt = shlex.join(argv)
    done = await run_command(attempt, argv)
    if done.code:
        raise TaskError(f"{argv[0]} failed with {done.complaint}")
    return Answer(done.stdout.rstrip("\n"), done.data)
