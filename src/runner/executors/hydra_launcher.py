"""`hydra/launcher=NAME`: runs go to a launcher such as joblib or submitit, and this process follows them."""

import asyncio
import json
import os
import signal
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

from runner.config.compose import Config
from runner.config.hydra_plugin import in_background, setting_up
from runner.config.interpolation import escape
from runner.config.overrides import quote
from runner.engine.context import Services
from runner.engine.scope import Batch, Stop
from runner.errors import TaskError, UserError
from runner.executors.base import Executor, JobSet
from runner.executors.hydra_job import PERMIT, POLL_SECONDS, run_job
from runner.store.files import is_locked, json_line
from runner.store.folder import RunFolder
from runner.store.journal import Event

QUIET = ["hydra/job_logging=none", "hydra.job.chdir=false"]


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
        with setting_up(self._config, "hydra/launcher") as (master, context):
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

        return in_background(work)


def _job(task: Callable[[str], object], config: DictConfig) -> object:
    return task(config.run)


async def _follow(tails: list["_Tail"]) -> None:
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
