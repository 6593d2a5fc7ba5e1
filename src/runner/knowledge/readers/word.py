"""Word documents. They have no fixed pages, so a place is a paragraph under a heading, or a table's rows."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import docx
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from runner.knowledge.passages import Section, fixed_place, numbered_place, truncate
from runner.knowledge.readers.outline import MAX_TITLE_CHARS, Outline, cell_table, count_nonempty
from runner.office import check_archive

P, TABLE, ROW, CELL, TEXT, VALUE = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:t", "w:val"))
_MARKS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-", P: "\n"}
# Text that tracked changes took away, the copy of a text box that is kept for old programs, and tab stops.
_HIDDEN_TAGS = {
    *map(qn, ("w:del", "w:moveFrom", "w:pPr")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}
_BODY_TEXT = 9
OTHER_PARTS = {"footnotes": "footnotes", "endnotes": "endnotes", "header": "page header", "footer": "page footer"}


def read_word(path: Path) -> list[Section]:
    check_archive(path)
    document = docx.Document(str(path))
    levels = {style.style_id: _style_level(style) for style in document.styles}
    outline = Outline(lambda heading: numbered_place("paragraph", after=_heading_suffix(heading)))
    paragraphs = tables = 0
    for block in _outermost(document.element.body, (P, TABLE)):
        if block.tag == TABLE:
            tables += 1
            if rows := _rows(block):
                place = numbered_place("row", f"table {tables}, ", _heading_suffix(outline.nearest))
                outline.table(cell_table(place, rows, outline.path))
        elif text := _text(block):
            paragraphs += 1
            level = _own_level(block)
            level = levels.get(block.style) if level is None else level
            if level is None or level == _BODY_TEXT:
                outline.text(paragraphs, text)
            else:
                outline.heading(level, text, [(paragraphs, text)])
    for link in document.part.rels.values():
        if place_name := OTHER_PARTS.get(link.reltype.rpartition("/")[2]):
            pieces = [(0, _text(each)) for each in _outermost(parse_xml(link.target_part.blob), (P,))]
            outline.sections.append(Section(fixed_place(place_name), pieces=pieces))
    return outline.sections


def _heading_suffix(heading: str) -> str:
    return f' under "{truncate(heading, 40)}"' if heading else ""


def _outermost(element: Any, tags: tuple[str, ...]) -> Iterator[Any]:
    """Yield the outermost elements with these tags. python-docx skips content controls and tracked insertions."""
    for child in element:
        if child.tag in tags:
            yield child
        elif child.tag not in _HIDDEN_TAGS:
            yield from _outermost(child, tags)


def _text(element: Any) -> str:
    return "".join(_text_parts(element)).strip()


def _text_parts(element: Any) -> Iterator[str]:
    for child in element:
        if child.tag not in _HIDDEN_TAGS:
            yield (child.text or "") if child.tag == TEXT else _MARKS.get(child.tag, "")
            yield from _text_parts(child)


def _rows(table: Any) -> list[tuple[int, list[str]]]:
    """Return the numbered rows that have text. A vertically merged cell repeats its text in each."""
    rows: list[tuple[int, list[str]]] = []
    above: list[str] = []
    for number, row in enumerate(_outermost(table, (ROW,)), 1):
        cells: list[str] = []
        for cell in _outermost(row, (CELL,)):
            continues = cell.vMerge == "continue" and len(cells) < len(above)
            text = truncate(above[len(cells)], MAX_TITLE_CHARS) if continues else _text(cell)
            cells += [text, *[""] * (min(cell.grid_span, 64) - 1)]
        rows += [(number, cells)] if count_nonempty(cells) else []
        above = cells
    return rows


def _own_level(element: Any) -> int | None:
    level = element.find(f"{qn('w:pPr')}/{qn('w:outlineLvl')}")
    return None if level is None else int(level.get(VALUE))


def _style_level(style: Any) -> int | None:
    for _ in range(10):  # styles can be based on each other in a circle
        if style is None:
            break
        if named := re.fullmatch(r"heading (\d)|title", (style.name or "").lower()):
            return int(named[1] or 0) - 1
        if (level := _own_level(style.element)) is not None:
            return level
        style = getattr(style, "base_style", None)
    return None
