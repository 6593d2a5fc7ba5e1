"""Rows from the data files that users bring: CSV, JSON, JSONL, Excel and Parquet."""

import csv
import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.frames import parquet_rows
from runner.limits import DATA_BYTES, DATA_CELLS, DATA_LINES, ITEMS, MB
from runner.text import decode, read_text

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 200
GZIP, WORKBOOKS, PARQUET = ".gz", (".xlsx", ".xlsm"), (".parquet", ".pq")
LFS_POINTER = b"version https://git-lfs"
NOT_JSON = "JSON has double quotes, and no comments, trailing commas or Markdown fences."
DIGIT = re.compile(r"\d")
LINE = re.compile(r".*\n|.+")
LIST_START, LIST_COMMA = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")
NOTE = re.compile(r"(sources?|notes?|updated|exported|注|备注|说明|(数据)?来源|制表人?)\s*[:：]|[*※©]", re.IGNORECASE)
SUMMARY = re.compile(r"((grand )?total|sum|average|avg|mean|合计|总计|平均[值分]?)[:：]?", re.IGNORECASE)


# The line that a row ends on, and its cells.
Row = tuple[int, list[str]]


def read_rows(path: Path, name: str | None = None, most: int | None = None, sheet: str | None = None) -> list[Any]:
    """Read the file's rows, refusing over `most`. `name` gives the format, and names the file in errors."""
    name = name or path.name
    if sheet is not None and not name.lower().endswith(WORKBOOKS):
        raise UserError(f"{name} has no sheets. Remove `sheet`.")
    if name.lower().endswith((*WORKBOOKS, *PARQUET)):
        return _binary_rows(path, name, most or ITEMS, sheet)
    # Ending -> the parser, a scan that keeps no item, and a character that lies between any two items.
    formats = {
        ".csv": (_csv_items, _scan_csv, "\n"),
        ".tsv": (_csv_items, _scan_csv, "\n"),
        ".json": (_parse_json, _scan_json, ","),
        ".jsonl": (_parse_jsonl, _scan_jsonl, "\n"),
        ".ndjson": (_parse_jsonl, _scan_jsonl, "\n"),
    }
    if (ending := Path(name.lower().removesuffix(GZIP)).suffix) not in formats:
        raise UserError(
            f"{name}: cannot read this kind of file as rows. Save it as {', '.join(formats)}, .xlsx or .parquet."
        )
    parse, scan, separator = formats[ending]
    text = read_data(path, name)
    # Counted first, since parsed rows take many times their size on disk.
    if most is not None and text.count(separator) >= most:
        for _ in islice(scan(text, name), most, None):
            raise UserError(f"{name} has over {most:,} items, which is the limit. Split it.")
    return list(parse(text, name))


def _binary_rows(path: Path, name: str, most: int, sheet: str | None) -> list[Any]:
    try:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise UserError("it is a Git LFS pointer, and not the data. Run `git lfs pull`.")
        if name.lower().endswith(PARQUET):
            return parquet_rows(path, most)
        from runner.workbook import table_rows  # openpyxl is slow to import

        rows = table_rows(path, sheet, most + SAMPLE_ROWS)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    except Exception as error:  # what a parser raises for a damaged file is not limited to any list
        cause = " ".join(str(error).split())[:120]
        raise UserError(f"{name} is damaged, or is no {Path(name).suffix} file ({cause}). Save it again.") from error
    if len(rows) == most + SAMPLE_ROWS or len(items := _sheet_items(rows, name)) > most:
        raise UserError(f"{name} has over {most:,} items, which is the limit. Split it.")
    return items


def _sheet_items(written: list[Row], name: str) -> list[dict[str, str]]:
    """Read a sheet as the CSV file that it would be saved as, wherever on it the table lies."""
    if not written:
        raise UserError(f"{name} is empty. It needs a header row and data.")
    rows = [(line, [_trimmed(cell) for cell in cells]) for line, cells in written]
    used = {index for _, cells in rows for index, cell in enumerate(cells) if cell}
    left, right = min(used), max(used) + 1
    if len(rows) * (right - left) > DATA_CELLS:
        raise UserError(f"{name} is over the limit of {DATA_CELLS:,} cells. Delete what lies far to the right.")
    rows = [(line, (cells + [""] * (right - len(cells)))[left:right]) for line, cells in rows]
    start = _header_index([cells for _, cells in rows[:SAMPLE_ROWS]])
    return _only_items(_records(rows[start], rows[start + 1 :], name), name)


