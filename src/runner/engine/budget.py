"""What model calls cost, and how much of a budget is left for them."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from runner.spec.agent import Price
from runner.spec.settings import Limits
from runner.store.records import Tokens, Usage

FRIDAY = 4
# The first calls to end are the shortest, so few are trusted: each allows this many more at once.
CALLS_PER_SAMPLE = 3
# Calls in flight may turn out this much larger than the largest so far, and still fit.
MARGIN = 2


def price_call(tokens: Tokens, price: Price | None, now: datetime | None = None, *, estimated: bool = False) -> Usage:
    """Price one call. Cache buckets without a price of their own cost as input does."""
    if price is None:
        return Usage(tokens=tokens, cost_usd=None, list_usd=None, calls=1, estimated=estimated)
    full = (
        tokens.input * price.input
        + tokens.output * price.output
        + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
    ) / 1e6
    factor = _off_peak_factor(price, now or datetime.now(UTC))
    return Usage(tokens=tokens, cost_usd=full * factor, list_usd=full, calls=1, estimated=estimated)


def _off_peak_factor(price: Price, now: datetime) -> float:
    if not price.off_peak:
        return 1
    now = now.astimezone(UTC)
    peak = now.weekday() <= FRIDAY and any(a <= now.hour < b for a, b in price.off_peak.weekday_peak_hours_utc)
    return 1 if peak else price.off_peak.factor


@dataclass(frozen=True)
class Reservation:
    """A model call that is about to be made, or is in flight."""

    id: str
    model: str
    # The call with no reply, and with the longest that the model may give.
    least: Usage
    most: Usage


@dataclass
class _Calls:
    """One model's calls, in shares of the budget."""

    in_flight: int = 0
    least: float = 0
    most: float = 0
    ended: int = 0
    largest: float = 0

    @property
    def bound(self) -> float:
        return max(self.most, self.in_flight * self.largest)

    @property
    def expected(self) -> float:
        is_known = self.in_flight <= CALLS_PER_SAMPLE * self.ended
        return min(self.bound, MARGIN * max(self.least, self.in_flight * self.largest)) if is_known else self.bound


@dataclass
class Meter:
    limits: Limits
    # What the limits are called in config.
    key: str
    # With what was used before a resume.
    spent: Usage
    seconds: float
    _models: dict[str, _Calls] = field(default_factory=lambda: defaultdict(_Calls))
    # Reservation id -> the share that its call has used so far.
    _streamed: dict[str, float] = field(default_factory=dict)

    @property
    def limits_calls(self) -> bool:
        return bool(self.limits.tokens or self.limits.usd)

    @property
    def seconds_left(self) -> float | None:
        return None if self.limits.time is None else self.limits.time - self.seconds

    @property
    def exhausted(self) -> str | None:
        if self._share(self.spent) >= 1:
            return self._used_up
        return self.out_of_time if self.seconds_left is not None and self.seconds_left <= 0 else None

    @property
    def out_of_time(self) -> str:
        return self._reached("time", self.limits.time or 0)

    def has_room(self, call: Reservation) -> bool:
        """Whether the call fits. One may always go alone, so a budget is overshot by about one call."""
        if not self._streamed or not self.limits_calls:
            return True
        self._count(call, 1)
        reserved = sum(calls.expected for calls in self._models.values())
        self._count(call, -1)
        return self._share(self.spent) + reserved <= 1

    def reserve(self, call: Reservation) -> None:
        self._count(call, 1)
        self._streamed[call.id] = 0

    def update(self, call: Reservation, so_far: Usage) -> str | None:
        """Note what a call has streamed. Returns the reason to stop, if the calls in flight have used the rest."""
        self._streamed[call.id] = share = self._share(so_far)
        self._models[call.model].largest = max(self._models[call.model].largest, share)
        is_over = len(self._streamed) > 1 and self._share(self.spent) + sum(self._streamed.values()) >= 1
        return self._used_up if is_over else None

    def release(self, call: Reservation, usage: Usage | None) -> None:
        self._count(call, -1)
        del self._streamed[call.id]
        if usage:
            calls = self._models[call.model]
            calls.ended, calls.largest = calls.ended + 1, max(calls.largest, self._share(usage))

    def _count(self, call: Reservation, sign: int) -> None:
        calls = self._models[call.model]
        calls.in_flight += sign
        calls.least += sign * self._share(call.least)
        calls.most += sign * self._share(call.most)

    def _shares(self, usage: Usage) -> dict[str, float]:
        amounts = {"tokens": usage.tokens.total, "usd": usage.cost_usd or 0}
        return {name: amount / limit for name, amount in amounts.items() if (limit := getattr(self.limits, name))}

    def _share(self, usage: Usage) -> float:
        return max(self._shares(usage).values(), default=0)

    @property
    def _used_up(self) -> str:
        shares = self._shares(self.spent)
        name = max(shares, key=shares.__getitem__)
        return self._reached(name, getattr(self.limits, name))

    def _reached(self, name: str, limit: float) -> str:
        return f"{self.key}.{name}={limit:.12g} is used up. Resume with a higher {self.key}.{name}."
