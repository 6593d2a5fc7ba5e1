"""One command's jobs: every combination of its swept values, times its repeats."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from runner.config.build import Builder
from runner.config.overrides import Override
from runner.errors import UserError
from runner.graph.references import task_references
from runner.limits import JOBS
from runner.spec.base import digest
from runner.spec.run import Job, RunSpec

# One value of these must hold for all jobs.
SWEEP_WIDE = ("concurrency", "mlflow")


def build_jobs(builder: Builder, arguments: Sequence[str], *, multirun: bool) -> list[Job]:
    overrides = [Override.parse(argument) for argument in arguments]
    axes = [each.sweep(builder.composer.options) if multirun else [each] for each in overrides]
    _check_count(math.prod(map(len, axes)))
    swept = [len(axis) > 1 for axis in axes]
    arms = []
    for chosen in product(*axes):
        job = builder.job([str(each) for each in chosen])
        arm = {each.key: each.as_text for each, is_swept in zip(chosen, swept, strict=True) if is_swept}
        arms.append(replace(job, spec=job.spec.model_copy(update={"arm": arm})))
    _check_alike([job.spec for job in arms])
    return with_repeats(arms)


def with_repeats(arms: list[Job]) -> list[Job]:
    """Each round starts one arm later, so that neither the hour nor the provider's cache favours an arm."""
    _check_count(sum(job.spec.settings.repeats for job in arms))
    twins: Counter[str] = Counter()
    samples = []
    for job in arms:
        seen = _what_tasks_see(job.spec) if len(arms) > 1 else ""
        samples.append(twins[seen])
        twins[seen] += 1
    jobs = []
    for repeat in range(max(job.spec.settings.repeats for job in arms)):
        for offset in range(len(arms)):
            job = arms[index := (repeat + offset) % len(arms)]
            if repeat < job.spec.settings.repeats:
                jobs.append(replace(job, spec=job.spec.model_copy(update={"repeat": repeat, "sample": samples[index]})))
    return jobs


def _what_tasks_see(spec: RunSpec) -> str:
    read = {ref[1:2] for task in spec.pipeline.tasks.values() for ref in task_references(task) if ref[0] == "inputs"}
    return digest(
        [
            {name: task.deciding() for name, task in spec.pipeline.tasks.items()},
            {name: value for name, value in spec.inputs.items() if (name,) in read or () in read},
            {seat: spec.agent(seat).fingerprint for seat in spec.seats},
            [sandbox.plain() for sandbox in spec.sandboxes.values()],
            [source.files for source in spec.sources],
        ]
    )


def _check_count(count: int) -> None:
    if count > JOBS:
        raise UserError(f"this sweep has over {JOBS:,} runs, which is the limit. Sweep fewer values.")


def _check_alike(specs: list[RunSpec]) -> None:
    for key in SWEEP_WIDE:
        if len({getattr(spec.settings, key) for spec in specs}) > 1:
            raise UserError(f"{key} holds for a whole sweep, so it cannot be swept. Give it one value.")
    if len({spec.settings.budget.sweep for spec in specs}) > 1:
        raise UserError("budget.sweep holds for a whole sweep, so it cannot be swept. Give it one value.")
    if len({spec.scripted for spec in specs if spec.agents}) > 1:
        raise UserError("scripted and live results never mix. Sweep model=demo by itself.")
