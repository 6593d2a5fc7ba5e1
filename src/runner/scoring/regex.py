"""`regex`: the reply or the file matches this pattern."""

import re
from typing import Self

from pydantic import model_validator

from runner import workers
from runner.engine.checks import Work
from runner.graph.templates import is_found
from runner.spec.task import Check
from runner.store.records import Verdict


class RegexCheck(Check):
    regex: str

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        try:
            re.compile("" if "{{" in self.regex else self.regex)
        except re.error as error:
            raise ValueError(f"the regex is not valid: {error}.") from error
        return self

    async def evaluate(self, work: Work) -> Verdict:
        pattern = await work.render_wanted(self.regex)
        return Verdict.of(await workers.call(is_found, pattern, work.text()), f"{work.name} must match /{pattern}/")
