"""One knowledge base: sync it, search it, and ask what is in it."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from runner.errors import UserError, error_context
from runner.knowledge.index import FORMAT, SCHEMA, FileRecord, Index, open_index
from runner.knowledge.keywords import keyword_search
from runner.knowledge.limits import QUERY_CHARS
from runner.knowledge.sources import find_files
from runner.knowledge.sync import Progress, sync_files
from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.spec.knowledge import KnowledgeBase
from runner.spec.task import PASSAGES
from runner.store.files import locked, replacing

if TYPE_CHECKING:
    from runner.knowledge.embedding import Embedder

CANDIDATES = 100
# The constant of reciprocal rank fusion. At the usual 60, passages that both searches rank poorly crowd out the best of
# either, which is all that a question in another language has.
RRF_K = 10
UNUSED_SECONDS = 7 * 86400
# Keys of `embedding` that change no vector.
NON_VECTOR_KEYS = {"api_key_env", "batch", "timeout", "price"}


@dataclass(frozen=True)
class Hit:
    base: str
    path: str
    place: str
    heading: str
    text: str

    @property
    def source(self) -> str:
        return f"{self.path}, {self.place}"


@dataclass(frozen=True)
class Document:
    path: str
    text: str
    changed: float


@dataclass(frozen=True)
class Status:
    synced: float | None
    files: list[FileRecord]
    # Passages that still lack a vector.
    unembedded: int = 0


class Base:
    def __init__(self, project: ProjectDir, name: str, spec: KnowledgeBase) -> None:
        self.name = name
        self.spec = spec
        # Set from another thread, it ends a wait for the embedding server.
        self.stop = threading.Event()
        # Told of each call to a paid embedding model: its tokens, and whether they are an estimate.
        self.on_spent: Callable[[int, bool], None] = lambda tokens, estimated: None
        self._project = project
        self._folder = project.state / "knowledge" / f"{quote(name, safe='')[:100]}-{digest(name)[:8]}"
        # An index for each definition, so that the arms of a sweep over sources or models do not undo each other.
        embedding = spec.embedding and spec.embedding.plain(exclude=NON_VECTOR_KEYS)
        self._definition = [spec.sources, spec.exclude, embedding]
        self._file = self._folder / f"v{FORMAT}-{digest(self._definition)[:16]}.db"

    @cached_property
    def _embedder(self) -> Embedder | None:
        if self.spec.embedding is None:
            return None
        from runner.knowledge.embedding import Embedder

        return Embedder(self._project, self.spec.embedding, self.stop, lambda *call: self.on_spent(*call))

    def check_free(self) -> None:
        """Refuse an embedding server that needs a key, and so may charge. model=demo never spends."""
        if self.spec.embedding and (variable := self.spec.embedding.api_key_env):
            raise UserError(
                f"model=demo never spends, and the knowledge base '{self.name}' would call its embedding model with "
                f"{variable}. To search by keyword, add knowledge.{self.name}.embedding=null."
            )

    def sync(self, progress: Progress = lambda *_: None, *, rebuild: bool = False) -> Counter[str]:
        """Update the index. Return counts of `new`, `changed` and `removed` files, and of `embedded` passages."""
        with self._sync_files(progress, rebuild) as (index, counts):
            if self._embedder:
                from runner.knowledge.vectors import sync_vectors

                counts["embedded"] = sync_vectors(index, self._embedder, progress)
            return counts

    def documents(self, since: datetime, until: datetime) -> Iterator[Document]:
        """Yield the documents added or changed in this period, oldest first, without calling the embedding model."""
        with self._sync_files(lambda *_: None, False) as (index, _):
            files = [file for file in index.files().values() if file.state == "ready"]
        with self._snapshot() as index:
            for file in sorted(files, key=lambda file: file.changed):
                if since.timestamp() <= file.changed < until.timestamp():
                    yield Document(file.path, index.text(file.path), file.changed)

    def search(self, query: str, count: int = PASSAGES) -> list[Hit]:
        """Return the best passages as of the last sync, without duplicates."""
        query = query.encode(errors="replace").decode().strip()
        if len(query) > QUERY_CHARS:  # the question is at one end or the other
            query = f"{query[: QUERY_CHARS // 2]}\n{query[-QUERY_CHARS // 2 :]}"
        if not query:
            return []
        with self._snapshot() as index:
            rankings = [keyword_search(index, query, CANDIDATES + count)]
            if self._embedder:
                from runner.knowledge.vectors import vector_search

                rankings.append(vector_search(index, self._embedder.query(query), CANDIDATES + count))
            scores: dict[int, float] = {}
            for ranking in rankings:
                for rank, key in enumerate(ranking, 1):
                    scores[key] = scores.get(key, 0) + 1 / (RRF_K + rank)
            best = sorted(scores, key=lambda key: -scores[key])[:count]
            first = "SELECT path, place, heading, text FROM passages WHERE key = ? ORDER BY path, id LIMIT 1"
            return [Hit(self.name, *row) for key in best for row in index.db.execute(first, [key])]

    def version(self) -> str:
        """Return a digest that changes whenever a search could give another result."""
        with self._snapshot() as index:
            model = self.spec.embedding and [index.get_meta("model"), self._definition[-1]]
            return digest([self.name, self.spec.description, index.get_meta("contents"), model])

    def status(self) -> Status:
        if not self._file.exists():
            return Status(None, [])
        with self._snapshot() as index:
            lacking = "SELECT count(*) FROM passages WHERE key NOT IN (SELECT key FROM vectors)"
            unembedded = index.db.execute(lacking).fetchone()[0] if self.spec.embedding else 0
            return Status(index.get_meta("synced"), list(index.files().values()), unembedded)

    @contextmanager
    def _snapshot(self) -> Iterator[Index]:
        """Open a snapshot of the index, which a concurrent sync does not change."""
        with error_context(f"knowledge base '{self.name}'"):
            if not self._file.exists():
                raise UserError(f"it has no index yet. Make it with: kb sync {self.name}")
            with open_index(self._file, self.name) as index:
                index.db.execute("BEGIN")
                yield index

    @contextmanager
    def _sync_files(self, progress: Progress, rebuild: bool) -> Iterator[tuple[Index, Counter[str]]]:
        """Lock the index against other syncs, update its files, and yield it with the counts of changes."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with error_context(f"knowledge base '{self.name}'"), ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(locked(self._folder / "lock", timeout=0.2))
                    break
                except BlockingIOError:
                    progress("waiting for another sync", 0, 0)
            found = find_files(self._project, self.spec)
            self._prepare_index(rebuild)
            index = stack.enter_context(open_index(self._file, self.name))
            yield index, sync_files(index, found, self._project.redact, progress)

    def _prepare_index(self, rebuild: bool) -> None:
        """Create a missing index from the latest, so that only differences are read and embedded. Delete old ones."""
        indexes = sorted(self._folder.glob(f"v{FORMAT}-*.db"), key=lambda path: path.stat().st_mtime)
        for path in indexes if rebuild else ():
            _delete_index(path)
        if not self._file.exists():
            with replacing(self._file) as temporary, closing(sqlite3.connect(temporary)) as db:
                if indexes and not rebuild:
                    with open_index(indexes[-1], self.name) as latest:
                        latest.db.backup(db)
                else:
                    db.executescript(SCHEMA)
                db.execute("PRAGMA journal_mode = WAL")
        for path in self._folder.glob("*.db"):
            if path != self._file and time.time() - path.stat().st_mtime > UNUSED_SECONDS:
                _delete_index(path)


def _delete_index(index: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{index}{suffix}").unlink(missing_ok=True)
