"""Names for the items of a fan-out."""

import re
from collections import Counter
from typing import Any

from runner.spec.base import digest

_USABLE = re.compile(r"\w[\w-]{0,39}")


def key_items(items: list[Any]) -> dict[str, Any]:
    """Give each item a key, in order. A key comes from its item, so it survives a change of order."""
    found: dict[str, Any] = {}
    taken: set[str] = set()  # in lower case, because keys become folder names
    copies: Counter[str] = Counter()
    for item in items:
        key = stem = _stem(item)
        while key.lower() in taken:
            copies[stem] += 1
            key = f"{stem}-{copies[stem] + 1}"
        taken.add(key.lower())
        found[key] = item
    return found


def _stem(item: Any) -> str:
    label = next((item[key] for key in ("id", "key", "name") if key in item), None) if isinstance(item, dict) else item
    if isinstance(label, str | int) and _USABLE.fullmatch(str(label)):
        return str(label)
    words = re.sub(r"\W+", "-", label).strip("-")[:24] if isinstance(label, str) else ""
    return "-".join(filter(None, [words, digest(item)[:8]]))
