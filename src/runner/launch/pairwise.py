"""Gives a sweep's runs their pairwise scores, once the baseline's work is there to compare with."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import lru_cache

from runner.engine.baseline import Baseline
from runner.engine.budget_scope import Batch
from runner.engine.context import Services
from runner.engine.run_unit import run_attempt
from runner.engine.scheduler import run_pipeline
from runner.spec.run import Job, RunSpec
from runner.store.folder import RunFolder


def has_pairwise_scores(spec: RunSpec) -> bool:
    """Whether the run has such scores, and other arms to be compared with."""
    return bool(spec.arm) and any(task.pairwise_scores for task in spec.pipeline.tasks.values())


async def score_pairwise(
    services: Services, batch: Batch, sweep: RunFolder, jobs: Sequence[tuple[RunFolder, Job]]
) -> None:
    """Hold each of these runs against the run of the first arm that has the same repeat."""
    arms = [(folder, (record := folder.read()).arm, record.repeat) for folder in sweep.runs()]
    baselines = {repeat: folder for folder, arm, repeat in arms if arm == arms[0][1]}
    read = lru_cache(4)(RunFolder.read)

    async def worker(waiting: Iterator[tuple[RunFolder, Job]]) -> None:
        for folder, job in waiting:
            folder.reopen()  # another process may have written it
            if folder.state.record.tasks and not folder.state.record.is_open:
                theirs = baselines.get(job.spec.repeat)
                is_self = theirs is not None and theirs.id == folder.id
                baseline = Baseline(read(theirs) if theirs and not is_self else None, is_self)
                await run_pipeline(services, batch, folder, job, run_attempt, baseline=baseline)
            folder.unload()

    # A run that is being scored has no results to read, so the baselines go first.
    for is_first_arm in (True, False):
        waiting = (each for each in jobs if (each[1].spec.arm == arms[0][1]) == is_first_arm)
        await asyncio.gather(*(worker(waiting) for _ in jobs[: jobs[0][1].spec.settings.concurrency]))
