"""Asks a local server how large its model's window really is. No standard says how, so each server has its own way."""

import logging
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

UNKNOWN_WINDOW = 32_768
ASK_SECONDS, LOAD_SECONDS = 5, 300


def ask_window(base_url: str, model: str, key: str) -> int | None:
    """Return the window in tokens: a default if the server does not say, or None if it cannot be reached yet."""
    import requests

    root = base_url.removesuffix("/v1")
    with requests.Session() as http:
        # A proxy that is set for the internet cannot reach this machine.
        http.trust_env = urlsplit(root).hostname not in ("127.0.0.1", "localhost", "::1")
        http.headers["Authorization"] = f"Bearer {key}"
        for ask in (_llama_cpp, _vllm, _ollama, _lm_studio):
            try:
                with suppress(requests.HTTPError, ValueError, LookupError, TypeError):
                    if isinstance(window := ask(http, root, model), int) and window > 0:
                        return window
            except OSError:
                return None
    logging.getLogger(__name__).warning(
        "%s does not say how large its window is, so %d tokens are assumed. Set model.context_window.",
        root,
        UNKNOWN_WINDOW,
    )
    return UNKNOWN_WINDOW


def _get(http: Any, url: str, **query: str) -> Any:
    response = http.get(url, params=query, timeout=ASK_SECONDS)
    if response.status_code == 503:
        raise ConnectionError("the model is still loading")
    response.raise_for_status()
    return response.json()


def _llama_cpp(http: Any, root: str, model: str) -> Any:
    return _get(http, f"{root}/props", model=model)["default_generation_settings"]["n_ctx"]


def _vllm(http: Any, root: str, model: str) -> Any:
    return {each["id"]: each for each in _get(http, f"{root}/v1/models")["data"]}[model]["max_model_len"]


def _ollama(http: Any, root: str, model: str) -> Any:
    """Ollama chooses the window when it loads a model, which a request without a prompt makes it do."""
    _get(http, f"{root}/api/version")["version"]
    http.post(f"{root}/api/generate", json={"model": model}, timeout=LOAD_SECONDS).raise_for_status()
    loaded = {each["name"].removesuffix(":latest").lower(): each for each in _get(http, f"{root}/api/ps")["models"]}
    return loaded[model.removesuffix(":latest").lower()]["context_length"]


def _lm_studio(http: Any, root: str, model: str) -> Any:
    return {each["id"]: each for each in _get(http, f"{root}/api/v0/models")["data"]}[model]["loaded_context_length"]
