"""Excel workbooks, by sheet and cells."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import repeat
from pathlib import Path
from typing import IO, Any

from openpyxl import load_workbook
from openpyxl.utils import get_column_letter, range_boundaries

from runner.knowledge.limits import check_length
from runner.knowledge.passages import Section
from runner.knowledge.readers.office import check_archive
from runner.knowledge.readers.outline import cell_table

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A program that writes formulas seldom works them out.
_UNCALCULATED = re.compile(rb"</f>(<v ?/>|<v></v>|</c>)")
_LAST_ROW = 1_048_576

warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read


def read_sheets(path: Path) -> list[Section]:
    check_archive(path)
    with path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sections, size = [], 0
        for sheet in book.worksheets:
            rows = {}
            for number, cells in _rows(sheet, file):
                # Shared strings and far-off cells can make a small file into endless text.
                check_length(size := size + len(cells) + sum(map(len, cells)))
                if width := max((index for index, cell in enumerate(cells, 1) if cell), default=0):
                    rows[number] = cells[:width]
            sections += [_section(sheet.title, rows)] if rows else []
        return sections


def _section(title: str, rows: dict[int, list[str]]) -> Section:
    left = min(next(index for index, cell in enumerate(cells) if cell) for cells in rows.values())

    def place(first: int, last: int) -> str:
        right = max(len(rows.get(number, ())) for number in range(first, last + 1))
        return f'sheet "{title}", cells {get_column_letter(left + 1)}{first}:{get_column_letter(right)}{last}'

    return cell_table(place, [(number, cells[left:]) for number, cells in rows.items()], title)


def _rows(sheet: Any, file: IO[bytes]) -> Iterator[tuple[int, list[str]]]:
    """Yield the numbered rows. A vertically merged cell repeats its text in each row that is not empty."""
    # The streaming reader tells neither of merged cells nor of formulas.
    with sheet._get_source() as source:
        xml = source.read()
    merged: dict[Any, Any] = {}
    for reference in _MERGED.findall(xml):
        column, top, _, bottom = range_boundaries(reference.decode())
        merged.setdefault(top, []).append((column, bottom))
    formulas: Iterator[Any] = repeat(())
    if _UNCALCULATED.search(xml):
        formulas = _all_rows(load_workbook(file, read_only=True, keep_links=False)[sheet.title])
    open_merges: dict[int, tuple[int, str]] = {}
    for number, row, formula_row in zip(range(1, _LAST_ROW + 1), _all_rows(sheet), formulas, strict=False):
        cells = [_format_cell(cell) for cell in row]
        for index, cell in enumerate(formula_row):
            if not cells[index] and row[index].data_type == "n" and isinstance(cell.value, str):
                cells[index] = cell.value
        open_merges = {column: merge for column, merge in open_merges.items() if merge[0] >= number}
        for column, (_, text) in open_merges.items() if any(cells) else ():
            cells += [""] * (column - len(cells))
            cells[column - 1] = text
        open_merges |= {c: (bottom, cells[c - 1]) for c, bottom in merged.get(number, ()) if c <= len(cells)}
        yield number, cells


def _all_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # many programs declare a wrong size
    yield from sheet.iter_rows()


def _format_cell(cell: Any) -> str:
    """Format a cell's value as the sheet displays it, but with all of its digits."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        number_format = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
        if "%" in number_format:
            return f"{value * 100:.13g}%"
        digits = str(value) if isinstance(value, int) else f"{value:.15g}"
        return digits.zfill(len(number_format)) if set(number_format) == {"0"} else digits
    return str(value).strip()
