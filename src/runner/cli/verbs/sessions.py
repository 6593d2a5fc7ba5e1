import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from runner.chat import history
from runner.cli.format import eprint, format_cost, format_time, format_usage, print_json, print_table, printable
from runner.errors import UserError, unknown
from runner.project_dir import ProjectDir
from runner.store.index import newest_first
from runner.store.named_sessions import TASK, NamedSession, load_session
from runner.store.records import MAIN_ROLE, Result, RunRecord, Usage
from runner.store.sessionlog import Conversation, ModelCall

# Without --full, how much is shown of a tool's arguments and result.
MAX_LINES_SHOWN, MAX_CHARS_SHOWN = 12, 1200
TITLE_CHARS = 50


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "dsh-runner sessions [list | show NAME | search WORD ... | rm NAME ...] [project=NAME] [OPTIONS]"
    parser.epilog = "`show` also takes `last` and RUN:TASK. project=NAME keeps `list` and `search` to that project."
    parser.add_argument("-n", "--limit", type=int, default=20, help="list, search: how many to show; 0 for all")
    parser.add_argument("--full", action="store_true", help="show: add thinking and context, and cut nothing short")
    parser.add_argument("--keep-runs", action="store_true", help="rm: keep the turns' run folders and logs")
    parser.add_argument("--json", action="store_true", help="list, show, search: print JSON")


def main(project: ProjectDir, options: Namespace) -> int:
    chosen = [word for word in options.overrides if word.startswith("project=")]
    action, *words = [word for word in options.overrides if word not in chosen] or ["list"]
    if action not in ACTIONS:
        raise UserError(unknown("action", action, ACTIONS))
    options.project = chosen[-1].partition("=")[2] if chosen else None
    options.limit = options.limit if options.limit > 0 else None
    ACTIONS[action](project, words, options)
    return 0


def _list(project: ProjectDir, words: list[str], options: Namespace) -> None:
    if words:
        raise UserError(f"'{words[0]}' means nothing to `sessions list`. It takes project=NAME.")
    sessions = history.newest_sessions(project, options.project)
    found = [_summary(project, session) for session in sessions[: options.limit]]
    found.sort(key=lambda each: each["project"] or "")
    if options.json:
        print_json(found)
    elif found:
        print_table(["project", "session", "turns", "last", "tokens", "cost", "first message"], list(map(_row, found)))
    else:
        eprint(f"There are no sessions in {options.project or project.root} yet.")
    if len(found) < len(sessions):
        eprint(f"These are the newest {len(found)} of {len(sessions)}. For all, add -n 0.")


def _summary(project: ProjectDir, session: NamedSession) -> dict[str, Any]:
    records = [folder.read() for folder in session.folders(project)]
    spent = Usage.sum(records)
    return {
        "name": session.name,
        "project": session.project,
        "turns": len(records),
        "last": records[-1].created if records else None,
        "tokens": spent.tokens.total,
        "cost_usd": spent.cost_usd,
        "title": " ".join(history.message_of(records[0])[: TITLE_CHARS * 4].split())[:TITLE_CHARS] if records else "",
    }


def _row(each: dict[str, Any]) -> list[str]:
    last = format_time(each["last"]) if each["last"] else "-"
    usage = [f"{each['tokens']:,}", format_cost(each["cost_usd"])]
    return [each["project"] or "-", each["name"], str(each["turns"]), last, *usage, each["title"]]


def _search(project: ProjectDir, words: list[str], options: Namespace) -> None:
    if not (words := " ".join(words).split()):
        raise UserError("say what to look for, as in: sessions search invoice.")
    hits = list(islice(history.search(project, options.project, words), options.limit))
    if options.json:
        print_json([asdict(hit) for hit in hits])
    elif hits:
        print_table(["session", "turn", "who", "text"], [[h.session, str(h.turn), h.who, h.text] for h in hits])
    else:
        eprint("No message or reply has those words.")
    if len(hits) == options.limit:
        eprint("There may be more. For all, add -n 0.")


def _remove(project: ProjectDir, names: list[str], options: Namespace) -> None:
    if not names:
        raise UserError("name the sessions to remove, as in: sessions rm NAME.")
    sessions = [history.find_session(project, name, options.project) for name in dict.fromkeys(names)]
    for session in sessions:
        count = history.remove(project, session, keep_runs=options.keep_runs)
        print(printable(f"Removed the session {session.name}" + (f" and its {count} run(s)." if count else ".")))
    eprint("Whatever MLflow has of them is still there.")


