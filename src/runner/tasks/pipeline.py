"""`pipeline`: another pipeline, named or written in place. Each unit goes through its own copy of that graph."""

from typing import Any

from pydantic import Field

from runner.engine.context import RunContext
from runner.engine.nesting import enter
from runner.engine.run_unit import RunAttempt
from runner.engine.scheduler import run_graph
from runner.engine.unit import Unit
from runner.graph.inputs import bind
from runner.graph.templates import render_data, trimmed
from runner.spec.pipeline import Pipeline
from runner.spec.task import Task
from runner.store.journal import Event


class PipelineTask(Task):
    template_keys = ("with",)
    # The tasks inside it have their own.
    unsupported_keys = ("timeout", "retries", "cache")

    # Config puts the pipeline in place of its name.
    pipeline: str | Pipeline
    with_: dict[str, Any] = Field({}, alias="with")

    @property
    def inner(self) -> Pipeline | None:
        return None if isinstance(self.pipeline, str) else self.pipeline

    async def inputs(self, unit: Unit) -> dict[str, Any]:
        assert self.inner
        return bind(self.inner.inputs, await render_data(trimmed(self.with_), unit.variables))

    async def run_inner(self, unit: Unit, run_attempt: RunAttempt, ended: Event | None) -> RunContext:
        await run_graph(inner := await enter(unit), run_attempt, ended)
        return inner
