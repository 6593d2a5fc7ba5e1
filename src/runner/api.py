"""The Python API, for notebooks and scripts."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from runner.config.build import Builder
from runner.config.overrides import quote
from runner.config.table_inputs import store_frame
from runner.errors import UserError, error_context
from runner.frames import plain_value
from runner.launch.command import Command
from runner.launch.runner import Runner
from runner.notebook import ComparedArms, Run, Runs
from runner.project_dir import ProjectDir


def run(*overrides: str, inputs: Mapping[str, Any] | None = None, project: Path | str = ".", **values: Any) -> Run:
    """Run a pipeline once, and return what run.json holds.

    `run("budget.usd=1", pipeline="report", inputs={"topic": "三月"})`. Bad config raises UserError. A run that fails
    returns with that status.
    """
    return _run_command(project, overrides, inputs or {}, values, sweep=False)[0]


def run_many(
    *overrides: str, inputs: Mapping[str, Any] | None = None, project: Path | str = ".", **values: Any
) -> Runs:
    """Run a sweep, as `-m` does: `run_many("persona=analyst,critic", pipeline="report", repeats=3)`."""
    return _run_command(project, overrides, inputs or {}, values, sweep=True)


def compare(
    *runs: str,
    baseline: str | None = None,
    lower_is_better: Sequence[str] = (),
    by: str | None = None,
    pass_at: Sequence[int] | int = (),
    flips: bool = False,
    project: Path | str = ".",
) -> ComparedArms:
    """Return what `compare --json` prints, for a sweep's id or several ids. By default, for the last sweep."""
    from runner.comparison import breakdown, compare
    from runner.launch.compared_runs import find_arms

    arms = find_arms(ProjectDir.open(project), runs)
    found = compare.compare(arms, baseline, lower_is_better)
    breakdown.add_breakdown(found, arms, by, [pass_at] if isinstance(pass_at, int) else pass_at, flips=flips)
    return ComparedArms(**dict(found))


def _as_override(project: ProjectDir, key: str, value: Any) -> str:
    with error_context(key):
        frame = value.to_pandas() if hasattr(value, "to_pandas") else value  # as from Polars, Arrow or `datasets`
        is_table = key.startswith("inputs.") and hasattr(frame, "columns")
        return f"{key}={quote(store_frame(project, frame) if is_table else plain_value(frame))}"


def _run_command(
    folder: Path | str, overrides: Sequence[str], inputs: Mapping[str, Any], values: Mapping[str, Any], *, sweep: bool
) -> Runs:
    project, named = ProjectDir.open(folder), {**values, **{f"inputs.{name}": each for name, each in inputs.items()}}
    arguments = [*overrides, *(_as_override(project, key, value) for key, value in named.items())]
    command = Command.of(Builder(project), arguments, multirun=sweep)
    if command.sweep and not sweep:
        raise UserError("this config gives several runs. Use run_many.")
    # In a thread of its own, because a notebook already runs an event loop in this one.
    loop = asyncio.new_event_loop()

    async def run_async() -> Runs:
        async with Runner(project) as runner:
            top = await runner.run(command)
        return Runs(Run(**dict(record)) for record in top.records())

    work = loop.create_task(run_async())
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, work).result()
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(work.cancel)
                raise
    finally:
        loop.close()
