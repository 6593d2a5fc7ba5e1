"""Excel workbooks, by sheet and cells."""

from pathlib import Path

from openpyxl import load_workbook
from openpyxl.utils import get_column_letter

from runner.knowledge.limits import check_length
from runner.knowledge.passages import Section
from runner.knowledge.readers.outline import cell_table
from runner.office import check_archive
from runner.workbook import sheet_rows


def read_sheets(path: Path) -> list[Section]:
    check_archive(path)
    with path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sections, size = [], 0
        for sheet in book.worksheets:
            rows = {}
            for number, written in sheet_rows(sheet, file, shows_formulas=True):
                cells = [cell.strip() for cell in written]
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