def _show(project: ProjectDir, words: list[str], options: Namespace) -> None:
    if len(words) != 1:
        raise UserError("name one session, as in: sessions show NAME.")
    name, turns = words[0], []
    session = load_session(project, name)
    if history.PAST_TASK.fullmatch(name) and (session is None or _has_origin(project, session)):
        folder, result = history.find_past_task(project, name)
        name, record = f"{folder.id}:{result.unit}", folder.read()
        turns.append(_turn(project, record, result))
        session = load_session(project, name) or NamedSession(name=name, project=record.project)
    else:
        session = history.find_session(project, name, options.project)
    turns += [_turn(project, each.read(), each.state.results.get(TASK)) for each in session.folders(project)]
    if options.json:
        fields = session.model_dump(include={"name", "project", "overrides", "workspace"})
        print_json(to_jsonable_python({**fields, "turns": turns}))
        return
    usage = Usage.sum(each["usage"] for each in turns)
    lines = [f"Session {session.name}, {len(turns)} turn(s), {format_usage(usage)}"]
    lines += [f"Overrides: {' '.join(session.overrides)}"] if session.overrides else []
    for number, turn in enumerate(turns, 1):
        lines += _turn_lines(number, turn, full=options.full)
    print(printable("\n".join(lines)))


def _has_origin(project: ProjectDir, session: NamedSession) -> bool:
    """Whether it follows up a task whose run is still there."""
    return bool(session.origin_log and next(newest_first(project, session.name.partition(":")[0], jobs=True), None))


def _turn(project: ProjectDir, record: RunRecord, result: Result | None) -> dict[str, Any]:
    """Describe one turn. `result` is None if the turn was killed or is still running."""
    log = project.root / result.sessions.get(MAIN_ROLE, "") if result else None
    return {
        "run": record.id,
        "started": record.created,
        "status": (result or record).status,
        "error": (result or record).error,
        "seconds": (result or record).seconds,
        "usage": result.usage if result else record.spent,
        "message": history.message_of(record) if record.session else result and result.prompt,
        "reply": result.text if result else "",
        "sources": result.sources if result else [],
        "calls": Conversation.read(log).calls if log and log.is_file() and log.stat().st_size else [],
    }


def _turn_lines(number: int, turn: dict[str, Any], *, full: bool) -> Iterator[str]:
    details = [format_time(turn["started"]), f"run {turn['run']}", f"{turn['status']} in {turn['seconds']:.1f} s"]
    yield f"\n== Turn {number}: {', '.join(details)}, {format_usage(turn['usage'])}"
    if not (full and turn["calls"]):
        yield _section("user", turn["message"] or "")
    for index, call in enumerate(turn["calls"]):
        yield from (_section(who, text) for who, text in call.heard if full or (index and who == "user"))
        yield from _call_lines(call, full=full)
    if turn["sources"]:
        yield _section("sources", "\n".join(turn["sources"]))
    if turn["error"]:
        yield _section("error", turn["error"])


def _call_lines(call: ModelCall, *, full: bool) -> Iterator[str]:
    if call.thinking and full:
        yield _section("thinking", call.thinking)
    details = f"{call.model}, {call.tokens.total:,} tokens, {call.ended - call.started:.1f} s"
    yield _section(f"{'compaction' if call.compaction else 'assistant'} ({details})", call.error or call.text)
    for tool in call.tools:
        arguments, result = (text if full else _truncate(text) for text in (tool.arguments, tool.result or ""))
        yield _section(f"tool {tool.name}", arguments)
        yield _section(f"{'failure' if tool.failed else 'result'} ({tool.ended - tool.started:.1f} s)", result)


def _section(heading: str, text: str) -> str:
    """Indent text under a heading, so that no text can pass for a heading."""
    return f"{heading}:\n{textwrap.indent(text.rstrip(), '    ')}".rstrip()


def _truncate(text: str) -> str:
    start = "".join(text[:MAX_CHARS_SHOWN].splitlines(keepends=True)[:MAX_LINES_SHOWN])
    return text if start == text else f"{start.rstrip()}\n[{len(text) - len(start):,} more characters: add --full]"


ACTIONS = {"list": _list, "show": _show, "search": _search, "rm": _remove}
