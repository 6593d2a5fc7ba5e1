"""Starts and resumes runs from start to finish, for the command line and the Python API alike."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module

from runner.config import again
from runner.config.build import Builder
from runner.config.command import Command
from runner.engine.services import Approver
from runner.errors import UserError, unknown
from runner.project import Project
from runner.spec.run import Job
from runner.store.folder import Listener, RunFolder
from runner.sweep.conclusion import conclude
from runner.sweep.elsewhere import hand_over, take_back
from runner.sweep.launcher import Launch, Launcher
from runner.sweep.rounds import next_round

UNDER_WAY_SECONDS = 0.4


@dataclass
class Sitting:
    """One command's work. Its fields tell what happened, also when it was interrupted."""

    project: Project
    listeners: Sequence[Listener] = ()
    approver: Approver | None = None
    top: RunFolder | None = None
    # Run id -> why it is not in MLflow.
    unsynced: dict[str, str] = field(default_factory=dict)

    async def start(self, jobs: Sequence[Job], *, sweep: bool) -> RunFolder:
        return await self.carry_out(Command(jobs, sweep))

    async def carry_out(self, command: Command) -> RunFolder:
        async with self.launcher() as launcher:
            await launcher.check([*command.jobs, *(command.study.probes if command.study else ())])
            launch = _steered(launcher.create(command.jobs, sweep=command.sweep), command)
            self.top = launch.top
            if command.sweep:  # the comparison needs it, and once the runs are under way they mostly wait
                loop = asyncio.get_running_loop()
                loop.call_later(UNDER_WAY_SECONDS, lambda: loop.run_in_executor(None, import_module, "scipy.special"))
            with launch.top.held():
                await launcher.run(launch)
        return launch.top

    async def resume(
        self, folder: RunFolder, overrides: Sequence[str], first: Callable[[], None] | None = None
    ) -> RunFolder:
        """A run, a sweep, or one job of a sweep. `first` is called once the run is held."""
        top = folder.parent or folder
        async with self.launcher() as launcher:
            with top.held():
                take_back(top)
                builder, jobs = Builder(self.project), []
                for each in folder.runs():
                    each.reopen()
                    jobs.append((each, again.resumed(builder, again.stored_spec(self.project, each), overrides)))
                command = Command.resumed(builder, [job for _, job in jobs], sweep=top.read().runs is not None)
                await launcher.check(command.jobs)
                if first:
                    first()
                self.top = top
                await launcher.run(_steered(Launch(top, jobs, resuming=True), command))
        return top

    def launcher(self) -> Launcher:
        launcher = Launcher(self.project, self.listeners, self.approver)
        self.unsynced = launcher.tracker.failures
        return launcher


def _steered(launch: Launch, command: Command) -> Launch:
    return replace(
        launch,
        next_round=partial(next_round, command.study) if command.study else None,
        elsewhere=partial(hand_over, command.launcher) if command.launcher else None,
        conclude=conclude,
    )


def decide(folder: RunFolder, task: str, *, approved: bool, comment: str) -> None:
    """Journal a person's answer to the question that a task has asked. The caller holds the run."""
    if folder.state.record.runs is not None:
        raise UserError(f"{folder.id} is a sweep. Answer for one of its runs, such as {folder.id}.0.")
    tasks, results = folder.spec().pipeline.tasks, folder.state.results
    asked = [name for name in tasks if tasks[name].approve and name in results and results[name].status != "succeeded"]
    if task not in asked:
        raise UserError(f"run {folder.id}: {unknown('waiting task', task, asked)}")
    folder.append("decided", task=task, fingerprint=results[task].fingerprint, approved=approved, comment=comment)
