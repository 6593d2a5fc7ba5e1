"""Numbers, tables and messages as the terminal shows them."""

import json
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.store.records import MemberRecord, Usage

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Remove control characters, so that a model's or a tool's text cannot drive the terminal."""
    return _CONTROL.sub("", text)


def eprint(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def program() -> str:
    """Return the program's name as the user typed it."""
    return "dsh-runner" if Path(sys.argv[0]).name == "dsh-runner" else "python -m runner"


def format_cost(amount: float | None) -> str:
    return "unpriced" if amount is None else f"${amount:.4f}" if 0 < amount < 1 else f"${amount:.2f}"


def format_usage(usage: Usage) -> str:
    return f"{usage.tokens.total:,} tokens, {format_cost(usage.cost_usd)}" + " (estimated)" * usage.estimated


def usage_cells(usage: Usage) -> tuple[str, str]:
    """Format tokens and cost for a table, with a ~ before an estimate."""
    mark = "~" * usage.estimated
    return f"{mark}{usage.tokens.total:,}", mark * (usage.cost_usd is not None) + format_cost(usage.cost_usd)


def format_context(member: MemberRecord) -> str:
    return f"{member.cache_hit_rate:.0%} cached, peak context {member.peak_context:,}"


def format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def print_json(value: object) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=1))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print plain columns that line up in Chinese too, and that `grep` and `awk` can read."""
    from rich.cells import cell_len

    lines = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
