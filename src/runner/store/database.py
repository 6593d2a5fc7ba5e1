"""sessions/projects.db: todos and the history of schedules. It stays when outputs/ is cleared."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.run import FORMAT
from runner.store.journal import check_format

TIMEOUT_SECONDS = 60
# `project` is '' for what belongs to no named project. Times are epoch seconds.
TABLES = (
    # `due` is a day, or a time with its offset. An id is never used twice.
    """todos (id INTEGER PRIMARY KEY AUTOINCREMENT, project TEXT NOT NULL, text TEXT NOT NULL, due TEXT,
        created REAL NOT NULL, done REAL, run TEXT)""",
    # The entries of a day that a summary has already taken its todos from.
    "summarised (project TEXT, day TEXT, entry TEXT, PRIMARY KEY (project, day, entry))",
    # When a scheduler last looked at a schedule, and the rule that it had then.
    "looks (schedule TEXT PRIMARY KEY, rule TEXT NOT NULL, time REAL NOT NULL)",
    # `run` is DATE/RUN_ID. A run by hand claims no moment, so its `claim` is null.
    """occurrences (id INTEGER PRIMARY KEY AUTOINCREMENT, schedule TEXT NOT NULL, due REAL NOT NULL, claim REAL,
        origin TEXT NOT NULL, status TEXT NOT NULL, run TEXT, note TEXT NOT NULL, UNIQUE (schedule, claim))""",
)


@contextmanager
def transaction(project: ProjectDir) -> Iterator[sqlite3.Connection]:
    """Open the database for one transaction, which excludes other processes."""
    path = project.sessions / "projects.db"
    path.parent.mkdir(exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=TIMEOUT_SECONDS, isolation_level=None)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN IMMEDIATE")
            found = database.execute("PRAGMA user_version").fetchone()[0]
            check_format(found, project.display_path(path))
            if not found:
                for table in TABLES:
                    database.execute(f"CREATE TABLE {table}")
                database.execute("CREATE INDEX history ON occurrences (schedule, id)")
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield database
    except sqlite3.DatabaseError as error:
        damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
        advice = " Restore it from a backup, or move it away to start anew." if damaged else ""
        raise UserError(f"cannot use {project.display_path(path)}: {error}.{advice}") from error
