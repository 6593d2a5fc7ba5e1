"""Embeddings from Ollama, or from any server that speaks OpenAI's protocol."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.knowledge import Embedding
from runner.store.records import estimated_tokens

OLLAMA = "http://127.0.0.1:11434"
CONNECT_SECONDS = 10
POLL_SECONDS = 0.1
RETRY = Retry(
    total=5,
    connect=1,
    read=1,
    backoff_factor=0.5,
    status_forcelist=(429, 502, 503, 504),
    allowed_methods=None,
    raise_on_status=False,
    # It may name an hour.
    respect_retry_after_header=False,
)


class RemoteModel:
    def __init__(
        self, project: ProjectDir, spec: Embedding, stop: threading.Event, on_spent: Callable[[int, bool], None]
    ) -> None:
        self._on_spent = on_spent if spec.is_paid else lambda *_: None
        self._spec = spec
        self._stop = stop
        self._is_ollama = spec.provider == "ollama"
        base = spec.base_url or OLLAMA
        if self._is_ollama:
            self._url = base.removesuffix("/api/embed").removesuffix("/v1") + "/api/embed"
        else:
            self._url = base.removesuffix("/embeddings") + "/embeddings"
        self._http = requests.Session()
        self._http.mount(urlsplit(base).scheme + "://", HTTPAdapter(max_retries=RETRY))
        # A proxy that is set for the internet cannot reach this machine.
        self._http.trust_env = urlsplit(base).hostname not in ("127.0.0.1", "localhost", "::1")
        if spec.api_key_env:
            key = project.environ.get(spec.api_key_env, "").strip()
            if not (key and key.isascii() and key.isprintable()):
                raise UserError(f"the embedding model needs a key. Put {spec.api_key_env}=... in .env.")
            self._http.headers["Authorization"] = f"Bearer {key}"

    def embed(self, texts: list[str]) -> Any:
        """Request the embeddings in a thread that can be abandoned, since a request cannot be interrupted."""
        answer: Future[Any] = Future()

        def run() -> None:
            try:
                answer.set_result(self._request(texts))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not wait([answer], POLL_SECONDS).done:
            if self._stop.is_set():
                raise CancelledError
        return answer.result()

    def _request(self, texts: list[str]) -> Any:
        request = {"model": self._spec.id, "input": texts, **({} if self._is_ollama else {"encoding_format": "float"})}
        try:
            reply = self._http.post(self._url, json=request, timeout=(CONNECT_SECONDS, self._spec.timeout))
        except requests.RequestException as error:
            slow = "timed out" in str(error).lower()
            start = "Start it with `ollama serve`" if self._is_ollama else "Start it"
            fix = "Raise embedding.timeout" if slow else start
            raise UserError(
                f"the embedding server at {self._url} does not answer ({type(error).__name__}). "
                f"{fix}, or correct embedding.base_url."
            ) from error
        if not reply.ok:
            body = " ".join(reply.content[:300].decode(errors="replace").split())
            raise UserError(f"{self._url} answered {reply.status_code}: {body} {self._hint(reply.status_code)}")
        try:
            answer = reply.json()
            counts = answer.get("usage") or {}
            reported = counts.get("total_tokens") or counts.get("prompt_tokens") or answer.get("prompt_eval_count")
            self._on_spent(int(reported or estimated_tokens(sum(len(text.encode()) for text in texts))), not reported)
            if self._is_ollama:
                return answer["embeddings"]
            return [each["embedding"] for each in sorted(answer["data"], key=lambda each: each.get("index", 0))]
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{self._url} gave no embeddings. Check embedding.provider and base_url.") from error

    def _hint(self, status: int) -> str:
        if status in (401, 403):
            return "Check the key that embedding.api_key_env names."
        if status == 404 and self._is_ollama:
            return f"Get the model with `ollama pull {self._spec.id}`."
        if status == 404:
            return "Check embedding.id, and base_url, which usually ends in /v1."
        return "Try again later." if status in (RETRY.status_forcelist or ()) else "Check embedding.id and batch."
