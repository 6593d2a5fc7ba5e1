"""Text in, unit vectors out, from a server or a local model."""

import re
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.base import digest
from runner.spec.knowledge import Embedding

Vectors = NDArray[np.float32]
OnSpent = Callable[[int, bool], None]
# A pattern of model ids -> what those models expect before a query and before a passage.
PREFIXES = {
    r"qwen3-embedding|e5.*instruct": ("Instruct: Find the passages that answer this question\nQuery:", ""),
    r"(^|[/-])e5-(small|base|large)": ("query: ", "passage: "),
    r"nomic-embed-text": ("search_query: ", "search_document: "),
}


class Embedder:
    def __init__(self, project: ProjectDir, spec: Embedding, stop: threading.Event, on_spent: OnSpent) -> None:
        known = next((each for pattern, each in PREFIXES.items() if re.search(pattern, spec.id.lower())), ("", ""))
        self._query_prefix = known[0] if spec.query_prefix is None else spec.query_prefix
        self._passage_prefix = known[1] if spec.passage_prefix is None else spec.passage_prefix
        self._id = spec.id
        self._embed = _provider(project, spec, stop, on_spent)
        self.batch = spec.batch
        # What decides a passage's vector. Moving a server to another address does not.
        self.identity = digest([spec.id, spec.pooling, self._passage_prefix])

    def query(self, text: str) -> Vectors:
        vector: Vectors = self._vectors([self._query_prefix + text])[0]
        return vector

    def passages(self, texts: list[str]) -> Vectors:
        return self._vectors([self._passage_prefix + text for text in texts])

    def _vectors(self, texts: list[str]) -> Vectors:
        answer = self._embed(texts)
        try:
            vectors = np.asarray(answer, np.float32)
        except TypeError, ValueError:
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not (np.isfinite(vectors).all() and vectors.any(1).all()):
            raise UserError(f"{self._id} did not give one vector for each text. Check that it is an embedding model.")
        unit: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit


def _provider(
    project: ProjectDir, spec: Embedding, stop: threading.Event, on_spent: OnSpent
) -> Callable[[list[str]], Any]:
    if spec.provider != "onnx":
        from runner.knowledge.embedding.remote import RemoteModel

        return RemoteModel(project, spec, stop, on_spent).embed
    try:
        from runner.knowledge.embedding.local import load_local_model
    except ImportError as error:
        raise UserError("the provider onnx needs an extra. Install it with: pip install 'dsh-runner[onnx]'") from error
    folder = project.locate(spec.id)
    return load_local_model(folder if folder.is_dir() else spec.id, spec.pooling).embed
