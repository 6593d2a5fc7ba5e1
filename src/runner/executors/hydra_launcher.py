"""`hydra/launcher=NAME`: runs go to a launcher such as joblib or submitit, and this process follows them."""

import asyncio
import json
import os
import signal
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from omegaconf import DictConfig

from runner.comparison.objective import job_value
from runner.config.build import load_stored_spec
from runner.config.compose import Config
from runner.config.hydra_plugin import plugin_context, run_in_daemon_thread
from runner.config.interpolation import escape
from runner.config.overrides import quote
from runner.engine.budget_scope import INTERRUPTED, Batch, Stop
from runner.engine.context import Services
from runner.errors import TaskError, UserError
from runner.executors.base import Executor, JobSet
from runner.executors.local import LocalExecutor
from runner.project_dir import ProjectDir
from runner.spec.run import Job
from runner.store.files import is_locked, json_line, read_lines
from runner.store.folder import RunFolder
from runner.store.journal import Event

QUIET = ["hydra/job_logging=none", "hydra.job.chdir=false"]
POLL_SECONDS = 0.3
# A file in the sweep's folder. Jobs go on only while it is there, which stops them on any machine.
# It lists the accounts that a job has been refused by.
PERMIT = ".permit-"


class HydraExecutor(Executor):
    def __init__(self, services: Services, config: Config) -> None:
        super().__init__(services)
        self._config = config

    async def run(self, job_set: JobSet, batch: Batch) -> None:
        top, permit = job_set.top, job_set.top.path / f"{PERMIT}{uuid.uuid4().hex}"

        def pass_on_refusal(_: RunFolder, event: Event) -> None:
            if event["type"] == "refused":
                batch.refuse(event["account"], event["reason"])
                with suppress(FileNotFoundError), permit.open("r+", encoding="utf-8") as refusals:
                    refusals.seek(0, os.SEEK_END)
                    refusals.write(json_line(event))

        for folder, job in job_set.jobs:
            folder.listeners.append(pass_on_refusal)
            if job_set.resuming:
                folder.save_spec(job)
        tails = [_Tail(folder) for folder, _ in job_set.jobs]
        permit.touch()
        try:
            task = partial(run_job, top.project.root, permit, job_set.resuming)
            submitted = self._submit(task, [tail.folder.id for tail in tails], top.path / "launcher")
            while not submitted.done() and not batch.stopped:
                await _follow(tails)
            if not batch.stopped and (error := submitted.exception()):
                batch.stop(Stop("failed", f"the Hydra launcher failed: {type(error).__name__}: {error}"))
        except UserError as error:
            batch.stop(Stop("failed", str(error)))
        finally:
            permit.unlink()
        while any(is_locked(tail.folder.journal) for tail in tails):
            await _follow(tails)
        for tail in tails:
            tail.catch_up()
            if tail.is_running:  # its process was killed
                tail.folder.reopen()
                tail.folder.append("finished", status="interrupted", error="its process was killed")

    def _submit(self, task: Callable[[str], object], run_ids: Sequence[str], folder: Path) -> Future[None]:
        """Start a Hydra job for each run. `task` must survive pickling. `folder` is for the launcher's own files."""
        with plugin_context(self._config, "hydra/launcher") as (master, context):
            master.hydra.sweep.dir = place = escape(str(folder))
            master.hydra.overrides.hydra.extend([*QUIET, f"hydra.sweep.dir={quote(place)}"])
            launcher = Plugins.instance().instantiate_launcher(context, partial(_job, task), master)
        # An experiment may hold settings for the jobs, such as hydra.job.env_set.
        groups = [each.for_hydra() for each in self._config.overrides if each.key == "experiment"]
        first = int(run_ids[0].rpartition(".")[2])

        def work() -> None:
            # The launcher's processes inherit this thread's mask. On Ctrl-C, each would print a traceback and die.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            for job in launcher.launch([[*groups, f"++run={quote(run_id)}"] for run_id in run_ids], first):
                # A TaskError only says that the run has no objective.
                if job.status == JobStatus.FAILED and not isinstance(job._return_value, TaskError):
                    raise job._return_value

        return run_in_daemon_thread(work)


def _job(task: Callable[[str], object], config: DictConfig) -> object:
    return task(config.run)


async def _follow(tails: list[_Tail]) -> None:
    await asyncio.sleep(POLL_SECONDS)
    for tail in tails:
        tail.catch_up()


class _Tail:
    """Tells a folder's listeners what another process journals there."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.is_running = False
        self._offset = folder.journal.stat().st_size
        # How many events were there before, until they have been read.
        self._earlier: int | None = folder.journal.read_bytes().count(b"\n")

    def catch_up(self) -> None:
        folder = self.folder
        if folder.journal.stat().st_size <= self._offset:
            return
        if self._earlier is not None:
            folder.state, self._earlier = folder.fold(folder.events()[: self._earlier]), None
        with folder.journal.open("rb") as journal:
            journal.seek(self._offset)
            for line in takewhile(lambda line: line.endswith(b"\n"), journal):
                self._offset += len(line)
                folder.state.apply(event := json.loads(line))
                self.is_running = event["type"] != "finished"
                folder.announce(event)
                if not self.is_running:
                    folder.unload()


def run_job(root: Path, permit: Path, resuming: bool, run_id: str) -> object:
    """Execute one Hydra job, and return the run's objective."""
    folder = RunFolder(ProjectDir.open(root), permit.parent.with_name(run_id))
    _ignore_ctrl_c()
    with folder.lock():
        if permit.exists():
            # A job that Slurm has put back in the queue finds its own journal.
            is_resumed = resuming or bool(folder.state.record.tasks)
            asyncio.run(_run(JobSet(folder, [(folder, Job(load_stored_spec(folder), None))], is_resumed), permit))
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
