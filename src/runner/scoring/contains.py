"""`contains`: the reply or the file has this text."""

from runner.engine.checks import Work
from runner.spec.task import Check
from runner.store.records import Verdict


class ContainsCheck(Check):
    contains: str

    async def evaluate(self, work: Work) -> Verdict:
        wanted = await work.render_wanted(self.contains)
        return Verdict.of(wanted in work.text(), f"{work.name} must contain '{wanted}'")
