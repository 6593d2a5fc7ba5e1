"""A base's SQLite file: its files, their passages, the keyword index and the vectors."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Literal

from runner.errors import UserError
from runner.knowledge.passages import Passage
from runner.knowledge.terms import index_text

# Raise it when the tables change.
FORMAT = 1
# Raise it when a document is read, cut or split into terms in another way.
PARSER_VERSION = 2
SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA user_version = {FORMAT};
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
CREATE TABLE files (path TEXT PRIMARY KEY, signature, hash, state, reason, changed, passages);
CREATE TABLE passages (id INTEGER PRIMARY KEY AUTOINCREMENT, key INTEGER, path TEXT, place, heading, text);
CREATE INDEX passages_of_file ON passages (path);
CREATE INDEX passages_of_key ON passages (key);
CREATE TABLE vectors (key INTEGER PRIMARY KEY, vector BLOB);
CREATE VIRTUAL TABLE terms USING fts5(name, heading, body, content='', tokenize='porter unicode61 remove_diacritics 2');
"""
State = Literal["ready", "skipped", "failed"]


@dataclass(frozen=True)
class FileRecord:
    path: str
    # Its size and times, which spare an unchanged file from being read.
    signature: str
    hash: str
    state: State
    reason: str
    changed: float
    passages: int = 0


class Index:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def get_meta(self, name: str) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return row and row[0]

    def set_meta(self, **values: Any) -> None:
        self.db.executemany("REPLACE INTO facts VALUES (?, ?)", values.items())

    def drop_outdated(self) -> None:
        """Drop what an earlier version read, so that it is read again. Vectors were paid for, and stay."""
        if self.get_meta("reading") != PARSER_VERSION:
            self.db.execute("INSERT INTO terms (terms) VALUES ('delete-all')")
            self.db.execute("DELETE FROM passages")
            self.db.execute("UPDATE files SET signature = '', hash = ''")
            self.set_meta(reading=PARSER_VERSION, embedded=None)

    def files(self) -> dict[str, FileRecord]:
        return {row[0]: FileRecord(*row) for row in self.db.execute("SELECT * FROM files ORDER BY path")}

    def record(self, file: FileRecord) -> None:
        self.db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(file))

    def add(self, path: str, passages: Iterable[Passage]) -> None:
        for each in passages:
            # Equal passages share a key, and so a vector, whatever file they are in.
            key = int.from_bytes(hashlib.sha256(f"{each.heading}\0{each.text}".encode()).digest()[:8], signed=True)
            row = [key, path, each.place, each.heading, each.text]
            number = self.db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            self._set_terms(None, number, path, each.heading, each.text)

    def remove(self, path: str) -> None:
        for row in self.db.execute("SELECT id, path, heading, text FROM passages WHERE path = ?", [path]).fetchall():
            self._set_terms("delete", *row)
        self.db.execute("DELETE FROM passages WHERE path = ?", [path])
        self.db.execute("DELETE FROM files WHERE path = ?", [path])

    def _set_terms(self, command: str | None, number: int | None, path: str, heading: str, text: str) -> None:
        """Add or delete a passage's terms. The keyword index keeps no copy, so deleting needs them again."""
        name = path.rpartition("/")[2].rsplit(".", 1)[0]
        query = "INSERT INTO terms (terms, rowid, name, heading, body) VALUES (?, ?, ?, ?, ?)"
        self.db.execute(query, [command, number, *map(index_text, (name, heading, text))])

    def text(self, path: str) -> str:
        rows = self.db.execute("SELECT text FROM passages WHERE path = ? ORDER BY id", [path])
        return "\n\n".join(text for (text,) in rows)


@contextmanager
def open_index(path: Path, base: str) -> Iterator[Index]:
    """Open an index. Whatever is not committed by the end is rolled back."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as db:
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA mmap_size = 2000000000")
            yield Index(db)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
            raise UserError("the disk is full. Free some space, and the sync will go on where it stopped.") from error
        raise UserError(f"its index cannot be used ({error}). Make it anew with: kb sync {base} --rebuild") from error
