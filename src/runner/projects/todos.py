"""A project's todos."""

import re
import sqlite3
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from datetime import date, datetime, tzinfo

from runner.errors import UserError
from runner.times import day_span, format_moment, normalize_text, parse_moment

MAX_TEXT_CHARS = 2000
_COLUMNS = "text, due, created, done, run"


@dataclass(frozen=True)
class Todo:
    id: int
    text: str
    # A day, or a time with its offset, in ISO form.
    due: str | None
    created: float
    done: float | None
    # The run that made it.
    run: str | None

    def deadline(self, zone: tzinfo) -> float:
        """Return when it becomes overdue. What is due on a day has until the end of it."""
        if self.due is None:
            return float("inf")
        if "T" in self.due:
            return datetime.fromisoformat(self.due).timestamp()
        return day_span(date.fromisoformat(self.due), zone)[1]

    def status(self, now: datetime) -> str:
        assert now.tzinfo
        return "done" if self.done else "overdue" if self.deadline(now.tzinfo) <= now.timestamp() else "open"

    def format_due(self, zone: tzinfo) -> str:
        return format_moment(self.deadline(zone), zone) if "T" in (self.due or "") else self.due or ""


class Todos:
    """One project's list, within a transaction. `now` is in the project's time zone."""

    def __init__(self, database: sqlite3.Connection, project: str, now: datetime) -> None:
        self._database = database
        self._project = project
        self.now = now

    def listed(self, *, with_done: bool) -> list[Todo]:
        """Return the todos, the most urgent first and the done ones last."""
        zone = self.now.tzinfo
        assert zone
        query = f"SELECT id, {_COLUMNS} FROM todos WHERE project = ? AND (? OR done IS NULL)"
        todos = [Todo(*row) for row in self._database.execute(query, [self._project, with_done])]
        return sorted(todos, key=lambda todo: (todo.done is not None, todo.deadline(zone), todo.id))

    def get(self, number: int) -> Todo:
        row = self._database.execute(f"SELECT project, id, {_COLUMNS} FROM todos WHERE id = ?", [number]).fetchone()
        if row is None:
            raise UserError(f"there is no todo {number}. `todo list --all` shows the numbers.")
        if (owner := row[0]) != self._project:
            where = f"the project {owner}" if owner else "no named project"
            raise UserError(f"todo {number} belongs to {where}. Add project={owner or 'null'}.")
        return Todo(*row[1:])

    def add(self, text: str, due: str | None = None, run: str | None = None) -> Todo:
        values = (_check_text(text), self._parse_due(due), self.now.timestamp(), None, run)
        query = f"INSERT INTO todos (project, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)"
        return Todo(self._database.execute(query, [self._project, *values]).lastrowid or 0, *values)

    def add_new(self, wanted: Iterable[tuple[str, str | None]], run: str) -> list[Todo]:
        """Add todos, except those that are open, were done for the same due time, or came from this run before."""
        known = self.listed(with_done=True)
        existing = {_dedup_key(todo.text) for todo in known if not todo.done or todo.run == run}
        finished = {(_dedup_key(todo.text), todo.due) for todo in known if todo.done and todo.due}
        added = []
        for text, due in wanted:
            if (key := _dedup_key(text)) not in existing and (key, self._parse_due(due)) not in finished:
                existing.add(key)
                added.append(self.add(text, due, run))
        return added

    def edit(self, number: int, *, text: str | None = None, due: str | None = None, done: bool | None = None) -> Todo:
        """Change the given fields. The due time `none` removes it."""
        old = self.get(number)
        todo = replace(
            old,
            text=old.text if text is None else _check_text(text),
            due=old.due if due is None else self._parse_due(due),
            done=old.done if done is None else (old.done or self.now.timestamp()) if done else None,
        )
        query = f"UPDATE todos SET ({_COLUMNS}) = (?, ?, ?, ?, ?) WHERE id = ?"
        self._database.execute(query, [*astuple(todo)[1:], number])
        return todo

    def remove(self, number: int) -> Todo:
        todo = self.get(number)
        self._database.execute("DELETE FROM todos WHERE id = ?", [number])
        return todo

    def _parse_due(self, text: str | None) -> str | None:
        return None if normalize_text(text or "") in ("", "none") else parse_moment(text or "", self.now).isoformat()


def _check_text(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_TEXT_CHARS:
        raise UserError(f"a todo has 1 to {MAX_TEXT_CHARS:,} characters, and this has {len(text.strip()):,}.")
    if text != text.encode(errors="replace").decode():
        raise UserError("the todo is not UTF-8. Set the terminal to UTF-8.")
    return text.strip()


def _dedup_key(text: str) -> str:
    """Return a key that ignores case, spacing and final punctuation."""
    return re.sub(r"\s", "", normalize_text(text)).rstrip(".!。")
