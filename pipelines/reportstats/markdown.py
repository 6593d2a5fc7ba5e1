"""Markdown tables and lists of names."""

from collections.abc import Sequence
from typing import Any

MAX_TEXT_CHARS = 100


def cell(value: Any, digits: int = 4) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
    return "-" if value is None else " ".join(str(value).split()).replace("|", "\\|") or "(blank)"


def table(rows: list[list[Any]], digits: int = 4) -> str:
    lines = [f"| {' | '.join(cell(value, digits) for value in row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:], ""])


def section(title: str, *parts: str) -> str:
    return "\n".join([f"### {cell(title)}\n", *parts])


def short(text: str) -> str:
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[: MAX_TEXT_CHARS // 2]}…{text[-MAX_TEXT_CHARS // 2 :]}"


def listed(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{cell(short(name))}'" for name in names[:most]) + more
