"""`call`: a function of the project's that returns the verdict."""

import asyncio
from typing import Any

from pydantic import Field

from runner.engine.checks import Work, as_verdict
from runner.graph.templates import render_data
from runner.spec.base import Function
from runner.spec.task import Check, Uses
from runner.store.records import Verdict
from runner.tasks.processes import call_function


class CallCheck(Check):
    unsupported_keys = ("file",)

    call: Function
    with_: dict[str, Any] = Field({}, alias="with")

    @property
    def uses(self) -> Uses:
        return Uses(function=self.call)

    async def evaluate(self, work: Work) -> Verdict:
        if any(work.attempt.workspace.path.iterdir()):
            await asyncio.to_thread(work.attempt.workspace.changes)  # removes links that lead out
        offered = {name: work.variables.get(name) for name in ("text", "data", "item")}
        value = await call_function(work.attempt, self.call, await render_data(self.with_, work.variables), offered)
        return as_verdict(value, f"{self.call} rejected it")
