"""Runs one occurrence of a schedule, as an ordinary run or a turn of a persistent session."""

from contextlib import suppress
from dataclasses import replace

from runner.chat.turns import Chat
from runner.config.build import Builder
from runner.config.compose import Composer
from runner.errors import UserError
from runner.launch.command import Command
from runner.launch.runner import Runner
from runner.project_dir import ProjectDir
from runner.projects.daily_summary import is_summary
from runner.schedules.history import History, Occurrence
from runner.schedules.schedule import Schedule
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.journal import Event
from runner.store.named_sessions import load_session, session_lock
from runner.store.records import MAIN_ROLE, task_of


async def run_occurrence(runner: Runner, schedule: Schedule, occurrence: Occurrence) -> None:
    """Run the occurrence and record how it ends, even on an error. The caller holds the schedule's lock."""
    history = History(runner.project, schedule.name)

    def on_event(folder: RunFolder, event: Event) -> None:
        if event["type"] == "started" and not folder.parent:
            history.update(replace(occurrence, folder=folder))

    runner.listeners.append(on_event)
    status, note = "interrupted", ""
    try:
        await (_ask if schedule.file.prompt else _run_pipeline)(runner, schedule, occurrence)
    except Exception as error:
        status, note = "failed", str(error) if isinstance(error, UserError) else repr(error)
        raise
    finally:
        status = runner.latest.read().status if runner.latest else status
        history.update(replace(occurrence, status=status, folder=runner.latest, note=note))


def _continues_conversation(schedule: Schedule, occurrence: Occurrence) -> bool:
    return schedule.file.conversation == "continue" and occurrence.origin != "trial"


async def _ask(runner: Runner, schedule: Schedule, occurrence: Occurrence) -> None:
    message, overrides = schedule.message(occurrence.due), schedule.arguments(occurrence.due)
    session = schedule.session + ("" if _continues_conversation(schedule, occurrence) else f"/{occurrence.id}")
    try:
        _forget_deleted_turns(runner.project, session)
        await Chat(runner).turn(message, session=session, overrides=overrides, reset_overrides=True)
    except UserError as error:
        job = schedule.question(Composer(runner.project), occurrence.due)
        _record_failed_start(runner, occurrence, Command([job]), error)


def _forget_deleted_turns(project: ProjectDir, name: str) -> None:
    """Drop the turns whose runs are gone, so that clearing outputs/ does not stop a schedule for good."""
    with suppress(BlockingIOError), session_lock(project, name):
        if session := load_session(project, name):
            session.turns = [str(folder.path.relative_to(project.outputs)) for folder in session.folders(project)]
            session.save(project)


async def _run_pipeline(runner: Runner, schedule: Schedule, occurrence: Occurrence) -> None:
    command = schedule.command(Builder(runner.project), occurrence.due)
    first = command.jobs[0]
    # A sweep's runs are separate samples, and a summary must not see earlier ones.
    if _continues_conversation(schedule, occurrence) and not command.sweep and not is_summary(first.spec):
        logs = _previous_logs(runner.project, schedule, first.spec)
        command = replace(command, jobs=[replace(first, spec=first.spec.model_copy(update={"history": logs}))])
    try:
        await runner.run(command)
    except UserError as error:
        _record_failed_start(runner, occurrence, command, error)


def _previous_logs(project: ProjectDir, schedule: Schedule, spec: RunSpec) -> dict[str, str]:
    """Return each unit's log from the last time that it succeeded."""
    last = next(iter(History(project, schedule.name).latest(1, conversation=True)), None)
    if not last or not last.folder or (record := last.folder.state.record).runs is not None:
        return {}
    if (record.pipeline, record.project, record.scripted) != (spec.name, spec.choices.get("project"), spec.scripted):
        return {}
    renewed = {name for name, task in record.tasks.items() if task.status == "succeeded"}
    logs = {unit: log for unit, log in last.folder.spec().history.items() if task_of(unit) not in renewed}
    for unit, result in last.folder.state.results.items():
        if result.status == "succeeded" and MAIN_ROLE in result.sessions:
            logs[unit] = result.sessions[MAIN_ROLE]
    return {unit: log for unit, log in logs.items() if (project.root / log).is_file()}


def _record_failed_start(runner: Runner, occurrence: Occurrence, command: Command, error: UserError) -> None:
    """Record a resumable failed run, since nobody saw why it did not start, such as a key that cron lacks."""
    if runner.latest or occurrence.origin != "clock":
        raise error
    runner.record_failure(command, error)
