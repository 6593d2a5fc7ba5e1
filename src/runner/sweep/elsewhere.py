"""Runs under a Hydra launcher. Its processes work in the run folders, and this one follows their journals."""

import asyncio
import json
import os
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

from runner.config.again import stored_spec
from runner.config.hydra_launcher import HydraLauncher
from runner.engine.batch import INTERRUPTED, Batch, Stop
from runner.engine.preflight import preflight
from runner.engine.scheduler import execute
from runner.engine.services import Services
from runner.errors import UserError
from runner.project import Project
from runner.spec.run import Job
from runner.store.files import is_locked, json_line, read_lines
from runner.store.folder import RunFolder
from runner.store.journal import Event, State
from runner.sweep.launcher import Launch
from runner.sweep.objective import job_value

POLL_SECONDS = 0.3
# A file in the sweep's folder. Jobs go on only while it is there, which stops them on any machine.
# It lists the accounts that a job has been refused by.
PERMIT = ".permit-"


async def hand_over(launcher: HydraLauncher, launch: Launch, batch: Batch) -> None:
    top, permit = launch.top, launch.top.path / f"{PERMIT}{uuid.uuid4().hex}"
    for folder, job in launch.jobs if launch.resuming else ():
        folder.freeze(job)
    tails = [_Tail(folder) for folder, _ in launch.jobs]
    permit.touch()

    def pass_on(_: RunFolder, event: Event) -> None:
        if event["type"] == "refused":
            _refuse(batch, event)
            with suppress(FileNotFoundError), permit.open("r+", encoding="utf-8") as refusals:
                refusals.seek(0, os.SEEK_END)
                refusals.write(json_line(event))

    for tail in tails:
        tail.folder.listeners.append(pass_on)
    try:
        task = partial(run_job, top.project.root, permit, launch.resuming)
        launched = launcher.launch(task, [tail.folder.id for tail in tails], top.path / "launcher")
        while not launched.done() and not batch.stopped:
            await _follow(tails)
        if not batch.stopped and (error := launched.exception()):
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


def _refuse(batch: Batch, event: Event) -> None:
    batch.accounts[event["account"]].stop(Stop("failed", event["reason"]))


def _may_go_on(permit: Path, batch: Batch) -> bool:
    try:
        for event in read_lines(permit):
            _refuse(batch, event)
    except FileNotFoundError:
        return False
    return True


def take_back(sweep: RunFolder) -> None:
    """Stop the jobs of a command that was killed: they may still be queued, or running."""
    for permit in sweep.path.glob(f"{PERMIT}*"):
        permit.unlink()
    for folder in sweep.runs():
        if folder.id != sweep.id and is_locked(folder.journal):
            raise UserError(f"run {folder.id} is still winding up in another process. Try again in a moment.")


async def _follow(tails: list["_Tail"]) -> None:
    await asyncio.sleep(POLL_SECONDS)
    for tail in tails:
        tail.catch_up()


class _Tail:
    """Tells a folder's listeners what another process journals there."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.is_running = False
        self._old = folder.journal.stat().st_size
        self._read = 0

    def catch_up(self) -> None:
        folder = self.folder
        if folder.journal.stat().st_size <= max(self._old, self._read):
            return
        if not self._read:
            folder.state = State(folder.id, str(folder.path))
        with folder.journal.open("rb") as journal:
            journal.seek(self._read)
            for line in journal:
                if not line.endswith(b"\n"):
                    break
                self._read += len(line)
                folder.state.apply(event := json.loads(line))
                if self._read > self._old:
                    self.is_running = event["type"] != "finished"
                    folder.announce(event)
        if self._read > self._old and not self.is_running:
            folder.forget()


def run_job(root: Path, permit: Path, resuming: bool, run_id: str) -> object:
    """One Hydra job, in the launcher's process. Its value is the run's objective."""
    folder = RunFolder(Project.open(root), permit.parent.with_name(run_id))
    # Ctrl-C reaches this process too. Raised, it would make the launcher kill the jobs that are winding up.
    with suppress(KeyboardInterrupt), folder.held():
        if permit.exists():
            # A job that Slurm has put back in the queue finds its own journal.
            asyncio.run(_run(folder, permit, resuming=resuming or bool(folder.state.record.tasks)))
    return job_value([folder])


async def _run(folder: RunFolder, permit: Path, *, resuming: bool) -> None:
    services, job = Services(folder.project), Job(stored_spec(folder.project, folder), None)
    batch = Batch(job.spec.settings)
    try:
        job.spec.require_secrets()
        await preflight(services, [job.spec])
        services.charge_indexing(folder)
        _may_go_on(permit, batch)
        work = asyncio.create_task(execute(services, batch, folder, job, resuming=resuming))
        try:
            while not work.done() and _may_go_on(permit, batch):
                await asyncio.wait([work], timeout=POLL_SECONDS)
        finally:
            batch.stop(INTERRUPTED)
            await work
    finally:
        await services.close()
