"""Keeps a vector for every passage, and finds the nearest."""

import threading
import uuid
from collections import OrderedDict

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError
from runner.knowledge.embedding import Embedder, Vectors
from runner.knowledge.index import Index
from runner.knowledge.sync import Progress
from runner.spec.base import digest

# A server can change its model and keep the name. What it makes of this text shows whether it has.
PROBE = "Is this the same model? 还是同一个模型吗？"
MIN_PROBE_SIMILARITY = 0.99
MAX_CACHED = 8

_cache_lock = threading.Lock()
_cache: OrderedDict[str, tuple[str, NDArray[np.int64], Vectors]] = OrderedDict()


def sync_vectors(index: Index, embedder: Embedder, progress: Progress) -> int:
    """Embed the passages without a vector, and return how many. Commit each batch, as it may have been paid for."""
    _reset_if_model_changed(index, embedder)
    db = index.db
    if index.get_meta("embedded") == index.get_meta("contents"):
        return 0
    query = "SELECT min(id) FROM passages WHERE key NOT IN (SELECT key FROM vectors) GROUP BY key ORDER BY 1"
    missing = db.execute(query).fetchall()
    for done in range(0, len(missing), embedder.batch):
        progress("embedding", done, len(missing))
        batch = missing[done : done + embedder.batch]
        rows = [db.execute("SELECT key, heading, text FROM passages WHERE id = ?", each).fetchone() for each in batch]
        vectors = embedder.passages([f"{heading}\n{text}".lstrip() for _, heading, text in rows])
        _check_size(index, vectors[0])
        values = [(row[0], vector.tobytes()) for row, vector in zip(rows, vectors, strict=True)]
        db.executemany("INSERT INTO vectors VALUES (?, ?)", values)
        db.commit()
    db.execute("DELETE FROM vectors WHERE key NOT IN (SELECT key FROM passages)")
    index.set_meta(embedded=index.get_meta("contents"), vectors=uuid.uuid4().hex)
    db.commit()
    return len(missing)


def _reset_if_model_changed(index: Index, embedder: Embedder) -> None:
    """Delete the vectors if the model has changed, but only once the new model has answered."""
    probe = embedder.passages([PROBE])[0]
    past = np.frombuffer(index.get_meta("probe") or b"", np.float32)
    is_similar = past.shape == probe.shape and past @ probe >= MIN_PROBE_SIMILARITY
    if index.get_meta("embedder") != embedder.identity or not is_similar:
        index.db.execute("DELETE FROM vectors")
        index.set_meta(embedder=embedder.identity, probe=probe.tobytes(), model=digest(probe.tolist()), embedded=None)
        index.db.commit()


def _check_size(index: Index, vector: Vectors) -> None:
    if vector.nbytes != len(index.get_meta("probe") or b""):
        raise UserError("the embedding model has changed since the sync began. Try again.")


def vector_search(index: Index, query: Vectors, count: int) -> list[int]:
    """Return the keys of the nearest passages, nearest first."""
    _check_size(index, query)
    keys, matrix = _load_matrix(index, len(query))
    scores = matrix @ query
    best = np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
    return [int(key) for key in keys[best[np.lexsort((best, -scores[best]))]]]


def _load_matrix(index: Index, width: int) -> tuple[NDArray[np.int64], Vectors]:
    """Return the keys and their vectors, cached until the vectors change."""
    file = index.db.execute("PRAGMA database_list").fetchone()[2]
    version = f"{index.get_meta('model')} {index.get_meta('vectors')}"
    with _cache_lock:
        if file not in _cache or _cache[file][0] != version:
            _cache.pop(file, None)
            (count,) = index.db.execute("SELECT count(*) FROM vectors").fetchone()
            keys, matrix = np.empty(count, np.int64), np.empty((count, width), np.float32)
            for row, (key, vector) in enumerate(index.db.execute("SELECT key, vector FROM vectors")):
                keys[row], matrix[row] = key, np.frombuffer(vector, np.float32)
            _cache[file] = version, keys, matrix
        _cache.move_to_end(file)
        if len(_cache) > MAX_CACHED:
            _cache.popitem(last=False)
        return _cache[file][1:]
