"""Tells a leaderboard, with one result for each entry, from a table of samples, and names its entries."""

import re
from collections import Counter
from dataclasses import dataclass

from pipelines.reportstats import titles
from pipelines.reportstats.figures import is_value
from pipelines.reportstats.measures import Roles, is_flag
from pipelines.reportstats.sheet import Sheet, spelled_alike

# With this share of distinct names, a name that repeats is a second entry and not a second sample.
MOSTLY_DISTINCT = 0.75
MAX_NAME_CHARS = 80
LINK = re.compile(r"<a\b[^>]*>([^<]+)</a>.*|\[([^\]]+)\]\(\S+\)")


@dataclass
class Entries:
    key: list[str]  # the columns that name an entry
    names: list[str]  # one for each row
    split_by: list[str]  # the columns whose labels each get their own ranking
    numbered: int = 0  # rows that only their number tells apart


def find_entries(sheet: Sheet, roles: Roles, group_by: str, chosen: bool) -> Entries | None:
    """None for a table of samples. `group_by` may be empty, and `chosen` says that the user gave it."""
    has_errors = bool(roles.errors or roles.errors_in_cells)
    if sheet.rows < 2 and not has_errors:
        return None
    columns = [group_by] if group_by else []
    if not chosen and (has_errors or not group_by or "a rank" in roles.aside.values()):
        columns += _name_columns(sheet, roles, has_errors)
    for column in columns:
        if found := _keyed_by(column, sheet, roles, has_errors, chosen):
            return found
    return None


def _name_columns(sheet: Sheet, roles: Roles, has_errors: bool) -> list[str]:
    """The columns of text that may name entries, the likeliest first."""
    if all(is_flag(sheet.columns[title]) or set(sheet.columns[title]) <= {"0", "1"} for title in roles.measures):
        return []  # pass or fail is the result of one sample
    texts = [t for t in sheet.columns if t not in (*roles.aside, roles.metric) and _is_text(sheet.columns[t])]
    texts = [t for t in texts if not titles.WORDING.fullmatch(t) and not titles.ITEM.search(titles.plain(t))]
    # Tasks are the entries only where nothing else has a name.
    tasks = [title for title in texts if titles.TASK.search(titles.plain(title))]
    texts = [title for title in texts if title not in tasks]
    if has_errors:
        texts += sorted(tasks, key=lambda title: -len(set(sheet.columns[title])))
    named = [title for title in texts if titles.ENTRY.search(titles.plain(title))]
    others = [
        title
        for title in texts[:1]
        if (has_errors or not titles.IDENTIFIER.search(title)) and max(map(len, sheet.columns[title])) <= MAX_NAME_CHARS
    ]
    return named or others


def _keyed_by(column: str, sheet: Sheet, roles: Roles, has_errors: bool, chosen: bool) -> Entries | None:
    split_by = [roles.metric] if roles.metric else []

    def distinct(*key: str) -> int:
        return len(set(zip(*(spelled_alike(sheet.columns[title]) for title in (*key, *split_by)), strict=True)))

    names = distinct(column)
    if len(set(sheet.columns[column])) < 2 and not has_errors:
        return None
    if names == sheet.rows:
        return _named(sheet, [column], split_by)
    others = [t for t in sheet.columns if t not in (column, *split_by, *roles.aside, *roles.errors_in_cells)]
    leading = _leading(sheet, roles)
    # A seed or an item's id marks a repeat, and results differ by chance, so neither can tell entries apart.
    labels = [
        title
        for title in others
        if not titles.IDENTIFIER.search(title)
        and not titles.WORDING.fullmatch(title)
        and not titles.ITEM.search(titles.plain(title))
        and (_is_text(sheet.columns[title]) or _is_setting(title) or title in leading)
    ]
    tasks = [title for title in labels if title not in roles.measures and titles.TASK.search(titles.plain(title))]
    if has_errors:
        for key in _growing(sheet, column, [*tasks, *(title for title in labels if title not in tasks)]):
            if distinct(*key) == sheet.rows and not (chosen and distinct(*key[1:] or key) == sheet.rows):
                split = [title for title in key if title in tasks]
                return _named(sheet, [title for title in key if title not in split], [*split, *split_by])
    if chosen:
        return None
    variants = [title for title in labels if titles.VARIANT.search(titles.plain(title))]
    if names > MOSTLY_DISTINCT * sheet.rows:
        best = max(variants or labels, key=lambda title: distinct(column, title), default=column)
        return _named(sheet, [column, best] if distinct(column, best) > names else [column], split_by)
    # Where most pairs occur, the second column is a condition that every entry was tried under.
    for title in variants:
        if distinct(column, title) == sheet.rows < names * len(set(sheet.columns[title])) / 2:
            return _named(sheet, [column, title], split_by)
    return None


def _leading(sheet: Sheet, roles: Roles) -> list[str]:
    """Before the first error, the columns up to the last one of text. Numbers among these are settings."""
    order = list(sheet.columns)
    first = min(map(order.index, [*roles.errors, *roles.errors_in_cells]), default=0)
    return order[: max((at for at in range(first) if _is_text(sheet.columns[order[at]])), default=0)]


def _growing(sheet: Sheet, column: str, labels: list[str]) -> list[list[str]]:
    """Keys to try: the column with one label, then with every label that tells more rows apart."""
    key, count = [column], len(set(sheet.columns[column]))
    for title in labels:
        if (more := len(set(zip(*(sheet.columns[each] for each in (*key, title)), strict=True)))) > count:
            key, count = [*key, title], more
    return [*([column, title] for title in labels), key]


def _named(sheet: Sheet, key: list[str], split_by: list[str]) -> Entries:
    first, *rest = ([_without_link(cell) for cell in spelled_alike(sheet.columns[title])] for title in key)
    details = [", ".join(filter(None, cells)) for cells in zip(*rest, strict=True)] or [""] * sheet.rows
    names = [f"{name} ({detail})" if detail else name for name, detail in zip(first, details, strict=True)]
    places = list(zip(names, *(spelled_alike(sheet.columns[title]) for title in split_by), strict=True))
    counts = Counter(places)
    names = [f"{at[0]} (row {row})" if counts[at] > 1 else at[0] for row, at in enumerate(places, 1)]
    return Entries(key, names, split_by, sum(count for count in counts.values() if count > 1))


def _without_link(cell: str) -> str:
    return (link[1] or link[2]).strip() if (link := LINK.fullmatch(cell)) else cell


def _is_text(cells: list[str]) -> bool:
    present = set(cells) - {""}
    return sum(map(is_value, present)) * 2 < len(present)


def _is_setting(title: str) -> bool:
    return bool(titles.SETTING.search(titles.plain(title)))
