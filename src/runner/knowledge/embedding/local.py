"""Embeddings from an ONNX model in this process. It needs the extra `onnx`."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, Truncation

from runner.errors import UserError

MODEL_FILES = ("onnx/model.onnx", "model.onnx")
POOLING_FILE = "1_Pooling/config.json"
MAX_TOKENS = 512
INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class LocalModel:
    def __init__(self, folder: Path, pooling: str | None) -> None:
        model = next((folder / name for name in MODEL_FILES if (folder / name).is_file()), None)
        if model is None or not (folder / "tokenizer.json").is_file():
            raise UserError(f"{folder} needs tokenizer.json, and {' or '.join(MODEL_FILES)}. Name an ONNX export.")
        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        except Exception as error:  # neither library has a base class of its own
            raise UserError(f"cannot load the model in {folder}: {error}") from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        if set(self._inputs) - INPUTS.keys():
            raise UserError(f"{model} is no BERT-like encoder. Serve it with Ollama, or name another model.")
        declared = json.loads((folder / POOLING_FILE).read_bytes()) if (folder / POOLING_FILE).is_file() else {}
        self._pooling = pooling or ("cls" if declared.get("pooling_mode_cls_token") else "mean")

    def embed(self, texts: list[str]) -> list[Any]:
        """Embed the texts one at a time: on a CPU, padding costs more than a batch saves."""
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> Any:
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
        feed = {name: np.array([getattr(tokens, INPUTS[name])], np.int64) for name in self._inputs}
        states = self._session.run(None, feed)[0][0]
        if states.ndim == 1:  # the export pools by itself
            return states
        return states[0] if self._pooling == "cls" else states.mean(axis=0)


@lru_cache(maxsize=4)
def load_local_model(source: Path | str, pooling: str | None) -> LocalModel:
    """Load a model from a folder or a Hugging Face repository."""
    return LocalModel(source if isinstance(source, Path) else _download(source), pooling)


def _download(repository: str) -> Path:
    files = ["tokenizer.json", POOLING_FILE, *(f"{name}*" for name in MODEL_FILES)]
    problem = None
    # A copy that is here is used as it is, so that a search neither waits for the network nor meets a new version.
    for offline in (True, False):
        try:
            folder = Path(snapshot_download(repository, allow_patterns=files, local_files_only=offline))
        except Exception as error:  # the hub's errors, and those of the HTTP library under it
            problem = error
        else:
            if not offline or any((folder / name).is_file() for name in MODEL_FILES):
                return folder
    raise UserError(
        f"{repository} is no folder here, and cannot be downloaded from Hugging Face ({type(problem).__name__}). "
        "Check embedding.id. For a mirror, set HF_ENDPOINT."
    ) from problem
