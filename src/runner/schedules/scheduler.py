"""Starts the occurrences that are due: once for `tick`, and for as long as it runs for `serve`."""

import asyncio
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from runner.config.compose import Composer
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.schedules.history import History, Occurrence
from runner.schedules.schedule import Schedule, load_schedules
from runner.times import format_moment

# How soon `serve` sees an edited schedule, or that the machine has been asleep.
POLL_SECONDS = 15.0
# Each has a runtime of its own. The rest wait their turn.
MAX_CONCURRENT = 4


class Clock:
    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@dataclass
class Scheduler:
    project: ProjectDir
    log: Callable[[str], None]
    clock: Clock = field(default_factory=Clock)
    # Schedule -> why it cannot be used.
    problems: dict[str, str] = field(default_factory=dict)
    _running: dict[str, asyncio.Task[Occurrence | None]] = field(default_factory=dict)
    _slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_CONCURRENT))

    async def tick(self) -> list[Occurrence]:
        """Run what is due, side by side, and return how each ended."""
        async with asyncio.TaskGroup() as group:
            self._start_due(group)
        return [ended for task in self._running.values() if (ended := task.result())]

    async def serve(self) -> None:
        """Run occurrences as they fall due. Cancelling interrupts the runs in progress, and waits for them."""
        async with asyncio.TaskGroup() as group:
            while True:
                now = self.clock.now()
                upcoming = [next(each.when.after(now), float("inf")) for each in self._start_due(group)]
                await self.clock.sleep(max(0, min([now + POLL_SECONDS, *upcoming]) - self.clock.now()))

    def _start_due(self, group: asyncio.TaskGroup) -> list[Schedule]:
        schedules, problems = load_schedules(Composer(self.project))
        for name, problem in problems.items():
            self._report_error(name, problem)
        self.problems = problems
        self._running = {name: task for name, task in self._running.items() if not task.done()}
        for schedule in schedules:
            if schedule.name not in self._running:
                self._running[schedule.name] = group.create_task(self._run_if_due(schedule))
        return schedules

    def _report_error(self, name: str, problem: str) -> None:
        if self.problems.get(name) != problem:
            self.log(f"error: {self.project.redact(problem)}")
        self.problems[name] = problem

    async def _run_if_due(self, schedule: Schedule) -> Occurrence | None:
        """Run the schedule if it is due. Report errors without raising, so that other schedules go on."""
        history = History(self.project, schedule.name)
        try:
            async with self._slots:
                with history.lock() as is_free:
                    if is_free and (occurrence := history.claim(schedule, self.clock.now())):
                        await self._run(schedule, occurrence)
                        ended = history.latest(1)[0]
                        self._report(schedule, ended)
                        return ended
        except (UserError, OSError) as error:
            self._report_error(schedule.name, f"{schedule.name}: {error}")
        except Exception:
            self._report_error(schedule.name, f"{schedule.name}: {traceback.format_exc()}")
        return None

    async def _run(self, schedule: Schedule, occurrence: Occurrence) -> None:
        # Only now, so that a tick with nothing to do never loads the engine.
        from runner.launch.runner import Runner
        from runner.schedules.occurrence import run_occurrence

        self._report(schedule, occurrence)
        async with Runner(self.project) as runner:
            with suppress(UserError):  # it is in the history
                await run_occurrence(runner, schedule, occurrence)
        if problem := next(iter(runner.tracker.failures.values()), None):
            self.log(f"{schedule.name} is not in MLflow ({problem}). Upload it later with: dsh-runner sync")

    def _report(self, schedule: Schedule, occurrence: Occurrence) -> None:
        run = f" (run {occurrence.folder.id})" if occurrence.folder else ""
        what = f"{schedule.name} {format_moment(occurrence.due, schedule.when.zone)} {occurrence.status}{run}"
        self.log(": ".join(filter(None, [what, occurrence.note])))
