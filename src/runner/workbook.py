"""The cells of an Excel workbook, as text."""

import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import repeat
from pathlib import Path
from typing import IO, Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from runner.errors import UserError, unknown
from runner.limits import DATA_BYTES, DATA_CELLS, MB
from runner.office import check_archive

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# A program that writes formulas seldom works them out.
_UNCALCULATED = re.compile(rb"</f>(<v ?/>|<v></v>|</c>)")
_LAST_ROW = 1_048_576

warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read


def table_rows(path: Path, wanted: str | None, most: int) -> list[tuple[int, list[str]]]:
    """Return the first `most` rows that hold anything, from the sheet of this name or else the only one in use."""
    check_archive(path)
    with path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if wanted is None:
            shown = {title: sheet for title, sheet in sheets.items() if sheet.sheet_state == "visible"}
            used = [title for title, sheet in shown.items() if len(shown) == 1 or _has_values(sheet)]
            if len(used) > 1:
                raise UserError(f"the sheets {', '.join(used)} all hold data. Beside `file`, add `sheet: NAME`.")
            if not used:
                return []
            wanted = used[0]
        if wanted not in sheets:
            raise UserError(unknown("sheet", wanted, sheets))
        rows, count, size = [], 0, 0
        for number, cells in sheet_rows(sheets[wanted], file, shows_formulas=False):
            # Shared strings and far-off cells can make a small file into endless text.
            count, size = count + len(cells), size + sum(map(len, cells))
            if count > DATA_CELLS or size > DATA_BYTES:
                raise UserError(f"it is over the limit of {DATA_CELLS:,} cells or {DATA_BYTES // MB} MB. Split it.")
            rows += [(number, cells)] if any(map(str.strip, cells)) else []
            if len(rows) == most:
                break
        return rows


def _has_values(sheet: Any) -> bool:
    return any(cell.value is not None for row in _all_rows(sheet) for cell in row)


def sheet_rows(sheet: Any, file: IO[bytes], *, shows_formulas: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the numbered rows. A vertically merged cell repeats its text in each row that is not empty.

    A formula that was never worked out is shown, or else refused.
    """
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
                if not shows_formulas:
                    raise UserError(
                        f"the formula in {cell.coordinate} has no stored value. Open the file in a spreadsheet "
                        "program, and save it."
                    )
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
    return str(value).upper() if isinstance(value, bool) else unescape(str(value)).replace("\r\n", "\n")
