"""`file` alone: the file exists and is not empty."""

from runner.engine.checks import Work
from runner.spec.task import Check
from runner.store.records import Verdict


class FileCheck(Check):
    async def evaluate(self, work: Work) -> Verdict:
        return Verdict.of(bool(work.path and work.path.stat().st_size), f"{work.name} is empty")
