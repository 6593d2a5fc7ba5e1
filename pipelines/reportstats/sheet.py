"""Reads a table of results into columns, without the rows that hold no results."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pipelines.reportstats.figures import UNITS, is_missing, is_value
from pipelines.reportstats.titles import stated
from runner.errors import UserError
from runner.tables import SAMPLE_ROWS, parse_csv, read_data, split_csv, summary_label

UNITS_LABEL = re.compile(r"(?i)\W*(units?|单位)\W*")
UNIT = re.compile(
    rf"(?i){UNITS}|n|count|percent|pp|ratio|fraction|score|(milli)?seconds?|minutes?|hours?|[kmb]|[μµun]s|chars?|words?"
    r"|百分比|[条题字]|[(\[（].*[)\]）]|\S+ ?/ ?[^\d\s]+|\S+/1[km] ?\w*|0 ?[-–~] ?(1|5|10|100)"
)
MEAN = re.compile(r"(?i)mean|avg|average|平均值?|均值")
STATISTIC = re.compile(rf"{MEAN.pattern}|median|min|max|count|n|var")

Columns = dict[str, list[str]]


@dataclass
class Sheet:
    name: str
    columns: Columns
    units: dict[str, str]  # by title, from a row of units
    left_out: list[str]

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))


def read_sheet(path: Path, name: str) -> Sheet:
    if Path(name).suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl"):
        raise UserError(f"{name} is not a CSV file. Save it as CSV.")
    rows, left_out = parse_csv(_with_one_header(read_data(path, name), name), name), []
    while label := summary_label(rows):
        left_out.append(f"the row '{label}'")
        rows.pop()
    units: dict[str, str] = {}
    # A row of dashes stands for units too, or is a rule below the header.
    if len(rows) > 1 and all(is_missing(cell) or not cell.strip("-:=") for cell in rows[0].values()):
        left_out.append("a row without values")
        rows.pop(0)
    for end in (0, -1):
        if len(rows) > 1 and (found := _units(rows[end], rows[1:SAMPLE_ROWS] if end == 0 else rows[-SAMPLE_ROWS:-1])):
            units |= found
            left_out.append("the row of units")
            rows.pop(end)
    return Sheet(name, {title: [row[title] for row in rows] for title in rows[0]}, units, left_out)


def _with_one_header(text: str, name: str) -> str:
    """Joins a header to a row of `mean` and `std` below it, as pandas and spreadsheets write them."""
    delimiter, (first, header), rows = split_csv(text, name)
    below = list(islice(rows, 2))
    if len(below) < 2 or len(below[0][1]) != len(header) or "\n" in "".join(header):
        return text
    (last, statistics), (line, third) = below
    words = [word for word in statistics if word]
    if not any(map(MEAN.fullmatch, words)) or not all(map(_is_statistic, words)):
        return text
    # A merged cell fills only its first column.
    spanning = [next(filter(None, header[at::-1]), "") for at in range(len(header))]
    joined = [f"{top} {word}" if word else own for top, own, word in zip(spanning, header, statistics, strict=True)]
    # pandas puts the titles of the index on a third row.
    if len(third) == len(joined) and not any(title and cell for title, cell in zip(joined, third, strict=True)):
        joined, last = [title or cell for title, cell in zip(joined, third, strict=True)], line
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter, lineterminator="").writerow(joined)
    lines = text.split("\n", last)
    # Blank lines keep the line numbers in errors true.
    return "\n".join([*lines[: first - 1], written.getvalue(), *[""] * (last - first), *lines[last:]])


def _is_statistic(word: str) -> bool:
    uncertainty = stated(word)
    return bool(STATISTIC.fullmatch(word) or (uncertainty and not uncertainty.stem and word not in ("-", "+")))


def _units(row: dict[str, str], others: list[dict[str, str]]) -> dict[str, str]:
    """The row's units by title, if it is a row of units. A named row of other words is a result, such as `OOM`."""
    numeric = [title for title in row if _holds_figures([other[title] for other in others])]
    units = {title: row[title] for title in numeric if not is_missing(row[title])}
    labels = [cell for title, cell in row.items() if title not in numeric and not is_missing(cell)]
    if any(map(UNITS_LABEL.fullmatch, labels)) and sum(map(is_value, units.values())) < len(units):
        return units
    # `n` also means no, and `(3)` is a negative number.
    words = [cell for cell in units.values() if not is_value(cell)]
    if not words or any(is_value(cell) and cell.lower() != "n" for cell in units.values()):
        return {}
    return units if not labels or all(map(UNIT.fullmatch, words)) else {}


def _holds_figures(cells: list[str]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return sum(map(is_value, present)) * 2 > len(present)


def spelled_alike(cells: list[str]) -> list[str]:
    """Labels that differ only in case, width, spacing or a full stop get their most common spelling."""
    first: dict[str, str] = {}
    usual = {
        cell: first.setdefault(" ".join(unicodedata.normalize("NFKC", cell).casefold().split()).rstrip(".。"), cell)
        for cell, _ in Counter(cells).most_common()
    }
    return [usual[cell] for cell in cells]
