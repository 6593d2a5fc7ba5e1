import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable

from runner.cli.format import eprint, format_cost, print_table, printable
from runner.cli.options import add_run_arguments, refuse_overrides
from runner.errors import UserError, unknown
from runner.project_dir import ProjectDir
from runner.spec.team import Team
from runner.store.blobs import LINK, Blobs
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.store.records import MemberRecord, RunRecord, Usage, task_of
from runner.store.team_board import Board, Change
from runner.tasks.team.files import Inbox, team_folder, write_pages
from runner.tracking.tracker import close_abandoned

POLL_SECONDS = 0.1


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=list(ACTIONS), help="`say` is followed by RUN and the message")
    add_run_arguments(parser)
    parser.add_argument("--to", metavar="ID", help="a member other than the leader, if direct_chat is on")
    parser.add_argument("--task", help="which team, if the run has several")


def main(project: ProjectDir, options: Namespace) -> int:
    folder = find(project, options.run)
    if folder.state.record.runs is not None:
        raise UserError(f"{folder.id} is a sweep. Name one of its runs, such as {folder.id}.0.")
    if options.action != "say":
        refuse_overrides(options)
    close_abandoned(project)
    folder.unload()
    return ACTIONS[options.action](folder, options)


def _units(folder: RunFolder, task: str | None) -> list[str]:
    units = list(folder.state.boards)
    if not units:
        raise UserError(f"no team has started work in run {folder.id}.")
    if task and task not in units:
        raise UserError(f"--task: {unknown('team task', task, units)}")
    return [task] if task else units


def _single_unit(folder: RunFolder, task: str | None) -> str:
    unit, *others = _units(folder, task)
    if others:
        raise UserError(f"run {folder.id} has several teams. Add --task with one of {', '.join([unit, *others][:20])}.")
    if folder.state.boards[unit].dissolved:
        raise UserError(f"the team of '{unit}' was dissolved. Start a new run.")
    return unit


def _status(folder: RunFolder, options: Namespace) -> int:
    record = folder.read()
    if options.json:
        print(record.model_dump_json(indent=1))
        return 0
    spent = _member_usage(folder)
    for unit in _units(folder, options.task):
        board = folder.state.boards[unit]
        print(f"{unit}: {_state(folder, record, unit)}")
        if board.members:
            rows = [_member_row(board, name, spent[unit, name], record.is_open) for name in board.members]
            print_table(["member", "state", "turns", "mail", "tokens", "cost", "cached", "peak context"], rows)
            print()
        rows = [[c.id, c.status, c.owner or "-", c.title[:60], c.result[:60]] for c in board.tasks.values()]
        print_table(["task", "status", "owner", "title", "result"], rows)
    return 0


def _member_usage(folder: RunFolder) -> dict[tuple[str, str], MemberRecord]:
    """Add up usage by unit and member. The run's record has only the sum over a fan-out's teams."""
    spent: dict[tuple[str, str], MemberRecord] = defaultdict(MemberRecord)
    for event in folder.events():
        if event["type"] == "spent" and "member" in event:
            spent[event["unit"], event["member"]].add_call(Usage(**event["usage"]))
    return spent


def _state(folder: RunFolder, record: RunRecord, unit: str) -> str:
    if folder.state.boards[unit].dissolved:
        return "dissolved"
    if not (task := record.tasks.get(task_of(unit))):
        return "no longer in the pipeline"
    result = folder.state.results.get(unit)
    return result.status if result and result.attempt == folder.state.attempts[unit] else task.status


def _member_row(board: Board, name: str, spent: MemberRecord, is_live: bool) -> list[str]:
    member, leads = board.members[name], board.roster and board.roster.leader == name
    state = "idle" if member.reading is None else "working" if is_live else "stopped"
    usage = [f"{spent.tokens.total:,}", format_cost(spent.cost_usd), f"{spent.cache_hit_rate:.0%}"]
    counts = [str(len(member.turns)), str(len(member.mailbox))]
    return [name + (" (leader)" if leads else ""), state, *counts, *usage, f"{spent.peak_context:,}"]


def _say(folder: RunFolder, options: Namespace) -> int:
    from runner.cli.summary import report
    from runner.cli.terminal import run_with_progress
    from runner.config.build import Builder
    from runner.launch import past_runs

    text, *overrides = options.overrides or [""]
    if not text.strip():
        raise UserError('give the message, as in: team say last "Add a test for it".')
    unit = _single_unit(folder, options.task)
    inbox, is_live, spec = Inbox(folder, unit), folder.is_live, folder.spec()
    if is_live and overrides:
        raise UserError(f"the team is running, so '{overrides[0]}' cannot apply. Put the whole message in quotes.")
    if not is_live:
        spec = past_runs.resumed(Builder(folder.project, dry=True), spec, overrides).spec
    if not (team := spec.teams.get(task_of(unit))):
        raise UserError(f"'{unit}' is no longer a team task in the pipeline.")
    to = _recipient(team, options.to)
    if is_live and _wait_for_delivery(folder, inbox.put(to, text).exists):
        eprint(f"{to} has the message.")
        return 0

    def post_message(_: RunFolder) -> None:
        """Post the message once the resume is sure to start, or a second try would post it twice."""
        if not is_live:
            inbox.put(to, text)

    runner = run_with_progress(folder.project, lambda runner: runner.resume(folder, overrides, post_message))
    folder.unload()
    if to != team.leader and (member := folder.state.boards[unit].members.get(to)):
        eprint(f"{to}: {printable(member.last_reply)}")
    return report(runner, as_json=options.json)


def _recipient(team: Team, name: str | None) -> str:
    if name and name not in team.members:
        raise UserError(f"--to: {unknown('member', name, team.members)}")
    if name and name != team.leader and not team.direct_chat:
        raise UserError(f"--to: direct_chat is off, so only the leader, {team.leader}, takes messages.")
    return name or team.leader


def _wait_for_delivery(folder: RunFolder, is_waiting: Callable[[], bool]) -> bool:
    """Wait until the team takes the message. Return False if the run ends first, because the team had finished."""
    waits = 0
    while is_waiting() and folder.is_live:
        if (waits := waits + 1) == 20:
            eprint("The team is not at work. It gets the message once the run's other tasks have ended.")
        time.sleep(POLL_SECONDS)
    return not is_waiting()


def _clear(folder: RunFolder, options: Namespace) -> int:
    unit, dissolves = _single_unit(folder, options.task), options.action == "rm"
    with (folder.parent or folder).lock():
        folder.reopen()
        if folder.state.record.status == "running":
            folder.append("abandoned")
        for path in Inbox(folder, unit).waiting():
            path.unlink()
        change = Change(clear="conversations", dissolved=dissolves)
        folder.append("team", unit=unit, change=change.model_dump(exclude_defaults=True))
        write_pages(folder, unit)
        files, kept = folder.state.boards[unit].contents, team_folder(folder, unit) / "files"
        # Not links, which a later copy would be written through.
        Blobs(folder.project.state).materialize({n: e for n, e in files.items() if not e.startswith(LINK)}, kept)
    where = f" The files that it wrote are in {folder.project.display_path(kept)}." if files else ""
    eprint(f"The team of '{unit}' is {'dissolved' if dissolves else 'reset'}.{where}")
    return 0


ACTIONS = {"status": _status, "say": _say, "reset": _clear, "rm": _clear}
