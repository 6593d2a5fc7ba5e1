"""Checks, creates, locks and runs a run or a sweep, for the command line, the API, chat, the bridge and schedules."""

import asyncio
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Self

from runner.config.build import Builder, load_stored_spec
from runner.engine.budget_scope import INTERRUPTED, Batch
from runner.engine.context import Approver, RunContext, Services
from runner.engine.resume import rehash
from runner.errors import UserError
from runner.executors import EXECUTORS
from runner.executors.base import Executor, JobSet
from runner.executors.hydra_launcher import HydraExecutor, revoke_permits
from runner.harness.pool import Pool
from runner.launch import past_runs
from runner.launch.command import Command
from runner.launch.folders import create_folders
from runner.launch.sweep import run_sweep
from runner.project_dir import ProjectDir
from runner.spec.run import FORMAT
from runner.spec.settings import Settings
from runner.store.folder import Listener, RunFolder
from runner.store.records import Usage
from runner.tracking.target import Target, check_uri
from runner.tracking.tracker import Tracker

# Called with the run or sweep once it is locked and sure to start.
OnStart = Callable[[RunFolder], None]


class Runner:
    """Use it with `async with`. It keeps runtimes and the upload process warm for as many commands as it is given.

    Cancelling `run` or `resume` interrupts the work, and waits until it has been journalled.
    """

    def __init__(self, project: ProjectDir, approver: Approver | None = None, pool: Pool | None = None) -> None:
        self.project = project
        self.listeners: list[Listener] = []
        self.tracker = Tracker(project)
        # The run or sweep that began last, for a caller whose `run` was cancelled.
        self.latest: RunFolder | None = None
        self._services = Services(project, approver, pool)
        self._executors: dict[str, Executor] = {}

    async def __aenter__(self) -> Self:
        self.tracker.close_abandoned()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            closing = [each.close() for each in self._executors.values()]
            await asyncio.gather(self._services.close(), *closing, asyncio.to_thread(self.tracker.wait))
        finally:
            self.tracker.close()

    async def check(self, command: Command) -> None:
        """Raise UserError for whatever would stop the command. It leaves no run behind."""
        specs = [job.spec for job in (*command.jobs, *(command.study.probes if command.study else ()))]
        if specs[0].settings.mlflow.enabled:
            check_uri(self.project, specs[0].settings.mlflow)
        await self._executor(command).check(specs)

    async def run(self, command: Command, on_start: OnStart | None = None) -> RunFolder:
        await self.check(command)
        job_set = create_folders(self.project, command)
        with job_set.top.lock():
            return await self._execute(command, job_set, on_start)

    async def resume(self, folder: RunFolder, overrides: Sequence[str], on_start: OnStart | None = None) -> RunFolder:
        """Continue a run, a sweep, or one job of a sweep."""
        top, builder = folder.parent or folder, Builder(self.project)
        with top.lock():
            revoke_permits(top)
            past = {each: load_stored_spec(each) for each in folder.runs()}
            jobs = {each: past_runs.resumed(builder, spec, overrides) for each, spec in past.items()}
            command = Command.resumed(builder, list(jobs.values()), sweep=top.read().runs is not None)
            await self.check(command)
            for each, spec in past.items():
                each.reopen()
                if spec.format < FORMAT and each.state.record.format < FORMAT:
                    spec = past_runs.as_shipped_now(builder, spec)
                    await rehash(RunContext(self._services, Batch(spec.settings), each, spec))
            return await self._execute(command, JobSet(top, list(jobs.items()), resuming=True), on_start)

    def record_failure(self, command: Command, error: UserError) -> None:
        """Leave a failed run for a command that could not start, so that it can be seen and resumed."""
        self.latest = create_folders(self.project, command).top
        with self.latest.lock():
            self.latest.append("finished", status="failed", error=str(error))

    async def _execute(self, command: Command, job_set: JobSet, on_start: OnStart | None) -> RunFolder:
        top, settings = job_set.top, command.jobs[0].spec.settings
        if top.state.record.format < FORMAT and command.sweep:
            top.append("upgraded", format=FORMAT)
        if on_start:
            on_start(top)
        self.latest = top
        self._services.charge_indexing(top)
        record = top.state.record
        earlier = [run.spent for run in top.records()] if job_set.resuming and command.sweep else []
        spent = Usage.sum([record.indexing if command.sweep else record.spent, *earlier])
        batch = Batch(settings, spent, record.seconds)

        async def run_jobs(some: JobSet) -> None:
            for folder, _ in some.jobs:
                self._watch(folder, settings)
            await self._executor(command).run(some, batch)

        self._watch(top, settings)
        running = run_sweep(job_set, batch, command.study, run_jobs) if command.sweep else run_jobs(job_set)
        work = asyncio.create_task(running)
        try:
            with batch.timed():
                await asyncio.shield(work)
        except asyncio.CancelledError:
            batch.stop(INTERRUPTED)
            await work
            raise
        return top

    def _executor(self, command: Command) -> Executor:
        if command.hydra_config:
            return HydraExecutor(self._services, command.hydra_config)
        if (kind := command.jobs[0].spec.settings.executor.kind) not in self._executors:
            self._executors[kind] = resolve_name(f"runner.executors.{EXECUTORS[kind]}")(self._services)
        return self._executors[kind]

    def _watch(self, folder: RunFolder, settings: Settings) -> None:
        folder.listeners[:] = self.listeners
        if settings.mlflow.enabled:
            self.tracker.track(folder, Target.of(self.project, settings.mlflow))
