"""`run`: a command, each element one argument."""

import shlex

from runner.engine.unit import Answer, Attempt
from runner.errors import TaskError
from runner.graph.templates import render
from runner.spec.base import Argv
from runner.spec.task import Task, Uses
from runner.tasks.processes import run_command


class CommandTask(Task):
    template_keys = ("run",)

    run: Argv
    sandbox: str | None = None

    @property
    def uses(self) -> Uses:
        return Uses(commands=True, sandbox=self.sandbox)

    async def execute(self, attempt: Attempt) -> Answer:
        argv = [await render(part, attempt.unit.variables) for part in self.run]
        attempt.prompt = shlex.join(argv)
        done = await run_command(attempt, argv)
        if done.code:
            raise TaskError(f"{argv[0]} failed with {done.failure_text}")
        return Answer(done.stdout.rstrip("\n"), done.data)
