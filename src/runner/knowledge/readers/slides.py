"""PowerPoint decks, by slide."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pptx
from pptx.oxml import parse_xml
from pptx.oxml.ns import qn
from pptx.shapes.group import GroupShape

from runner.knowledge.passages import Section, fixed_place
from runner.knowledge.readers.outline import cell_table
from runner.office import check_archive


def read_slides(path: Path) -> list[Section]:
    check_archive(path)
    sections = []
    for number, slide in enumerate(pptx.Presentation(str(path)).slides, 1):
        place, shapes = fixed_place(f"slide {number}"), list(_flatten(slide.shapes))
        title = " ".join(slide.shapes.title.text.split()) if slide.shapes.title else ""
        texts = [shape.text_frame.text.replace("\v", "\n").strip() for shape in shapes if shape.has_text_frame]
        texts = [text for text in (*texts, *_smart_art(slide)) if text]
        grids = [rows for shape in shapes if (rows := _grid(shape))]
        if not (grids and texts == [title]):  # a table carries the title
            sections.append(Section(place, title, [(number, text) for text in texts]))
        for rows in grids:
            sections.append(cell_table(place, [(number, row) for row in rows], title))
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            sections.append(Section(fixed_place(f"slide {number}, notes"), title, [(number, notes.text)]))
    return sections


def _flatten(shapes: Any) -> Iterator[Any]:
    for shape in shapes:
        yield from _flatten(shape.shapes) if isinstance(shape, GroupShape) else [shape]


def _grid(shape: Any) -> list[list[str]]:
    """Return the cells of a table, or the figures behind a chart."""
    if getattr(shape, "has_table", False):
        return [[cell.text for cell in row.cells] for row in shape.table.rows]
    if not getattr(shape, "has_chart", False):
        return []
    chart = shape.chart.part.chart.element
    series = list(chart.iter(qn("c:ser")))
    points = {
        (name, column, point.get("idx")): point.findtext(qn("c:v"))
        for column, each in enumerate(series)
        for name in ("tx", "cat", "val")
        for point in each.xpath(f"c:{name}//c:pt")
    }
    labels = {index: label for (name, _, index), label in points.items() if name == "cat"}
    header = [" ".join(chart.xpath("c:chart/c:title//a:t/text()")) or "chart"]
    header += [points.get(("tx", column, "0"), "") for column in range(len(series))]
    rows = [
        [label, *(points.get(("val", c, index), "") for c in range(len(series)))] for index, label in labels.items()
    ]
    return [header, *rows]


def _smart_art(slide: Any) -> Iterator[str]:
    for link in slide.part.rels.values():
        if link.reltype.endswith("/diagramData"):
            for paragraph in parse_xml(link.target_part.blob).iter(qn("a:p")):
                yield "".join(text.text or "" for text in paragraph.iter(qn("a:t")))
