"""`executor=local`: all runs in this process, on its shared runtimes."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from runner.engine.budget_scope import Batch
from runner.engine.run_unit import RunAttempt, run_attempt
from runner.engine.scheduler import run_pipeline
from runner.executors.base import Executor, JobSet
from runner.spec.run import Job, RunSpec
from runner.store.folder import RunFolder


class LocalExecutor(Executor):
    def attempts_for(self, spec: RunSpec) -> RunAttempt:
        """Return the function that makes a run's attempts. A subclass can make them on other machines."""
        return run_attempt

    async def run(self, job_set: JobSet, batch: Batch) -> None:
        # Runs that take turns in one folder have a queue of their own, so that they keep no other run from starting.
        queues: dict[str | None, list[tuple[RunFolder, Job]]] = defaultdict(list)
        for folder, job in job_set.jobs:
            queues[job.spec.in_place].append((folder, job))

        # Runs that go through their items together must all be under way.
        is_in_step = bool(batch.early_stop and batch.early_stop.task)

        async def worker(waiting: Iterator[tuple[RunFolder, Job]]) -> None:
            for folder, job in waiting:
                in_sweep = folder is not job_set.top
                if batch.stopped and in_sweep and not is_in_step:
                    return
                attempts = self.attempts_for(job.spec)
                try:
                    await run_pipeline(self.services, batch, folder, job, attempts, resuming=job_set.resuming)
                finally:
                    if batch.early_stop:
                        batch.early_stop.leave(folder.id)
                if in_sweep:
                    folder.unload()

        concurrency = len(job_set.jobs) if is_in_step else job_set.jobs[0][1].spec.settings.concurrency
        workers = [worker(waiting) for jobs in queues.values() for waiting in [iter(jobs)] * len(jobs[:concurrency])]
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome is not None:
                raise outcome
