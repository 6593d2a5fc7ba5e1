"""One model call: what it used, and whose failure it is if it fails."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from runner.errors import AccountRefused, Outage, TaskError
from runner.spec.agent import Model
from runner.store.records import Tokens, estimated_tokens

# The harness's failure codes for a request or a reply that is itself at fault.
AGENT_CODES = ("INVALID_REQUEST", "CONTEXT_WINDOW_EXCEEDED", "EMPTY_RESPONSE", "MALFORMED_RESPONSE")
# Anthropic and DashScope report an empty balance with the status 400, and GLM with 429.
EMPTY_BALANCE = re.compile(r"(?i)credit balance is too low|arrearage|account is in good standing|余额不足|欠费")
# Gateways refuse a prompt's content with 403, or inside the stream.
CONTENT_REFUSED = re.compile(r"moderation|flagged|content.?(filter|policy)", re.IGNORECASE)


@dataclass
class Call:
    """What the adapter has reported of a call so far."""

    session: str
    # When the throttle let it through.
    admitted_at: float | None = None
    # `sent` and `received` bytes, the HTTP `status`, the provider's `counts`, and the harness's `usage` and `finish`.
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def failure(self) -> dict[str, Any] | None:
        finish = self.report.get("finish", {})
        return finish.get("failure") if finish.get("kind") == "error" else None

    @property
    def seconds(self) -> float:
        return time.monotonic() - (self.admitted_at or time.monotonic())

    def tokens(self) -> tuple[Tokens | None, bool]:
        """Return the tokens used (None if the provider did no work), and whether any count is an estimate."""
        report, is_complete = self.report, self.report.get("finish", {}).get("kind") not in (None, "error", "aborted")
        tokens = Tokens.reported(report.get("usage", {}))
        if is_complete and tokens.total:
            return tokens, False
        if not report.get("sent") or report.get("status", 200) >= 300 or report.get("unreachable"):
            return None, False
        reported, received = _tokens_from_usage(report.get("counts", {})), estimated_tokens(report.get("received", 0))
        has_input = reported.total > reported.output
        # A stream starts with an output count of a few tokens, which only its end puts right.
        has_output = reported.output > 1 and 4 * reported.output > received
        estimates = {} if has_input else {"input": estimated_tokens(report["sent"])}
        estimates |= {} if has_output else {"output": max(reported.output, received)}
        return reported.model_copy(update=estimates), bool(estimates)


def _tokens_from_usage(counts: dict[str, Any]) -> Tokens:
    """Convert the `usage` of an Anthropic or OpenAI stream."""

    def count(name: str, source: Any = counts) -> int:
        value = source.get(name) if isinstance(source, dict) else None
        return value if isinstance(value, int) and value > 0 else 0

    cached = count("cached_tokens", counts.get("prompt_tokens_details"))
    return Tokens(
        input=count("input_tokens") or max(0, count("prompt_tokens") - cached),
        cache_read=count("cache_read_input_tokens") or cached,
        cache_write=count("cache_creation_input_tokens"),
        output=count("output_tokens") or count("completion_tokens"),
    )


def model_error(failure: dict[str, Any], status: int | None, model: Model) -> TaskError:
    """Classify a failed call. The status comes first: the harness guesses some codes from the message."""
    code, message, key = failure["code"], failure["message"].rstrip("."), model.api_key_env or "api_key_env"
    kind: type[TaskError] = AccountRefused
    if status == 402 or code == "QUOTA" or EMPTY_BALANCE.search(message):
        fix = f"Top up the account behind {key}."
    elif status in (400, 413, 422) or (status in (200, 403) and CONTENT_REFUSED.search(message)):
        kind, fix = TaskError, ""
    elif status in (401, 403) or (code == "AUTH" and (status or 200) < 400):
        fix = f"Check the key in {key}."
    elif status == 404:
        fix = "Check the model's id and base_url."
    elif code in AGENT_CODES and (status or 200) < 429:
        kind, fix = TaskError, ""
    else:
        fixes = {
            "TRANSPORT": "Check the model's base_url, the network and any proxy.",
            "RATE_LIMIT": "Lower `concurrency`, or resume later.",
        }
        kind, fix = Outage, fixes.get(code, "")
    return kind(f"the call to {model.id} failed ({code}): {message}. {fix}".strip())
