"""What model calls cost, and when to stop."""

from datetime import UTC, datetime

from runner.spec.agent import Price
from runner.spec.run import Limits
from runner.store.records import Tokens, Usage

FRIDAY = 4


def priced(tokens: Tokens, price: Price | None, now: datetime) -> Usage:
    """One call. Cache buckets without a price of their own cost as input does."""
    if price is None:
        return Usage(tokens=tokens, cost_usd=None, list_usd=None, calls=1)
    full = (
        tokens.input * price.input
        + tokens.output * price.output
        + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
    ) / 1e6
    factor, now = 1.0, now.astimezone(UTC)
    if price.off_peak:
        peak = now.weekday() <= FRIDAY and any(a <= now.hour < b for a, b in price.off_peak.weekday_peak_hours_utc)
        factor = 1.0 if peak else price.off_peak.factor
    return Usage(tokens=tokens, cost_usd=full * factor, list_usd=full, calls=1)


class Meter:
    def __init__(self, limits: Limits, key: str, spent: Usage, seconds: float) -> None:
        """`spent` and `seconds` are what earlier sittings used. `key` names the limits in config."""
        self.limits = limits
        self.key = key
        self.spent = spent
        self.seconds_left = None if limits.time is None else limits.time - seconds

    @property
    def exhausted(self) -> str | None:
        if self.limits.tokens and self.spent.tokens.total >= self.limits.tokens:
            return self._reached("tokens", self.limits.tokens)
        if self.limits.usd and (self.spent.cost_usd or 0) >= self.limits.usd:
            return self._reached("usd", self.limits.usd)
        return self.out_of_time if self.seconds_left is not None and self.seconds_left <= 0 else None

    @property
    def out_of_time(self) -> str:
        return self._reached("time", self.limits.time or 0)

    def _reached(self, name: str, limit: float) -> str:
        return f"{self.key}.{name}={limit:.12g} is used up. Resume with a higher {self.key}.{name}."
