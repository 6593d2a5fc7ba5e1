"""`call`: a function of the project's."""

from typing import Any

from pydantic import Field

from runner.engine.unit import Answer, Attempt
from runner.graph.templates import as_text, render_data
from runner.spec.base import Function
from runner.spec.task import Task, Uses
from runner.tasks.processes import call_function


class CallTask(Task):
    template_keys = ("with",)

    call: Function
    with_: dict[str, Any] = Field({}, alias="with")

    @property
    def uses(self) -> Uses:
        return Uses(function=self.call)

    async def execute(self, attempt: Attempt) -> Answer:
        attempt.prompt = self.call
        value = await call_function(attempt, self.call, await render_data(self.with_, attempt.unit.variables))
        return Answer("" if value is None else as_text(value), value)
