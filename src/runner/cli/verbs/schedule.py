import json
import time
from argparse import ArgumentParser, Namespace
from datetime import datetime, tzinfo
from typing import Any

from runner.cli import BAD_USAGE, FAILED, INTERRUPTED, WAITING
from runner.cli.format import eprint, print_json, print_table, program
from runner.cli.options import refuse_overrides
from runner.cli.signals import run_until_signal
from runner.config.compose import Composer
from runner.errors import UserError, error_context, unknown
from runner.project_dir import ProjectDir
from runner.schedules.history import History, Occurrence, schedules_with_history
from runner.schedules.schedule import Schedule, load_schedule, load_schedules
from runner.schedules.scheduler import Scheduler
from runner.times import day_span, format_moment, parse_moment, zone_of

NO_SCHEDULES = "There are no schedules. Write one in conf/schedule/NAME.yaml, with `when: daily 21:00` and `overrides`."


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = """dsh-runner schedule list                         check the schedules, and show when each runs next
       dsh-runner schedule history [NAME] [-n N]        show what ran and what was missed
       dsh-runner schedule run NAME [--at WHEN] [KEY=VALUE ...]   run one now
       dsh-runner schedule tick                         run what is due and exit, for cron or systemd
       dsh-runner schedule serve                        keep running what falls due"""
    parser.add_argument("action", nargs="?", default="list", choices=["list", "history", "run", "tick", "serve"])
    parser.add_argument("name", nargs="?", metavar="NAME")
    parser.add_argument("--at", metavar="WHEN", help="run it as if it were due then, such as '2030-03-01 21:00'")
    parser.add_argument("-n", "--limit", type=int, default=20, help="how much history to show; 0 for all")
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(project: ProjectDir, options: Namespace) -> int:
    if options.name and ("=" in options.name or options.action not in ("history", "run")):
        options.name, options.overrides = None, [options.name, *options.overrides]
    if options.action == "run":
        return _run(project, options)
    refuse_overrides(options)
    if options.at is not None:
        raise UserError("--at goes with: schedule run NAME")
    return {"list": _list, "history": _history, "tick": _tick, "serve": _serve}[options.action](project, options)


def _list(project: ProjectDir, options: Namespace) -> int:
    composer, now, rows = Composer(project), time.time(), []
    schedules, problems = load_schedules(composer)
    for each in schedules:
        history = History(project, each.name)
        due, last = history.upcoming(each, now), next(iter(history.latest(1)), None)
        try:
            with error_context(project.display_path(each.path)):
                each.check(composer, due or now)
        except UserError as error:
            problems[each.name] = str(error)
        state = "paused" if not each.file.enabled else "over" if due is None else "due" if due <= now else "on"
        rows.append(
            {
                "schedule": each.name,
                "state": "broken" if each.name in problems else state,
                "when": each.file.when,
                "timezone": each.zone_name,
                "next": due and _format_time(due, each.when.zone, options),
                "last": last and last.status,
                "project": each.project,
                "what": " ".join((each.file.description or each.file.prompt or " ".join(each.overrides)).split())[:60],
            }
        )
    _print_rows(rows, options, "" if problems else NO_SCHEDULES)
    for problem in problems.values():
        eprint(f"error: {project.redact(problem)}")
    return BAD_USAGE if problems else 0


def _history(project: ProjectDir, options: Namespace) -> int:
    composer, limit = Composer(project), options.limit if options.limit > 0 else None
    schedules, problems = load_schedules(composer)
    zones = {each.name: each.when.zone for each in schedules}
    names = {*composer.options("schedule"), *schedules_with_history(project)}
    if options.name and options.name not in names:
        raise UserError(unknown("schedule", options.name, names))
    found = [
        (name, each) for name in names if options.name in (None, name) for each in History(project, name).latest(limit)
    ]
    rows = [
        {
            "schedule": name,
            "due": _format_time(each.due, zones.get(name) or zone_of(None), options),
            "status": each.status,
            "by": each.origin,
            "run": each.folder and each.folder.id,
            # A run keeps its whole error. With no run, this is all there is.
            "note": each.note[:200] if each.folder and not options.json else each.note,
        }
        for name, each in sorted(found, key=lambda pair: -pair[1].id)[:limit]
    ]
    broken = [name for name in problems if options.name in (None, name)]
    _print_rows(rows, options, "" if broken else "Nothing has fallen due yet.")
    for name in broken:
        eprint(f"{name} does not run until this is fixed: {project.redact(problems[name])}")
    return 0


def _format_time(moment: float, zone: tzinfo, options: Namespace) -> str:
    return (
        datetime.fromtimestamp(moment, zone).isoformat("T", "seconds") if options.json else format_moment(moment, zone)
    )


def _print_rows(rows: list[dict[str, Any]], options: Namespace, if_none: str) -> None:
    if options.json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), [[cell or "-" for cell in row.values()] for row in rows])
    elif if_none:
        eprint(if_none)


def _run(project: ProjectDir, options: Namespace) -> int:
    from runner.cli.summary import report
    from runner.cli.terminal import run_with_progress
    from runner.schedules.occurrence import run_occurrence

    if not options.name:
        raise UserError("say which one: schedule run NAME")
    schedule = load_schedule(Composer(project), options.name, options.overrides)
    due, history = _due_time(schedule, options.at), History(project, schedule.name)
    with history.lock(timeout=2) as locked:
        if not locked:
            raise UserError(f"{schedule.name} is running now, and never overlaps itself. Wait for it, or stop it.")
        occurrence = history.add_manual(due, "trial" if options.overrides else "hand")
        runner = run_with_progress(project, lambda runner: run_occurrence(runner, schedule, occurrence))
    return report(runner, as_json=options.json)


def _due_time(schedule: Schedule, written: str | None) -> float:
    """Parse --at. A day alone means the schedule's first time on that day, or else the day's start."""
    now = datetime.now(schedule.when.zone)
    moment = now if written is None else parse_moment(written, now)
    if isinstance(moment, datetime):
        return moment.timestamp()
    start, end = day_span(moment, schedule.when.zone)
    first = next(schedule.when.after(start - 1), end)
    return first if first < end else start


def _tick(project: ProjectDir, options: Namespace) -> int:
    """Run what is due. Print nothing if nothing is, since cron mails whatever is printed."""
    scheduler = Scheduler(project, eprint)
    ended = run_until_signal(scheduler.tick())
    if ended is None:
        return INTERRUPTED
    if options.json:
        print(json.dumps([each.folder.read().model_dump(mode="json") for each in ended if each.folder], indent=1))
    return _report_outcome(ended) or (BAD_USAGE if scheduler.problems else 0)


def _report_outcome(ended: list[Occurrence]) -> int:
    for each in ended:
        if each.folder and each.status in ("failed", "interrupted"):
            eprint(f"Continue with: {program()} resume {each.folder.id}")
    statuses = {each.status for each in ended} - {"succeeded"}
    return 0 if not statuses else WAITING if statuses == {"waiting"} else FAILED


def _serve(project: ProjectDir, _: Namespace) -> int:
    names = Composer(project).options("schedule")
    notice = f"Serving {', '.join(names)}. Edits to conf/schedule/ apply as you save. Ctrl-C stops."
    eprint(notice if names else NO_SCHEDULES)
    run_until_signal(Scheduler(project, lambda line: eprint(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}")).serve())
    return 0
