"""The items of a fan-out: which of their fields a task reads, and the keys that name them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from runner.graph.references import check_templates, task_templates
from runner.graph.templates import as_text, references
from runner.spec.base import digest
from runner.spec.task import Check, Task

# None stands for all of them.
Fields = frozenset[str] | None
_ID_FIELD = re.compile(
    r"((task|question|problem|instance|unique|sample|example|item|case)_?)?id|u?uid|qid|编号|题号", re.I
)
_USABLE = re.compile(r"\w[\w-]{0,39}")


def fields_in(templates: Iterable[str]) -> Fields:
    found = [reference[1:] for template in templates for reference in references(template) if reference[0] == "item"]
    return frozenset(path[0] for path in found) if all(found) else None


def union(parts: Iterable[Fields]) -> Fields:
    found: frozenset[str] = frozenset()
    for part in parts:
        if part is None:
            return None
        found |= part
    return found


def check_fields(check: Check) -> Fields:
    """Name the fields that a check reads. A function is offered the whole item."""
    return None if check.uses.function else fields_in(template for _, template in check_templates(check))


def work_fields(task: Task) -> Fields:
    """Name the fields that decide a task's work. If it reads none, only the whole item tells two apart."""
    others = ("checks.", "scores.", "when", "until")
    own = fields_in(template for key, template in task_templates(task) if not key.startswith(others))
    return union([own, *map(check_fields, task.checks.values())]) or None


def item_sources(task: Task) -> set[str]:
    """Name the tasks that a fan-out gets its items from."""
    found = (references(template) for key, template in task_templates(task) if key.startswith("for_each"))
    return {reference[1] for each in found for reference in each if reference[0] == "tasks"}


def select(item: Any, fields: Fields) -> Any:
    if fields is None or not isinstance(item, dict):
        return item
    return {name: value for name, value in item.items() if name in fields}


def own_id(item: Any) -> Any:
    return next((item[key] for key in ("id", "key", "name") if key in item), None) if isinstance(item, dict) else None


def key_items(
    items: list[Any], fields: Fields, earlier: Iterable[tuple[str, Any]], redact: Callable[[str], str]
) -> dict[str, Any]:
    """Give each item a key, in order. A key comes from the item's id or else its `fields`, and not from its place.

    An item that is among the `earlier` keys and items keeps the key that it had.
    """
    known: dict[str, list[str]] = defaultdict(list)
    stem_of = partial(_stem, fields=fields, id_field=_id_field(items), redact=redact)
    for key, item in sorted(earlier, key=lambda pair: (len(pair[0]), pair[0]), reverse=True):
        known[stem_of(item)].append(key)
    stems = [stem_of(item) for item in items]
    kept = [known[stem].pop() if known.get(stem) else None for stem in stems]
    taken = {key.lower() for key in kept if key}  # in lower case, because keys become folder names
    found: dict[str, Any] = {}
    copies: Counter[str] = Counter()
    for item, stem, old in zip(items, stems, kept, strict=True):
        key = old or stem
        while not old and key.lower() in taken:
            copies[stem] += 1
            key = f"{stem}-{copies[stem] + 1}"
        taken.add(key.lower())
        found[key] = item
    return found


def _id_field(items: list[Any]) -> str | None:
    """Find a field such as `task_id` that tells all the items apart."""
    if not items or not all(isinstance(item, dict) for item in items):
        return None
    names = (name for name in items[0] if _ID_FIELD.fullmatch(str(name)))
    return next((name for name in names if len({as_text(item.get(name)) for item in items}) == len(items)), None)


def _stem(item: Any, fields: Fields, id_field: str | None, redact: Callable[[str], str]) -> str:
    label = item
    if isinstance(item, dict):
        label = item.get(id_field) if (own := own_id(item)) in (None, "") else own
        label = re.sub(r"[/.:]", "-", label) if isinstance(label, str) else label
    if isinstance(label, str | int) and _USABLE.fullmatch(str(label)):
        return str(label)
    read = select(item, fields)
    if isinstance(item, dict) and label in (None, ""):
        # Keys are never masked, so they may not hold the start of a secret.
        label = redact(max((value for value in read.values() if isinstance(value, str)), key=len, default=""))
    words = re.sub(r"\W+", "-", label[:200]).strip("-")[:24].rstrip("-") if isinstance(label, str) else ""
    return "-".join(filter(None, [words, digest(read)[:8]]))


def sample(items: dict[str, Any], size: int | None, seed: int) -> dict[str, Any]:
    """Draw items at random, and keep their order. Every arm draws the same, and a larger sample holds a smaller one."""
    if size is None:
        return items
    drawn = set(shuffled(items, seed)[:size])
    return {key: item for key, item in items.items() if key in drawn}


def shuffled(items: dict[str, Any], seed: int) -> list[str]:
    """Return the items' keys in a random order, which is the same in every arm."""
    # Not by the key, which depends on the fields that an arm reads. Equal draws keep the items' order.
    field = _telling_field(list(items.values()))
    draws = {key: digest([seed, item if field is None else as_text(item.get(field))]) for key, item in items.items()}
    return sorted(items, key=draws.__getitem__)


def _telling_field(items: list[Any]) -> str | None:
    """Find the id, or else the first field that tells nearly all items apart. Other fields may then change freely."""
    if not items or not all(isinstance(item, dict) for item in items):
        return None
    names = sorted(items[0], key=lambda name: not _ID_FIELD.fullmatch(str(name)))
    return next((n for n in names if len({as_text(item.get(n)) for item in items}) >= 0.95 * len(items)), None)