def read_data(path: Path, name: str) -> str:
    text = _unpacked(path, name) if name.lower().endswith(GZIP) else read_text(path, DATA_BYTES, name)
    if not text.strip():
        raise UserError(f"{name} is empty. It needs at least one item.")
    # A short row takes many times its size once it is parsed.
    if text.count("\n") > DATA_LINES:
        raise UserError(f"{name} has over {DATA_LINES:,} lines, which is the limit. Split it.")
    return text


def _unpacked(path: Path, name: str) -> str:
    try:
        with gzip.open(path) as file:
            data = file.read(DATA_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        fix = f"Download it again, or if it is already unpacked, take {GZIP} off its name."
        raise UserError(f"cannot unpack {name}: {error}. {fix}") from error
    if len(data) > DATA_BYTES:
        raise UserError(f"{name} is over the limit of {DATA_BYTES // MB} MB once it is unpacked. Split it.")
    return decode(data, name)


def summary_label(rows: list[dict[str, str]]) -> str | None:
    """Return the last row's label if it is a total: a word that no other row has, followed only by figures."""
    label, *rest = [cell for cell in rows[-1].values() if cell]
    only_figures = rest and all(cell == "-" or DIGIT.search(cell) for cell in rest)
    is_summary = len(rows) > 1 and SUMMARY.fullmatch(label) and only_figures
    return label if is_summary and not any(label in row.values() for row in rows[:-1]) else None


def _csv_items(text: str, name: str) -> list[dict[str, str]]:
    return _only_items(parse_csv(text, name), name)


def _only_items(rows: list[dict[str, str]], name: str) -> list[dict[str, str]]:
    if label := summary_label(rows):
        raise UserError(f"{name}: the last row, '{label}', looks like a summary. Delete it, or move an item up.")
    first, *rest = rows[-1].values()
    if rest and not any(rest) and len(rows) > 1 and NOTE.match(first):
        raise UserError(f"{name}: the last row, '{first[:40]}', looks like a note. Delete it, or move an item up.")
    if _holds_units(rows):
        raise UserError(f"{name}: the first row below the header looks like units. Delete it.")
    return rows


def _holds_units(rows: list[dict[str, str]]) -> bool:
    """Whether the first row has words only above columns of figures, and starts with nothing."""
    first, *rest = rows[:SAMPLE_ROWS]
    if not rest or next(iter(first.values())):
        return False
    nonempty = [title for title, cell in first.items() if cell]
    return all(not DIGIT.search(first[title]) and all(DIGIT.search(row[title]) for row in rest) for title in nonempty)


def parse_csv(text: str, name: str) -> list[dict[str, str]]:
    """Return one mapping per row, by the header. Drop blank rows, empty columns and titles above the header."""
    delimiter, header, rows = split_csv(text, name)
    return _records(header, list(rows), name, f" quote values that hold {delimiter!r},")


def _records(header_row: Row, rows: list[Row], name: str, more_advice: str = "") -> list[dict[str, str]]:
    header_line, header = header_row[0], [title.strip() for title in header_row[1]]
    columns = [(index, title) for index, title in enumerate(header) if title]
    # pandas and R write the index as an untitled first column. Row numbers say nothing, and names do.
    if not header[0] and any(_is_name(row[0]) for _, row in rows):
        columns.insert(0, (0, "name"))
    if repeated := [title for title, count in Counter(title for _, title in columns).items() if count > 1]:
        raise UserError(f"{name}, line {header_line}: the column '{repeated[0]}' appears twice. Rename one.")
    records = []
    for line, row in rows:
        stray = any(cell and (index >= len(header) or not header[index]) for index, cell in enumerate(row) if index)
        if stray or len(row) <= columns[-1][0]:
            raise UserError(
                f"{name}, line {line}: this row does not fit the {len(columns)} titles on line {header_line}. Use one "
                f"header row that titles every column,{more_advice} and remove notes."
            )
        if not _repeats_header(header, row) and any(row[index] for index, _ in columns):
            records.append({title: row[index] for index, title in columns})
    if not records:
        raise UserError(f"{name} has a header and no data.")
    return records


def _repeats_header(header: list[str], row: list[str]) -> bool:
    """Whether the row repeats the header, as in joined files. In a single column, a value may equal it."""
    return row == header and any(header[1:])


def _is_name(cell: str) -> bool:
    return bool(cell) and not cell.isdigit()


def _scan_csv(text: str, name: str) -> Iterator[Any]:
    """Yield one value for each row that `parse_csv` makes an item of."""
    _, (_, header), rows = split_csv(text, name)
    index_only, named = 0, bool(header[0])
    for _, row in rows:
        if _repeats_header(header, row):
            continue
        named = named or _is_name(row[0])
        if named or any(row[1:]):
            yield row
        else:
            index_only += 1
    # These are items only if their column turns out to hold names.
    yield from range(index_only if named else 0)


def split_csv(text: str, name: str) -> tuple[str, Row, Iterator[Row]]:
    """Return the delimiter, the header, and the rows below it, which are read on demand."""
    csv.field_size_limit(DATA_BYTES)
    if declared := re.match(r'"?sep=(.)"?\n', text):
        text = text[declared.end() - 1 :]
    delimiter = declared[1] if declared else max(DELIMITERS, key=lambda candidate: _delimiter_score(text, candidate))
    rows = _nonempty_rows(text, delimiter, name)
    sample = list(islice(rows, 1))
    if not sample:
        raise UserError(f"{name} is empty. It needs a header row and data.")
    if sample[0][1][0].startswith("```"):
        raise UserError(f"{name}, line {sample[0][0]}: remove the Markdown fence (```) around the table.")
    sample += islice(rows, SAMPLE_ROWS - 1)
    start = _header_index([row for _, row in sample])
    return delimiter, sample[start], chain(sample[start + 1 :], rows)


def _lines(text: str) -> Iterator[str]:
    """Iterate over the lines without copying the whole text, as StringIO and split would."""
    return (match[0] for match in LINE.finditer(text))


def _nonempty_rows(text: str, delimiter: str, name: str) -> Iterator[Row]:
    # Strict, since a quote that never closes would take the rest of the file into one cell.
    reader, line = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True, strict=True), 0
    try:
        for row in reader:
            line = reader.line_num
            if any(cells := [_trimmed(cell) for cell in row]):
                yield line, cells
    except csv.Error as error:
        raise UserError(
            f'{name}, line {line + 1}: a quote is out of place. Write "" for a quote in a value.'
        ) from error


