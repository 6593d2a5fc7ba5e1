"""`run`: a command that exits with 0. It may print the score."""

from runner.engine.checks import Work, as_verdict
from runner.spec.base import Argv
from runner.spec.task import Check, Uses
from runner.store.records import Verdict
from runner.tasks.processes import run_command


class CommandCheck(Check):
    unsupported_keys = ("file",)

    run: Argv

    @property
    def uses(self) -> Uses:
        return Uses(commands=True)

    async def evaluate(self, work: Work) -> Verdict:
        argv = [await work.render(part) for part in self.run]
        done = await run_command(work.attempt, argv)
        printed = {"score": done.data} if type(done.data) in (int, float) else done.data
        if not done.code and isinstance(printed, dict) and "score" in printed:
            return as_verdict({"passed": True, **printed}, "")
        return Verdict.of(not done.code, f"`{' '.join(argv)}` failed with {done.failure_text}")
