"""What became of a schedule's occurrences, and which one is due."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Literal

from runner.project_dir import ProjectDir
from runner.schedules.schedule import Schedule
from runner.spec.base import digest
from runner.store.database import transaction
from runner.store.files import is_locked, locked
from runner.store.folder import RunFolder
from runner.times import DAY_SECONDS, format_moment

# Past this, one line of history counts the rest of a downtime's missed occurrences.
MAX_MISSED = 1000
# How many of the latest unfinished runs are checked for a `resume` in progress.
MAX_RESUMABLE = 200
# A file's own time can be anything, such as 1980 out of an archive.
MAX_LOOKBACK_SECONDS = 31 * DAY_SECONDS
# A trial is a run by hand with overrides of its own. It is no part of the schedule's conversation.
Origin = Literal["clock", "hand", "trial"]


@dataclass(frozen=True)
class Occurrence:
    id: int
    due: float
    origin: Origin
    # `missed`, or the status of its run.
    status: str
    # None if it had no run, or its run has been deleted.
    folder: RunFolder | None
    note: str


class History:
    def __init__(self, project: ProjectDir, name: str) -> None:
        self._project = project
        self._name = name
        self._lock = project.sessions / "schedules" / f"{digest(name)[:32]}.lock"

    @contextmanager
    def lock(self, timeout: float = 0.05) -> Iterator[bool]:
        """Try to lock the schedule. Yield whether it is locked with no occurrence running, even under `resume`."""
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._lock, timeout))
                free = not any(folder.is_live for folder in self._unfinished())
            except BlockingIOError:
                free = False
            yield free

    def _unfinished(self) -> list[RunFolder]:
        with transaction(self._project) as database:
            query = "SELECT run FROM occurrences WHERE schedule = ? AND status != 'succeeded' AND run IS NOT NULL"
            rows = database.execute(f"{query} ORDER BY id DESC LIMIT ?", [self._name, MAX_RESUMABLE]).fetchall()
        return [RunFolder(self._project, self._project.outputs / row["run"]) for row in rows]

    def claim(self, schedule: Schedule, now: float) -> Occurrence | None:
        """Claim the latest due moment, if it is under a day old. Record earlier ones as missed."""
        with transaction(self._project) as database:
            # A clock that was wrongly far ahead must not use up the future.
            database.execute(
                "DELETE FROM occurrences WHERE schedule = ? AND claim > ? AND status = 'missed'", [self._name, now]
            )
            since = self._search_start(database, schedule, now)
            database.execute("REPLACE INTO looks VALUES (?, ?, ?)", [self._name, schedule.rule, now])
            elapsed: deque[float] = deque(maxlen=MAX_MISSED + 1)
            count = 0
            for moment in schedule.when.after(since) if schedule.file.enabled else ():
                if moment > now:
                    break
                elapsed.append(moment)
                count += 1
            due = elapsed.pop() if elapsed and now - elapsed[-1] < DAY_SECONDS else None
            unlisted = count - len(elapsed) - (due is not None)
            note = f"and {unlisted:,} more since {format_moment(since, schedule.when.zone)}" if unlisted else ""
            for moment in elapsed:
                self._insert(database, moment, "clock", "missed", note if moment == elapsed[0] else "")
            return None if due is None else self._insert(database, due, "clock", "running")

    def add_manual(self, due: float, origin: Origin) -> Occurrence:
        with transaction(self._project) as database:
            occurrence = self._insert(database, due, origin, "running")
        assert occurrence, "with no claim, it cannot have been made before"
        return occurrence

    def upcoming(self, schedule: Schedule, now: float) -> float | None:
        """Return the moment that will run next. It is in the past if a scheduler would start it now."""
        if not schedule.file.enabled:
            return None
        found = None
        with transaction(self._project) as database:
            for moment in schedule.when.after(max(self._search_start(database, schedule, now), now - DAY_SECONDS)):
                if moment > now and found is not None:
                    break
                query = "SELECT 1 FROM occurrences WHERE schedule = ? AND claim = ? AND status != 'missed'"
                found = None if database.execute(query, [self._name, moment]).fetchone() else moment
        return found

    def _search_start(self, database: Connection, schedule: Schedule, now: float) -> float:
        """Return the time to search from: the last check, or the minute in which a new rule was written."""
        if schedule.when.once is not None:
            return schedule.when.once - 1
        last_check = database.execute("SELECT rule, time FROM looks WHERE schedule = ?", [self._name]).fetchone()
        if last_check and last_check["rule"] == schedule.rule:
            return float(min(last_check["time"], now))
        edited = math.floor(min(schedule.path.stat().st_mtime, now) / 60) * 60 - 1
        return float(max(edited, min(last_check["time"], now) if last_check else now - MAX_LOOKBACK_SECONDS))

    def _insert(
        self, database: Connection, due: float, origin: Origin, status: str, note: str = ""
    ) -> Occurrence | None:
        """Add an occurrence, or return None if its moment is already claimed."""
        query = "INSERT OR IGNORE INTO occurrences (schedule, due, claim, origin, status, note) VALUES (?,?,?,?,?,?)"
        added = database.execute(query, [self._name, due, due if origin == "clock" else None, origin, status, note])
        return Occurrence(added.lastrowid or 0, due, origin, status, None, note) if added.rowcount else None

    def update(self, occurrence: Occurrence) -> None:
        run = occurrence.folder and str(occurrence.folder.path.relative_to(self._project.outputs))
        with transaction(self._project) as database:
            query = "UPDATE occurrences SET (status, run, note) = (?, ?, ?) WHERE id = ?"
            database.execute(query, [occurrence.status, run, self._project.redact(occurrence.note), occurrence.id])

    def latest(self, limit: int | None, *, conversation: bool = False) -> list[Occurrence]:
        """Return occurrences, newest first. The status comes from the run's folder, since it may have been resumed.

        With `conversation`, return only those that had a run and were no trial.
        """
        which = "AND run IS NOT NULL AND origin != 'trial'" if conversation else ""
        with transaction(self._project) as database:
            query = f"SELECT * FROM occurrences WHERE schedule = ? {which} ORDER BY id DESC LIMIT ?"
            rows = database.execute(query, [self._name, limit or -1]).fetchall()
        found: list[Occurrence] = []
        for row in rows:
            folder = RunFolder(self._project, self._project.outputs / row["run"]) if row["run"] else None
            status, note = row["status"], row["note"]
            if folder and folder.journal.exists():
                status, note = (record := folder.read()).status, record.error or ""
            elif folder:
                note = f"its run {folder.id} has been deleted"
                folder = None
            if not folder and status == "running" and (found or not is_locked(self._lock)):
                status, note = "interrupted", note or "its scheduler was killed before the run began"
            found.append(Occurrence(row["id"], row["due"], row["origin"], status, folder, note))
        return found


def schedules_with_history(project: ProjectDir) -> list[str]:
    """Return the names of all schedules with a history, including those whose file is gone."""
    with transaction(project) as database:
        return [row[0] for row in database.execute("SELECT DISTINCT schedule FROM occurrences")]
