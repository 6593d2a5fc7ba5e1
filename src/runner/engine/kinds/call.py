"""`call`: a function of the project's."""

from runner.engine.commands import call_function
from runner.engine.unit import Answer, Attempt
from runner.graph.templates import as_text, render_data


async def perform(attempt: Attempt) -> Answer:
    task = attempt.unit.task
    attempt.prompt = task.call or ""
    value = await call_function(attempt, attempt.prompt, await render_data(task.with_, attempt.unit.variables))
    return Answer("" if value is None else as_text(value), value)
