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
from runner.limits import DATA_BYTES, DATA_LINES
from runner.text import read_text

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 200
NOT_JSON = "JSON has double quotes, and no comments, trailing commas or Markdown fences."
DIGIT = re.compile(r"\d")
SUMMARY = re.compile(r"((grand )?total|sum|average|avg|mean|合计|总计|平均[值分]?)[:：]?", re.IGNORECASE)


def read_rows(path: Path, name: str | None = None) -> list[Any]:
    """The file's rows. `name` gives the format by its ending, and stands for the file in errors."""
    name = name or path.name
    parsers = {
        ".csv": _csv_items,
        ".tsv": _csv_items,
        ".json": _parse_json,
        ".jsonl": _parse_jsonl,
        ".ndjson": _parse_jsonl,
    }
    parse = parsers.get(Path(name).suffix.lower())
    if parse is None:
        raise UserError(f"{name}: cannot read this kind of file as rows. Save it as {', '.join(parsers)}.")
    return list(parse(read_data(path, name), name))


def read_data(path: Path, name: str) -> str:
    text = read_text(path, DATA_BYTES, name)
    if not text.strip():
        raise UserError(f"{name} is empty. It needs at least one item.")
    # A short row takes many times its size once it is parsed.
    if text.count("\n") > DATA_LINES:
        raise UserError(f"{name} has over {DATA_LINES:,} lines, which is the limit. Split it.")
    return text


def summary_label(rows: list[dict[str, str]]) -> str | None:
    """The word that opens the last row, if that row sums up the others: the word is new, and only figures follow."""
    label, *rest = [cell for cell in rows[-1].values() if cell]
    only_figures = rest and all(cell == "-" or DIGIT.search(cell) for cell in rest)
    if len(rows) > 1 and SUMMARY.fullmatch(label) and only_figures:
        return None if any(label in row.values() for row in rows[:-1]) else label
    return None


def _csv_items(text: str, name: str) -> list[dict[str, str]]:
    rows = parse_csv(text, name)
    if label := summary_label(rows):
        raise UserError(f"{name}: the last row, '{label}', looks like a summary. Delete it, or move an item up.")
    if _holds_units(rows):
        raise UserError(f"{name}: the first row below the header looks like units. Delete it.")
    return rows


def _holds_units(rows: list[dict[str, str]]) -> bool:
    """Whether the first row has words only above columns of figures, and starts with nothing."""
    first, *rest = rows[:SAMPLE_ROWS]
    if not rest or next(iter(first.values())):
        return False
    filled = [title for title, cell in first.items() if cell]
    return all(not DIGIT.search(first[title]) and all(DIGIT.search(row[title]) for row in rest) for title in filled)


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
    if rows[0][1][0].startswith("```"):
        raise UserError(f"{name}, line {rows[0][0]}: remove the Markdown fence (```) around the table.")
    _refuse_open_quote(text, delimiter, name)
    start = _header_index([row for _, row in rows[:SAMPLE_ROWS]])
    header_line, header = rows[start]
    columns = [(index, title) for index, title in enumerate(header) if title]
    # pandas and R write the index as an untitled first column. Row numbers say nothing, and names do.
    if not header[0] and any(row[0] and not row[0].isdigit() for _, row in rows[start + 1 :]):
        columns.insert(0, (0, "name"))
    if repeated := [title for title, count in Counter(title for _, title in columns).items() if count > 1]:
        raise UserError(f"{name}, line {header_line}: the column '{repeated[0]}' appears twice. Rename one.")
    records = []
    for line, row in rows[start + 1 :]:
        stray = any(cell and (index >= len(header) or not header[index]) for index, cell in enumerate(row) if index)
        if stray or len(row) <= columns[-1][0]:
            raise UserError(
                f"{name}, line {line}: this row does not fit the {len(columns)} titles on line {header_line}. Use one "
                f"header row that titles every column, quote values that hold {delimiter!r}, and remove notes."
            )
        repeats_header = row == header and len(columns) > 1  # as in files that were joined
        if not repeats_header and any(row[index] for index, _ in columns):
            records.append({title: row[index] for index, title in columns})
    if not records:
        raise UserError(f"{name} has a header and no data.")
    return records


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many sample rows this delimiter cuts into the same number of cells, and into how many."""
    rows = islice(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), SAMPLE_ROWS)
    widths = [len(row) for row in rows if row]
    width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
    return (count if width > 1 else 0), width


def _header_index(rows: list[list[str]]) -> int:
    """The first row that fills more than one cell: a title fills one."""
    if len(rows[0]) == 2 and not rows[0][0]:  # one column beside an index
        return 0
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


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' appears twice")
    return found


# Python and pandas write NaN for a missing number.
_JSON = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=lambda _: None)


def _loads(text: Any) -> Any:
    try:
        return _JSON.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parse_json(text: str, name: str) -> list[Any]:
    try:
        rows = _loads(text)
    except ValueError as error:
        hint = "For one value a line, name the file .jsonl." if "Extra data" in str(error) else NOT_JSON
        raise UserError(f"{name} is not valid JSON: {error}. {hint}") from error
    if not isinstance(rows, list):
        raise UserError(f"{name} must hold a JSON list of items.")
    return rows


def _parse_jsonl(text: str, name: str) -> list[Any]:
    import jsonlines

    try:
        rows = list(jsonlines.Reader(text.split("\n"), loads=_loads).iter(skip_empty=True, allow_none=True))
    except jsonlines.InvalidLineError as error:
        cause = getattr(error.__cause__, "msg", error.__cause__)
        hint = "For one list, name the file .json." if str(error.line).startswith("[") else NOT_JSON
        raise UserError(f"{name}, line {error.lineno}: not one whole JSON value ({cause}). {hint}") from error
    if len(rows) == 1 and isinstance(rows[0], list):
        raise UserError(f"{name} holds one list, not an item a line. Name the file .json.")
    return rows
