"""Runs one occurrence of a schedule, as an ordinary run or a turn of a lasting session."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from runner.chat.turns import Chat
from runner.config.build import Builder
from runner.config.command import Command
from runner.config.compose import Composer
from runner.errors import UserError
from runner.project import Project
from runner.projects.day import is_summary
from runner.projects.history import History, Occurrence
from runner.projects.schedules import Schedule
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.named_sessions import load_session, session_lock
from runner.store.records import MAIN_ROLE
from runner.sweep.sitting import Sitting


async def run_occurrence(sitting: Sitting, schedule: Schedule, occurrence: Occurrence) -> None:
    """The caller has the schedule to itself. However this ends, the history says so."""
    history = History(sitting.project, schedule.name)

    def on_event(folder: RunFolder, event: Event) -> None:
        if event["type"] == "started" and not folder.parent:
            history.update(replace(occurrence, folder=folder))

    sitting.listeners = [*sitting.listeners, on_event]
    status, note = "interrupted", ""
    try:
        await (_ask if schedule.file.prompt else _run_pipeline)(sitting, schedule, occurrence)
    except Exception as error:
        status, note = "failed", str(error) if isinstance(error, UserError) else repr(error)
        raise
    finally:
        status = sitting.top.read().status if sitting.top else status
        history.update(replace(occurrence, status=status, folder=sitting.top, note=note))


def _continues(schedule: Schedule, occurrence: Occurrence) -> bool:
    return schedule.file.conversation == "continue" and occurrence.origin != "trial"


async def _ask(sitting: Sitting, schedule: Schedule, occurrence: Occurrence) -> None:
    message, overrides = schedule.message(occurrence.due), schedule.arguments(occurrence.due)
    session = schedule.session + ("" if _continues(schedule, occurrence) else f"/{occurrence.id}")
    try:
        _forget_deleted_turns(sitting.project, session)
        async with sitting.launcher() as launcher:
            started = partial(setattr, sitting, "top")
            await Chat(launcher).turn(message, session=session, overrides=overrides, afresh=True, on_start=started)
    except UserError as error:
        job = schedule.question(Composer(sitting.project), occurrence.due)
        await _leave_run(sitting, occurrence, Command([job], sweep=False), error)


def _forget_deleted_turns(project: Project, name: str) -> None:
    """Clearing outputs/ must not stop a schedule for good."""
    with suppress(BlockingIOError), session_lock(project, name):
        if session := load_session(project, name):
            session.turns = [str(folder.path.relative_to(project.outputs)) for folder in session.folders(project)]
            session.save(project)


async def _run_pipeline(sitting: Sitting, schedule: Schedule, occurrence: Occurrence) -> None:
    command = schedule.command(Builder(sitting.project), occurrence.due)
    first = command.jobs[0]
    # A sweep's runs are separate samples, and a summary must not see earlier ones.
    if _continues(schedule, occurrence) and not command.sweep and not is_summary(first.spec):
        logs = _conversations(sitting.project, schedule, first.spec)
        command = replace(command, jobs=[replace(first, spec=first.spec.model_copy(update={"history": logs}))])
    try:
        await sitting.carry_out(command)
    except UserError as error:
        await _leave_run(sitting, occurrence, command, error)


def _conversations(project: Project, schedule: Schedule, spec: RunSpec) -> dict[str, str]:
    """Each unit's log from the last time that it succeeded."""
    last = next(iter(History(project, schedule.name).latest(1, conversation=True)), None)
    if not last or not last.folder or (record := last.folder.state.record).runs is not None:
        return {}
    if (record.pipeline, record.project, record.scripted) != (spec.name, spec.choices.get("project"), spec.scripted):
        return {}
    renewed = {name for name, task in record.tasks.items() if task.status == "succeeded"}
    logs = {unit: log for unit, log in last.folder.spec().history.items() if unit.partition("/")[0] not in renewed}
    for unit, result in last.folder.state.results.items():
        if result.status == "succeeded" and MAIN_ROLE in result.sessions:
            logs[unit] = result.sessions[MAIN_ROLE]
    return {unit: log for unit, log in logs.items() if (project.root / log).is_file()}


async def _leave_run(sitting: Sitting, occurrence: Occurrence, command: Command, error: UserError) -> None:
    """Nobody saw what kept it from starting, such as a key that cron lacks. So leave a run that says, to resume."""
    if sitting.top or occurrence.origin != "clock":
        raise error
    async with sitting.launcher() as launcher:
        sitting.top = launcher.create(command.jobs, sweep=command.sweep).top
        with sitting.top.held():
            sitting.top.append("finished", status="failed", error=str(error))
