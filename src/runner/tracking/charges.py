"""What each unit of work was billed. Session logs hold neither prices nor earlier attempts, and the journal does."""

from collections import defaultdict
from dataclasses import dataclass

from runner.store.journal import Event
from runner.store.records import BUCKETS, MAIN_ROLE, Tokens, Usage
from runner.store.sessionlog import ModelCall

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Charge:
    role: str
    model: str
    is_judge: bool
    usage: Usage


def charge_of(event: Event) -> Charge:
    usage = Usage.model_validate(event["usage"])
    return Charge(event.get("role", MAIN_ROLE), event.get("model") or UNKNOWN, event["judge"], usage)


class Unmatched:
    """A unit's charges that no call in its logs has taken yet."""

    def __init__(self, charges: list[Charge]) -> None:
        self._left: dict[tuple[object, ...], list[Charge]] = defaultdict(list)
        for charge in charges:
            self._left[_key(charge.role, charge.usage.tokens)].append(charge)

    def take(self, role: str, call: ModelCall) -> Charge | None:
        """Take the charge for a call: the latest that fits, since the logs are those of the last attempt."""
        fitting = self._left.get(_key(role, call.tokens))
        return fitting.pop() if fitting else None

    def groups(self) -> list[list[Charge]]:
        """Return what is left, by role and model."""
        found = defaultdict(list)
        for charge in (charge for charges in self._left.values() for charge in charges):
            found[charge.role, charge.model].append(charge)
        return list(found.values())


def _key(role: str, tokens: Tokens) -> tuple[object, ...]:
    return role, *(getattr(tokens, bucket) for bucket in BUCKETS)
