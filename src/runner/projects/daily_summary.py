"""One day of a project: what the user said, what the final answers were, and which documents are new."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime

from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.folder import RunFolder
from runner.store.index import matching
from runner.times import day_span, zone_of

COLLECT = "runner.projects.calls:collect_day"
# What one model call is given. Texts share this budget evenly, and a short one leaves its share to the rest.
BUDGET_CHARS = 60_000
MAX_TEXT_CHARS = 6_000
MAX_ENTRIES = 300


@dataclass(frozen=True)
class Entry:
    # The same each time that the day is read.
    id: str
    time: float
    # Where it is from: a run's id, or a document's path.
    source: str
    # `user`, `answer` or `document` -> text.
    texts: dict[str, str]


def is_summary(spec: RunSpec) -> bool:
    """Whether the run collects a day, so that a copy of `daily` under another name counts too."""
    return COLLECT in spec.code


def read_day(project: ProjectDir, spec: RunSpec, day: date) -> list[Entry]:
    """Return the day's entries in order of time. `spec` is the summary's own, which names the project."""
    span = day_span(day, zone_of(spec.settings.project))
    wanted = {"project": spec.choices.get("project"), "runs": None, **({} if spec.scripted else {"scripted": False})}
    runs = filter(None, map(_run_entry, matching(project, wanted, span)))
    return sorted([*runs, *_document_entries(project, spec, span)], key=lambda entry: (entry.time, entry.source))


def _run_entry(folder: RunFolder) -> Entry | None:
    spec, record = folder.spec(), folder.read()
    if is_summary(spec) or spec.replay_of:
        return None
    # The message as typed, without the passages and files that were put before it.
    message = str(spec.inputs.get("message", "")) if spec.inline and not spec.rerun_of else ""
    answer = record.result if record.status == "succeeded" else ""
    parts = {"user": message, "answer": answer}
    texts = {name: _elide(text, MAX_TEXT_CHARS) for name, text in parts.items() if text.strip()}
    source = f"{record.pipeline} {record.id}"
    return Entry(digest([record.id, texts]), record.created, source, texts) if texts else None


def _document_entries(project: ProjectDir, spec: RunSpec, span: tuple[float, float]) -> Iterator[Entry]:
    if not spec.settings.project or not spec.settings.project.knowledge:
        return
    from runner.knowledge.base import Base

    since, until = (datetime.fromtimestamp(each, zone_of(spec.settings.project)) for each in span)
    seen = set()
    for name in spec.settings.project.knowledge:
        for document in Base(project, name, spec.knowledge[name]).documents(since, until):
            if document.path not in seen:  # two bases may share a folder
                seen.add(document.path)
                texts = {"document": _elide(document.text, MAX_TEXT_CHARS)}
                yield Entry(digest([document.path, document.text]), document.changed, document.path, texts)


def fit_to_budget(entries: list[Entry]) -> list[Entry]:
    """Drop and shorten entries until they fit. Documents are dropped first, then the earliest entries."""
    kept = sorted(entries, key=lambda entry: ("document" not in entry.texts, entry.time))[-MAX_ENTRIES:]
    lengths = sorted(len(text) for entry in kept for text in entry.texts.values())
    budget, share = BUDGET_CHARS, MAX_TEXT_CHARS
    for index, length in enumerate(lengths):
        if length > (share := budget // (len(lengths) - index)):
            break
        budget -= length
    short = [replace(entry, texts={name: _elide(text, share) for name, text in entry.texts.items()}) for entry in kept]
    return sorted(short, key=lambda entry: (entry.time, entry.source))


def _elide(text: str, length: int) -> str:
    """Shorten text by removing its middle, since next steps tend to be at the end."""
    mark = " […] "
    tail = (length - len(mark)) // 3
    return text if len(text) <= length else text[: length - len(mark) - tail] + mark + text[-tail:]
