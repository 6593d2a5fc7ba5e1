"""One run in a process of a Hydra launcher, and the file by which its command can stop it."""

import asyncio
import signal
import threading
from pathlib import Path

from runner.comparison.objective import job_value
from runner.config.build import stored_spec
from runner.engine.context import Services
from runner.engine.scope import INTERRUPTED, Batch
from runner.errors import UserError
from runner.executors.base import JobSet
from runner.executors.local import LocalExecutor
from runner.project_dir import ProjectDir
from runner.spec.run import Job
from runner.store.files import is_locked, read_lines
from runner.store.folder import RunFolder

POLL_SECONDS = 0.3
# A file in the sweep's folder. Jobs go on only while it is there, which stops them on any machine.
# It lists the accounts that a job has been refused by.
PERMIT = ".permit-"


def run_job(root: Path, permit: Path, resuming: bool, run_id: str) -> object:
    """Execute one Hydra job, and return the run's objective."""
    folder = RunFolder(ProjectDir.open(root), permit.parent.with_name(run_id))
    _ignore_ctrl_c()
    with folder.lock():
        if permit.exists():
            # A job that Slurm has put back in the queue finds its own journal.
            asyncio.run(
                _run(
                    JobSet(
                        folder, [(folder, Job(stored_spec(folder), None))], resuming or bool(folder.state.record.tasks)
                    ),
                    permit,
                )
            )
    return job_value([folder])


def _ignore_ctrl_c() -> None:
    """Ctrl-C reaches this process too, but the command stops its jobs, by removing their permit.

    A task's own processes must still get SIGINT. They would inherit SIG_IGN, or the mask that the launcher was given.
    """
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


async def _run(job_set: JobSet, permit: Path) -> None:
    spec, executor = job_set.jobs[0][1].spec, LocalExecutor(Services(job_set.top.project))
    batch = Batch(spec.settings)
    try:
        spec.require_secrets()
        await executor.check([spec])
        executor.services.charge_indexing(job_set.top)
        _may_go_on(permit, batch)
        work = asyncio.create_task(executor.run(job_set, batch))
        try:
            while not work.done() and _may_go_on(permit, batch):
                await asyncio.wait([work], timeout=POLL_SECONDS)
        finally:
            batch.stop(INTERRUPTED)
            await work
    finally:
        await executor.services.close()


def _may_go_on(permit: Path, batch: Batch) -> bool:
    try:
        for event in read_lines(permit):
            batch.refuse(event["account"], event["reason"])
    except FileNotFoundError:
        return False
    return True


def revoke_permits(sweep: RunFolder) -> None:
    """Stop the jobs of a command that was killed: they may still be queued, or running."""
    for permit in sweep.path.glob(f"{PERMIT}*"):
        permit.unlink()
    for folder in sweep.runs():
        if folder.id != sweep.id and is_locked(folder.journal):
            raise UserError(f"run {folder.id} is still shutting down in another process. Try again in a moment.")
