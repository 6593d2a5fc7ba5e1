"""Tells a study how its last round went, and takes the next one."""

import asyncio
from collections.abc import Sequence

from runner.config.study import Study
from runner.engine.batch import Batch, Stop
from runner.errors import TaskError, UserError
from runner.spec.run import Job
from runner.sweep.launcher import Launch
from runner.sweep.objective import job_value


async def next_round(study: Study, launch: Launch, batch: Batch) -> Sequence[Job]:
    if batch.stopped or batch.refusal:
        return []
    values: list[object] = []
    for trial in study.trials:
        try:
            values.append(job_value([folder for folder, job in launch.jobs if job.spec.arm == trial]))
        except TaskError as error:
            values.append(error)
    study.tell(values, launch.top.path)
    try:
        return await asyncio.to_thread(study.ask)
    except UserError as error:
        batch.stop(Stop("failed", str(error)))
        return []
