"""Rows from the data files that users bring: CSV, JSON and JSONL."""

import csv
import io
import json
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.limits import DATA_BYTES
from runner.text import read_text

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 200


def read_rows(path: Path, name: str | None = None) -> list[Any]:
    """The file's rows. `name` gives the format by its ending, and stands for the file in errors."""
    name = name or path.name
    parsers = {
        ".csv": parse_csv,
        ".tsv": parse_csv,
        ".json": _parse_json,
        ".jsonl": _parse_jsonl,
        ".ndjson": _parse_jsonl,
    }
    parse = parsers.get(Path(name).suffix.lower())
    if parse is None:
        raise UserError(f"{name}: cannot read this kind of file as rows. Save it as {', '.join(parsers)}.")
    return list(parse(read_text(path, DATA_BYTES, name), name))


def parse_csv(text: str, name: str) -> list[dict[str, str]]:
    """One mapping per row, by the header. Blank rows, empty columns and titles above the header are dropped."""
    csv.field_size_limit(DATA_BYTES)
    if declared := re.match(r'"?sep=(.)"?\n', text):
        text = text[declared.end() - 1 :]
    delimiter = declared[1] if declared else max(DELIMITERS, key=lambda candidate: _fit(text, candidate))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(cell.strip() for cell in row)]
    if not rows:
        raise UserError(f"{name} is empty. It needs a header row and data.")
    _refuse_open_quote(text, delimiter, name)
    start = _header_index([row for _, row in rows[:SAMPLE_ROWS]])
    header = rows[start][1]
    columns = [(index, title) for index, title in enumerate(header) if title]
    if repeated := [title for title, count in Counter(title for _, title in columns).items() if count > 1]:
        raise UserError(f"{name}, line {rows[start][0]}: the column '{repeated[0]}' appears twice. Rename one.")
    records = []
    for line, row in rows[start + 1 :]:
        # An untitled first column is the row number that pandas and R write.
        stray = any(cell and (index >= len(header) or not header[index]) for index, cell in enumerate(row) if index)
        if stray or len(row) <= columns[-1][0]:
            raise UserError(
                f"{name}, line {line}: this row does not fit the header's {len(columns)} columns. "
                f"Quote values that hold {delimiter!r}, give every column a title, and remove notes from the table."
            )
        if row != header:
            records.append({title: row[index] for index, title in columns})
    return records


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many sample rows this delimiter cuts into the same number of cells, and into how many."""
    rows = islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), SAMPLE_ROWS)
    widths = [len(row) for row in rows if row]
    width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
    return (count if width > 1 else 0), width


def _header_index(rows: list[list[str]]) -> int:
    """The first row that fills more than one cell: a title fills one."""
    filled = [sum(map(bool, row)) for row in rows]
    is_table = Counter(map(len, rows)).most_common(1)[0][0] > 1
    return next((index for index, count in enumerate(filled[:-1]) if count > 1), 0) if is_table else 0


def _refuse_open_quote(text: str, delimiter: str, name: str) -> None:
    """A quote that never closes would swallow the rest of the file into one cell."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for _ in reader:
            line = reader.line_num
    except csv.Error as error:
        raise UserError(
            f'{name}, line {line + 1}: a quote is out of place. Write "" for a quote in a value.'
        ) from error


def _parse_json(text: str, name: str) -> list[Any]:
    try:
        rows = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}. For one value a line, name the file .jsonl.") from error
    if not isinstance(rows, list):
        raise UserError(f"{name} must hold a JSON list of items.")
    return rows


def _parse_jsonl(text: str, name: str) -> list[Any]:
    import jsonlines

    try:
        return list(jsonlines.Reader(text.split("\n")).iter(skip_empty=True, allow_none=True))
    except jsonlines.InvalidLineError as error:
        raise UserError(f"{name}, line {error.lineno}: not valid JSON. Write one whole JSON value a line.") from error