def _trimmed(cell: str) -> str:
    """Strip a cell, unless it may be code, whose indentation and last line end matter."""
    bare = cell.strip()
    return cell if "\n" in bare or (bare and cell.endswith("\n") and cell.startswith(("  ", "\t"))) else bare


def _delimiter_score(text: str, delimiter: str) -> tuple[int, int]:
    """Score a delimiter: how many sample rows it cuts into the same number of cells, and into how many."""
    rows = islice(csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True), SAMPLE_ROWS)
    widths = [len(row) for row in rows if row]
    width, count = Counter(widths).most_common(1)[0] if widths else (0, 0)
    return (count if width > 1 else 0), width


def _header_index(rows: list[list[str]]) -> int:
    """Find the first row that fills more than one cell. A title fills one, or two as in `Date: | May`."""
    if len(rows[0]) == 2 and not rows[0][0]:  # one column beside an index
        return 0
    is_wide = any(sum(map(bool, row)) > 2 for row in rows)
    nonempty = [sum(map(bool, row)) - (is_wide and row[0].endswith((":", "："))) for row in rows]
    is_table = Counter(map(len, rows)).most_common(1)[0][0] > 1
    return next((index for index, count in enumerate(nonempty[:-1]) if count > 1), 0) if is_table else 0


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"the key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' appears twice")
    return found


# Python and pandas write NaN for a missing number.
_JSON = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=lambda _: None)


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


def _scan_json(text: str, name: str) -> Iterator[Any]:
    """Yield the list's items up to the first error, which is left for `_parse_json` to report."""
    before = LIST_START.match(text)
    with suppress(ValueError, RecursionError):
        while before:
            item, end = _JSON.raw_decode(text, before.end())
            yield item
            before = LIST_COMMA.match(text, end)


def _scan_jsonl(text: str, name: str) -> Iterator[Any]:
    import jsonlines

    lines = (line.removesuffix("\n") for line in _lines(text))
    try:
        yield from jsonlines.Reader(lines, loads=_loads).iter(skip_empty=True, allow_none=True)
    except jsonlines.InvalidLineError as error:
        cause = getattr(error.__cause__, "msg", error.__cause__)
        hint = "For one list, name the file .json." if str(error.line).startswith("[") else NOT_JSON
        raise UserError(f"{name}, line {error.lineno}: not one whole JSON value ({cause}). {hint}") from error


def _parse_jsonl(text: str, name: str) -> list[Any]:
    rows = list(_scan_jsonl(text, name))
    if len(rows) == 1 and isinstance(rows[0], list):
        raise UserError(f"{name} holds one list, not an item a line. Name the file .json.")
    return rows
