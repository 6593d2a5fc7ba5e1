"""Functions for a pipeline's `call` tasks. Each works on the project of the run that calls it."""

import os
from datetime import date, datetime, timedelta
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.projects.daily_summary import fit_to_budget, read_day
from runner.projects.todos import Todo, Todos
from runner.store.database import transaction
from runner.store.index import find
from runner.times import parse_day, zone_of

SUMMARY_FILE = "summary.md"


class _CallingRun:
    def __init__(self) -> None:
        self.project = ProjectDir.open(os.environ["RUNNER_PROJECT_ROOT"])
        self.run = os.environ["RUNNER_RUN_ID"]
        self.name = os.environ["RUNNER_PROJECT"]
        self.spec = find(self.project, self.run).spec()
        self.now = datetime.now(zone_of(self.spec.settings.project))

    def add(self, database: Connection, wanted: list[tuple[str, str]]) -> list[Todo]:
        """Add the new todos, marking those that a script made up. A replay adds none."""
        todos = Todos(database, self.name, self.now)
        mark = " (scripted)" if self.spec.scripted else ""
        return [] if self.spec.replay_of else todos.add_new(((text + mark, due) for text, due in wanted), self.run)


def add_todos(_: Path, todos: list[str | dict[str, Any]]) -> list[Todo]:
    """Add texts, or `{text, due}`s, that the list lacks. Returns those that were added."""
    items = [{"text": each} if isinstance(each, str) else each for each in todos] if isinstance(todos, list) else [{}]
    if not all(isinstance(each, dict) and isinstance(each.get("text"), str) for each in items):
        raise UserError("`todos` is a list, and each of them is a text or {text: ..., due: ...}.")
    caller = _CallingRun()
    with transaction(caller.project) as database:
        return caller.add(database, [(each["text"], str(each.get("due") or "")) for each in items])


def collect_day(_: Path, day: str = "today", today: str = "") -> dict[str, Any]:
    """Return the day's entries, numbered from 1. `day` may be relative to `today`."""
    caller = _CallingRun()
    chosen = parse_day(day, parse_day(today or "today", caller.now.date()))
    found = read_day(caller.project, caller.spec, chosen)
    kept, zone = fit_to_budget(found), caller.now.tzinfo
    entries = [
        {"entry": number, "time": f"{datetime.fromtimestamp(each.time, zone):%H:%M}", "from": each.source, **each.texts}
        for number, each in enumerate(kept, 1)
    ]
    return {
        "date": chosen,
        "weekday": f"{chosen:%A}",
        "tomorrow": chosen + timedelta(1),
        "entries": entries,
        "ids": [each.id[:16] for each in kept],
        "left_out": len(found) - len(kept),
    }


def save_day(workspace: Path, day: dict[str, Any], result: dict[str, Any] | None) -> str:
    """Add the summary's todos, and write it out. `result` is null on an empty day."""
    caller = _CallingRun()
    lines = ["# " + " ".join(filter(None, [caller.name, day["date"]])), ""]
    if result is None:
        lines.append("There were no messages, answers or new documents on this day.")
    else:
        lines.append(result["summary"].strip())
        if day["left_out"]:
            lines += ["", f"{day['left_out']:,} more entries of this day did not fit, and were not read."]
        added = _add_once(caller, day, result["todos"])
        lines += ["", "## New todos", ""] if added else ["", "No new todos."]
        lines += [f"- [ ] {' '.join(todo.text.split())} (todo {todo.id}, due {todo.due})" for todo in added]
    text = "\n".join(lines)
    (workspace / SUMMARY_FILE).write_text(text + "\n", encoding="utf-8")
    return text


def _add_once(caller: _CallingRun, day: dict[str, Any], proposed: list[dict[str, Any]]) -> list[Todo]:
    """Add todos only from entries that no summary has read, since a model words a todo differently each time."""
    ids = [f"{'scripted ' * caller.spec.scripted}{each}" for each in day["ids"]]
    key = [caller.name, day["date"]]
    with transaction(caller.project) as database:
        read = {row[0] for row in database.execute("SELECT entry FROM summarised WHERE (project, day) = (?, ?)", key)}
        new = {number for number, each in enumerate(ids, 1) if each not in read}
        if not caller.spec.replay_of:
            database.executemany("INSERT OR IGNORE INTO summarised VALUES (?, ?, ?)", ([*key, each] for each in ids))
        fresh = [todo for todo in proposed if not read or todo["entry"] in new]
        return caller.add(database, [(todo["text"], _parse_due(todo.get("due"), day)) for todo in fresh])


def _parse_due(proposed: str | None, day: dict[str, Any]) -> str:
    """Parse a due date. One that a model got wrong, such as 30 February, becomes tomorrow."""
    try:
        return parse_day(proposed or "tomorrow", date.fromisoformat(day["date"])).isoformat()
    except UserError:
        return str(day["tomorrow"])
