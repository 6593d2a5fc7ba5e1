"""Takes jobs from specs to tracked results: one run, or a sweep of them under one parent."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from runner.engine.batch import INTERRUPTED, Batch
from runner.engine.preflight import preflight
from runner.engine.scheduler import execute
from runner.engine.services import Approver, Services
from runner.project import Project
from runner.spec.run import Job, RunSpec
from runner.store.folder import Listener, RunFolder
from runner.store.index import new_folder, new_job_folder
from runner.store.records import RunRecord, Status, Usage
from runner.sweep.cluster.needs import goes_to_nodes, ties
from runner.sweep.cluster.opening import open_cluster
from runner.sweep.names import arm_name
from runner.tracking.target import Target
from runner.tracking.tracker import Tracker

if TYPE_CHECKING:
    from runner.sweep.cluster.dispatch import Cluster

# The first of these that any of its runs has is a sweep's status.
WORST_FIRST: tuple[Status, ...] = ("interrupted", "failed", "waiting", "succeeded")


@dataclass(frozen=True)
class Launch:
    """What one command runs. `top` is the sweep, or the one run."""

    top: RunFolder
    jobs: list[tuple[RunFolder, Job]]
    resuming: bool = False
    # For a sweeper that learns from results: given the round that has ended, the next one's jobs, or none.
    next_round: Callable[["Launch", Batch], Awaitable[Sequence[Job]]] | None = None
    # Runs a round's jobs in other processes, as a Hydra launcher does.
    elsewhere: Callable[["Launch", Batch], Awaitable[None]] | None = None
    # Leaves the sweep's comparison in its folder, in time for the last upload.
    conclude: Callable[[RunFolder], None] | None = None

    @property
    def is_sweep(self) -> bool:
        return self.top.state.record.runs is not None


class Launcher:
    """Keeps runtimes and the upload process warm for as many launches as it is given."""

    def __init__(self, project: Project, listeners: Sequence[Listener] = (), approver: Approver | None = None) -> None:
        self.project = project
        self.services = Services(project, approver)
        self.tracker = Tracker(project)
        self._listeners = listeners
        self._cluster: Cluster | None = None

    async def __aenter__(self) -> Self:
        self.tracker.close_abandoned()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            leaving = [self._cluster.close()] if self._cluster else []
            await asyncio.gather(self.services.close(), asyncio.to_thread(self.tracker.wait), *leaving)
        finally:
            self.tracker.close()

    async def check(self, jobs: Sequence[Job]) -> None:
        """Raises UserError for whatever would stop these jobs. It leaves no run behind."""
        if jobs:
            self._target(jobs[0].spec)
        await preflight(self.services, (job.spec for job in jobs if not goes_to_nodes(job.spec)))
        if sent := [job.spec for job in jobs if goes_to_nodes(job.spec)]:
            self._cluster = self._cluster or open_cluster(self.services)
            await self._cluster.check(sent)

    def create(self, jobs: Sequence[Job], *, sweep: bool) -> Launch:
        """Every job gets its folder now, so that a resume finds those that never started."""
        top = new_folder(self.project)
        if not sweep:
            return Launch(top, [_set_up(top, jobs[0], None)])
        placed = _place(top, jobs, 0)
        first = {**_description(jobs[0].spec), "arm": {}, "repeat": 0, "name": f"{jobs[0].spec.name} sweep"}
        top.create(**first, runs=[folder.id for folder, _ in placed])
        return Launch(top, placed)

    async def run(self, launch: Launch) -> None:
        """The caller holds `launch.top`. Cancelling this interrupts the runs, and waits for them to wind up."""
        top, settings = launch.top, launch.jobs[0][1].spec.settings
        self.services.charge_indexing(top)
        runs = runs_of(top) if launch.resuming and launch.is_sweep else []
        own = top.state.record.indexing if launch.is_sweep else top.state.record.spent
        spent = Usage.sum([own, *(run.spent for run in runs)])
        batch = Batch(settings, spent, top.state.record.seconds)
        batch.attempt = self._cluster.attempt if self._cluster else None
        for tie in ties(job.spec for _, job in launch.jobs):
            for listener in self._listeners:
                listener(top, {"type": "notice", "text": f"a run that {tie} stays on this machine."})
        work = asyncio.create_task(self._sweep(launch, batch) if launch.is_sweep else self._jobs(launch, batch))
        try:
            with batch.timed():
                await asyncio.shield(work)
        except asyncio.CancelledError:
            batch.stop(INTERRUPTED)
            await work
            raise

    async def _sweep(self, launch: Launch, batch: Batch) -> None:
        self._watch(launch.top, launch.jobs[0][1].spec)
        launch.top.append("started", jobs=len(launch.jobs))
        await self._jobs(launch, batch)
        while launch.next_round and (jobs := await launch.next_round(launch, batch)):
            launch = replace(launch, jobs=_place(launch.top, jobs, len(launch.top.state.record.runs or ())))
            launch.top.append("grown", runs=[folder.id for folder, _ in launch.jobs])
            await self._jobs(launch, batch)
        if launch.conclude:
            await asyncio.to_thread(launch.conclude, launch.top)
        runs = runs_of(launch.top)
        counts = Counter(run.status for run in runs)
        status = next((status for status in WORST_FIRST if counts[status]), "interrupted")
        error = f"{counts['failed']} of {len(runs)} runs failed" if counts["failed"] else None
        if (stop := batch.stopped or batch.refusal) and (counts["succeeded"] < len(runs) or launch.next_round):
            status, error = stop.status, stop.reason
        launch.top.append("finished", status=status, error=error, **launch.top.totals(launch.top.state.record, runs))

    async def _jobs(self, launch: Launch, batch: Batch) -> None:
        if launch.elsewhere:
            for folder, job in launch.jobs:
                self._watch(folder, job.spec)
            return await launch.elsewhere(launch, batch)
        waiting = iter(launch.jobs)

        async def work_through() -> None:
            for folder, job in waiting:
                if batch.stopped and launch.is_sweep:
                    return
                self._watch(folder, job.spec)
                await execute(self.services, batch, folder, job, resuming=launch.resuming)
                if launch.is_sweep:
                    folder.forget()

        workers = [work_through() for _ in launch.jobs[: launch.jobs[0][1].spec.settings.concurrency]]
        for outcome in await asyncio.gather(*workers, return_exceptions=True):
            if outcome is not None:
                raise outcome
        return None

    def _watch(self, folder: RunFolder, spec: RunSpec) -> None:
        folder.listeners[:] = self._listeners
        if target := self._target(spec):
            self.tracker.follow(folder, target)

    def _target(self, spec: RunSpec) -> Target | None:
        return Target.of(self.project, spec.settings.mlflow) if spec.settings.mlflow.enabled else None


def runs_of(top: RunFolder) -> list[RunRecord]:
    return [folder.read() for folder in top.runs()]


def _place(sweep: RunFolder, jobs: Sequence[Job], first: int) -> list[tuple[RunFolder, Job]]:
    return [_set_up(new_job_folder(sweep, number), job, sweep.id) for number, job in enumerate(jobs, first)]


def _set_up(folder: RunFolder, job: Job, sweep: str | None) -> tuple[RunFolder, Job]:
    folder.freeze(job)
    folder.create(**_description(job.spec), sweep=sweep)
    folder.forget()
    return folder, job


def _description(spec: RunSpec) -> dict[str, Any]:
    """MLflow cuts names short, so a job is called by its swept values alone."""
    name = (arm_name(spec.arm) + (f" #{spec.repeat + 1}" if spec.settings.repeats > 1 else "")).strip()
    return {
        "name": name or spec.name,
        "pipeline": spec.name,
        "project": spec.choices.get("project"),
        "session": spec.session,
        "scripted": spec.scripted,
        "arm": spec.arm,
        "repeat": spec.repeat,
    }
