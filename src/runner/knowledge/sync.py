"""Brings an index's files up to date. Each commit leaves whole files, so a sync that is stopped loses little."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from runner.errors import UserError
from runner.knowledge.index import FORMAT, FileRecord, Index, State
from runner.knowledge.passages import Passage, Section, passages
from runner.knowledge.readers import UnsupportedFile, check_kind, read_sections
from runner.knowledge.sources import FileInfo
from runner.redaction import Redactor
from runner.spec.base import digest

# (what is being done, how many are done, of how many). An exception from it stops the sync.
Progress = Callable[[str, int, int], None]
COMMIT_SECONDS = 2
# A file written this recently may be written again without its times moving.
MIN_AGE_SECONDS = 2


def sync_files(index: Index, found: dict[str, FileInfo], redact: Redactor, progress: Progress) -> Counter[str]:
    """Update the index, and return how many files are `new`, `changed` and `removed`."""
    index.drop_outdated()
    began, previous, known = time.time(), index.get_meta("synced"), index.files()
    signatures = {name: _signature(each, began) for name, each in found.items()}
    stale = [name for name, now in signatures.items() if not (now and name in known and known[name].signature == now)]
    counts: Counter[str] = Counter()
    for name in known.keys() - found.keys():
        index.remove(name)
        counts["removed"] += 1
    committed = time.monotonic()
    for done, name in enumerate(stale):
        progress("reading", done, len(stale))
        file, before = found[name], known.get(name)
        record = FileRecord(name, signatures[name], "", "ready", "", _change_time(file.stat, previous))
        record, chunks = _read_file(record, file, before, redact)
        if before is None or (before.hash, before.state) != (record.hash, record.state):
            counts["changed" if before else "new"] += 1
            index.remove(name)
            index.add(name, chunks)
        index.record(record)
        if time.monotonic() - committed > COMMIT_SECONDS:
            index.db.commit()
            committed = time.monotonic()
    contents = index.db.execute("SELECT path, hash FROM files WHERE state = 'ready' ORDER BY path").fetchall()
    index.set_meta(synced=began, contents=digest([FORMAT, contents]))
    index.db.commit()
    return counts


def _signature(file: FileInfo, now: float) -> str:
    stat = file.stat
    if stat is None or abs(now - stat.st_ctime) < MIN_AGE_SECONDS:
        return ""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _change_time(stat: os.stat_result | None, previous_sync: float | None) -> float:
    """Return when the file changed. One copied or unpacked since the last sync is new despite its old date."""
    if stat is None:
        return 0
    return stat.st_ctime if previous_sync and stat.st_mtime < previous_sync < stat.st_ctime else stat.st_mtime


def _read_file(
    record: FileRecord, file: FileInfo, before: FileRecord | None, redact: Redactor
) -> tuple[FileRecord, list[Passage]]:
    if file.stat is None:
        return replace(record, state="skipped", reason=file.problem), []
    try:
        check_kind(record.path, file.stat.st_size)
        with open(file.path, "rb") as content:
            record = replace(record, hash=hashlib.file_digest(content, "sha256").hexdigest())
        if before and before.hash == record.hash:
            return replace(before, signature=record.signature), []
        sections = read_sections(Path(file.path), record.path)
    except UserError as error:
        state: State = "skipped" if isinstance(error, UnsupportedFile) else "failed"
        return replace(record, state=state, reason=str(error)), []
    except OSError as error:  # it may work next time
        return replace(record, signature="", hash="", state="failed", reason=f"cannot read it: {error.strerror}."), []
    chunks = [each for section in sections for each in passages(_clean_section(section, redact))]
    return replace(record, passages=len(chunks), reason=_blank_page_note(sections)), chunks


def _clean_section(section: Section, redact: Redactor) -> Section:
    """Redact a section before chunking can split a secret, and replace lone surrogates, which SQLite refuses."""

    def clean(text: str) -> str:
        return redact(text).encode(errors="replace").decode()

    return replace(section, heading=clean(section.heading), pieces=[(n, clean(text)) for n, text in section.pieces])


def _blank_page_note(sections: list[Section]) -> str:
    blank = [section.place(0, 0) for section in sections if section.is_page and not section.text]
    pages = len({section.place(0, 0) for section in sections if section.is_page})
    names = ", ".join(blank[:5]) + (", ..." if len(blank) > 5 else "")
    return f"{len(blank)} of {pages} pages have no text, and may be scans: {names}." if blank else ""
