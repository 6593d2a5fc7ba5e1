"""`executor=local`: all runs in this process, on its shared runtimes."""

import asyncio

from runner.engine.budget_scope import Batch
from runner.engine.run_unit import RunAttempt, run_attempt
from runner.engine.scheduler import run_pipeline
from runner.executors.base import Executor, JobSet
from runner.spec.run import RunSpec


class LocalExecutor(Executor):
    def attempts_for(self, spec: RunSpec) -> RunAttempt:
        """Return the function that makes a run's attempts. A subclass can make them on other machines."""
        return run_attempt

    async def run(self, job_set: JobSet, batch: Batch) -> None:
        waiting = iter(job_set.jobs)

        async def worker() -> None:
            for folder, job in waiting:
                in_sweep = folder is not job_set.top
                if batch.stopped and in_sweep:
                    return
                attempts = self.attempts_for(job.spec)
                await run_pipeline(self.services, batch, folder, job, attempts, resuming=job_set.resuming)
                if in_sweep:
                    folder.unload()

        workers = [worker() for _ in job_set.jobs[: job_set.jobs[0][1].spec.settings.concurrency]]
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome is not None:
                raise outcome
