"""Checks, creates, locks and runs a run or a sweep, for the command line, the API, chat, the bridge and schedules."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Self

from runner.config.build import Builder, load_stored_spec
from runner.engine.budget_scope import INTERRUPTED, Batch
from runner.engine.context import Approver, Services
from runner.engine.preflight import check_pairwise_judges
from runner.engine.run_unit import export_outputs
from runner.engine.unit import Unit
from runner.errors import UserError
from runner.executors import EXECUTORS
from runner.executors.base import Executor, JobSet
from runner.executors.hydra_launcher import HydraExecutor, revoke_permits
from runner.harness.pool import Pool
from runner.launch import resume
from runner.launch.command import Command
from runner.launch.folders import create_folders
from runner.launch.inherit import inherit
from runner.launch.pairwise import has_pairwise_scores, score_pairwise
from runner.launch.resume import PastRun
from runner.launch.sweep import run_sweep
from runner.project_dir import ProjectDir
from runner.spec.run import FORMAT, Job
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
        if command.sweep:
            await check_pairwise_judges(self._services, filter(has_pairwise_scores, specs))

    async def run(self, command: Command, on_start: OnStart | None = None) -> RunFolder:
        await self.check(command)
        job_set = create_folders(self.project, command)
        with job_set.top.lock():
            return await self._execute(command, job_set, on_start)

    async def resume(self, folder: RunFolder, overrides: Sequence[str], with_input: OnStart | None = None) -> RunFolder:
        """Continue a run, a sweep, or one job of a sweep. If that would change a succeeded run, make a new one.

        `with_input` gives the run a person's answer or message, with which it always goes on in place.
        """
        top, builder = folder.parent or folder, Builder(self.project)
        with top.lock():
            revoke_permits(top)
            runs, is_sweep = resume.to_resume(builder, folder, overrides), top.read().runs is not None
            command = Command.resumed(builder, [run.job for run in runs], sweep=is_sweep)
            await self.check(command)
            for run in runs:
                await run.load(self._services, builder)
            retries, has_succeeded = resume.retries_items(runs) and not with_input, folder.read().status == "succeeded"
            if retries:
                resume.warn_of_retries(runs)
            due = [run for run in runs if with_input or run.folder.state.record.status != "succeeded"]
            for run in (run for run in runs if run not in due):
                run.folder.state.retries_items = retries
                if await resume.would_change(self._services, run, pairwise=has_succeeded and folder is top):
                    return await self._branch(folder, runs, command, retries_items=retries)
            # A journal that has lost its end lacks work that run.json still shows.
            if has_succeeded and not with_input and not any(run.folder.read().status == "succeeded" for run in due):
                return await self._leave(folder, runs)
            if folder is not top:
                resume.check_job_unchanged(runs[0])
            for run in runs:
                run.folder.unload()
                if run.upgrade and run in due:
                    run.folder.append("upgraded", **run.upgrade)
                    run.folder.save_spec(Job(run.spec, None))  # which the new one is held against
                    run.folder.unload()
                if run in due:
                    run.folder.append("resumed", retries_items=retries)
            job_set = JobSet(top, [(run.folder, run.job) for run in due], resuming=True)
            return await self._execute(command, job_set, with_input)

    async def rescore(self, folder: RunFolder, overrides: Sequence[str]) -> RunFolder:
        """Make a new run or sweep that has the stored work of this one, and the project's scores."""
        with (folder.parent or folder).lock():
            runs = await resume.to_rescore(self._services, Builder(self.project), folder, overrides)
            command = Command([run.job for run in runs], sweep=folder.runs() != [folder])
            await self.check(command)
            return await self._branch(folder, runs, command)

    async def _branch(
        self, source: RunFolder, runs: list[PastRun], command: Command, *, retries_items: bool = False
    ) -> RunFolder:
        """Run the jobs as a new run or sweep, which starts with the results of these runs."""
        record = source.read() if source.runs() != [source] else source.state.record
        jobs = [run.as_new_run(in_sweep=record.runs is not None) for run in runs]
        command = Command(jobs) if record.runs is None else replace(command, jobs=jobs)
        job_set = create_folders(self.project, command)
        with job_set.top.lock():
            for run, (folder, job) in zip(runs, job_set.jobs, strict=True):
                results = run.results_for_new_run(self._services, retries_items=retries_items)
                inherit(run.folder, folder, job.spec, results, retries_items=retries_items)
            if record.status != "succeeded" and not jobs[0].spec.rescore_of:
                source.append("continued", run=job_set.top.id)
            return await self._execute(command, job_set, None)

    async def _leave(self, top: RunFolder, runs: list[PastRun]) -> RunFolder:
        """End a resume that has nothing to do. It only brings back outputs that were deleted, and uploads."""
        self.latest, settings = top, runs[0].job.spec.settings
        for run in runs:
            context = run.context(self._services, run.spec)
            for result in run.folder.state.record.results:
                await export_outputs(Unit(context, result.task, result.key), is_kept=True)
        for folder in (
            dict.fromkeys([top, *(run.folder for run in runs if run.folder.state.record.tasks)])
            if settings.mlflow.enabled
            else ()
        ):
            self.tracker.upload(folder, Target.of(self.project, settings.mlflow))
        return top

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
        has_past = job_set.resuming or command.jobs[0].spec.resume_of
        earlier = [run.budget_used for run in top.records()] if has_past and command.sweep else []
        spent = Usage.sum([record.indexing if command.sweep else record.budget_used, *earlier])
        batch, watch = Batch(settings, spent, record.seconds), partial(self._watch, settings=settings)

        first = command.jobs[0].spec
        if command.sweep and settings.stop != "never" and job_set.jobs and not (first.rescore_of or first.replay_of):
            from runner.launch.monitor import Monitor  # it loads NumPy

            batch.early_stop = Monitor(job_set)

        async def run_jobs(some: JobSet) -> None:
            for folder, _ in some.jobs:
                watch(folder)
            if some.jobs:
                await self._executor(command).run(some, batch)
            if command.sweep and any(has_pairwise_scores(job.spec) for job in command.jobs):
                # The baseline's work may be new, so a resume judges the runs that it has left alone too.
                own = {folder.id: (folder, job) for folder, job in some.jobs}
                others = [folder for folder in top.runs() if folder.id not in own] if some.resuming else []
                for folder in others:
                    watch(folder)
                jobs = [*own.values(), *((folder, Job(load_stored_spec(folder), None)) for folder in others)]
                await score_pairwise(
                    self._services, batch, top, [each for each in jobs if has_pairwise_scores(each[1].spec)]
                )

        watch(top)
        running = run_sweep(job_set, batch, command.study, run_jobs, watch) if command.sweep else run_jobs(job_set)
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
