"""One model call, and the tokens that it used."""

import time
from dataclasses import dataclass, field
from typing import Any

from runner.store.records import Tokens, estimated_tokens


@dataclass
class Call:
    """What the adapter has reported of a call so far."""

    session: str
    is_compaction: bool = False
    # When the throttle let it through.
    admitted_at: float | None = None
    # Bytes `sent` and `received`; the provider's `status`, `counts` and `error`; the harness's `usage` and `finish`.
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

    cached = count("cached_tokens", counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    return Tokens(
        input=max(0, (count("input_tokens") or count("prompt_tokens")) - cached),
        cache_read=count("cache_read_input_tokens") or cached,
        cache_write=count("cache_creation_input_tokens"),
        output=count("output_tokens") or count("completion_tokens"),
    )
