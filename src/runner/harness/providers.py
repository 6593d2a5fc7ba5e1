"""Converts a model to the settings of the harness's providers."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from runner.errors import UserError
from runner.harness.plugin_rows import Rows
from runner.spec.agent import Model
from runner.spec.model_rules import sent_temperature, uses_responses

# The runtime sees only the key of its own provider, under a name that it hides from shells.
KEY_VARIABLE = "RUNNER_MODEL_KEY"
DEEPSEEK_HOST = "api.deepseek.com"
APIS = {"openai": "openai-completions", "anthropic": "anthropic-messages"}
DEFAULT_CONTEXT_WINDOW = 128_000
DEFAULT_MAX_TOKENS = 8_192
DEEPSEEK_MAX_TOKENS, DEEPSEEK_CONTEXT_WINDOW = 256_000, 1_000_000
HARNESS_HEADROOM = 65_536
# The harness moves a longer tool result to a file, and under pressure shortens one of more characters.
INLINE_TOKENS, MIN_INLINE_TOKENS, PRUNED_CHARS = 12_500, 256, 8192
# The `llm-pi-ai` row keeps this much of the window unused, and in a small one lowers a reply's limit to a single token.
PI_AI_MARGIN = 4096
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def endpoint(model: Model, environ: Mapping[str, str]) -> str:
    if model.provider != "deepseek":
        # The providers add these parts themselves.
        added = r"(/v1)?(/messages)?" if model.provider == "anthropic" else "/chat/completions|/responses"
        return re.sub(f"({added})$", "", model.base_url or "", count=1)
    url = (model.base_url or environ.get("DEEPSEEK_BASE_URL") or f"https://{DEEPSEEK_HOST}").strip().rstrip("/")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UserError("DEEPSEEK_BASE_URL must start with http:// or https://. Fix it or unset it.")
    # People keep DeepSeek's OpenAI-style address in .env, and the harness speaks the Anthropic style.
    return f"https://{DEEPSEEK_HOST}/anthropic" if parts.hostname == DEEPSEEK_HOST else url


def api_key(model: Model, name: str, environ: Mapping[str, str]) -> str:
    if not model.api_key_env:
        return "unused"  # the providers insist on one
    if key := environ.get(model.api_key_env, "").strip():
        if not key.isascii() or not key.isprintable() or " " in key:
            raise UserError(f"{model.api_key_env} holds spaces, quotes or other characters that no key has. Retype it.")
        return key
    raise UserError(
        f"the model '{name}' needs a key, and {model.api_key_env} is not set. "
        f"Put {model.api_key_env}=... in .env, or try the pipeline with no key by adding model=demo."
    )


def max_output(model: Model) -> int:
    return model.max_tokens or (DEFAULT_MAX_TOKENS if model.provider in APIS else DEEPSEEK_MAX_TOKENS)


def context_window(model: Model) -> int:
    default = DEFAULT_CONTEXT_WINDOW if model.provider in APIS else DEEPSEEK_CONTEXT_WINDOW
    return model.context_window if isinstance(model.context_window, int) else default


def reserved_output(model: Model) -> int:
    """Return the room that compaction keeps for a reply. Were it the whole window, nothing would ever be compacted."""
    return max(1, min(max_output(model), context_window(model) // 4))


def limit_fields(model: Model, prompt_tokens: int, wanted: int) -> dict[str, int] | None:
    """Return the request's fields that let a reply use what room there is, where the harness would allow it less."""
    room, reserved = context_window(model) - prompt_tokens, reserved_output(model)
    if wanted <= reserved and room - PI_AI_MARGIN >= wanted + prompt_tokens // 2:
        return None
    # In steps, since the prompt's size is only an estimate.
    return dict.fromkeys(LIMIT_FIELDS, min(wanted, max(reserved, room * 7 // 8 // 256 * 256)))


def provider_rows(model: Model, url: str) -> Rows:
    shared = {"baseURL": url, "apiKeyEnv": KEY_VARIABLE, "streamIdleTimeoutMs": model.idle_timeout * 1000}
    if model.provider not in APIS:
        compaction: Rows = []
        if isinstance(model.context_window, int):
            shared |= {"defaultContextWindow": model.context_window, "models": [{"id": model.id}]}
            compaction = _compaction_rows(model.context_window)
        return [{"id": "llm-pi-ai", "disabled": True}, {"id": "llm-deepseek", "config": shared}, *compaction]
    entry: dict[str, Any] = {
        "id": model.id,
        "contextWindow": context_window(model),
        "maxTokens": max_output(model),
        "reasoningEfforts": _reasoning_efforts(model),
        **({"compat": model.compat} if model.compat else {}),
    }
    provider = {
        **shared,
        "api": "openai-responses" if uses_responses(model) else APIS[model.provider],
        "models": [entry],
    }
    return [
        {"id": "llm-deepseek", "disabled": True},
        {"id": "llm-pi-ai", "config": {"providers": {"runner": provider}}},
        *_compaction_rows(entry["contextWindow"]),
    ]


def _compaction_rows(window: int) -> Rows:
    """Scale the harness's sizes to the window. With its own, it silently never compacts a small one."""
    headroom, summary = (min(HARNESS_HEADROOM, window // share + 1) for share in (8, 4))
    rows: Rows = [{"id": "compaction-basic", "config": {"headroomTokens": headroom, "maxTokens": summary}}]
    if window // 6 < INLINE_TOKENS:
        rows.append({"id": "spill-policy", "config": {"maxInlineTokens": max(MIN_INLINE_TOKENS, window // 6)}})
    if MIN_INLINE_TOKENS <= window // 2 < PRUNED_CHARS:
        pruning = {"thresholdChars": window // 2, "headChars": window // 4, "tailChars": window // 16}
        rows.append({"id": "tool-result-pruner", "config": pruning})
    return rows


def _reasoning_efforts(model: Model) -> dict[str, str | None] | bool:
    if model.reasoning is None:
        return False
    plain_openai = model.provider == "openai" and model.compat.get("thinkingFormat", "openai") == "openai"
    levels = {level: level for level in ("minimal", "low", "medium", "high", "xhigh", "max")}
    return {"off": "none" if plain_openai else None, **levels}


def model_options(model: Model, cache_key: str) -> dict[str, Any]:
    """Return the options of the adapter's `open` command that say which model is called, and how."""
    route = {
        "provider": "runner" if model.provider in APIS else "deepseek-official",
        "model": model.id,
        "reasoningEffort": model.reasoning,
        "maxTokens": reserved_output(model) if model.max_tokens or model.context_window else None,
    }
    return {
        "model": {key: value for key, value in route.items() if value is not None},
        "request": {} if (temperature := sent_temperature(model)) is None else {"temperature": temperature},
        # OpenAI sends requests with one key to one cache. The harness would use each session's own id.
        "wire": {"sessionId": cache_key} if model.provider in APIS else {},
    }
