"""PDF files, by page."""

import re
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

import pypdfium2 as pdfium

from runner.errors import UserError
from runner.knowledge.limits import check_length
from runner.knowledge.passages import Section, fixed_place

# PDFium must never run in two threads at once.
_PDFIUM_LOCK = threading.Lock()
# What a font with no character map comes out as.
_NO_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")


def read_pdf(path: Path) -> list[Section]:
    """Read sections that never cross a page. A page with no text gives an empty one."""
    with _PDFIUM_LOCK, closing(_open(path)) as document:
        sections: list[Section] = []
        heading, size = "", 0
        bookmarks = _bookmarks(document)
        for index in range(len(document)):
            text = _page_text(document, index)
            sections += _page_sections(index + 1, text, heading, bookmarks.get(index, []))
            heading = sections[-1].heading
            check_length(size := size + len(text))
    if not any(section.text for section in sections):
        raise UserError("no page has text, so it is probably a scan. Run OCR on it, for example with ocrmypdf.")
    return sections


def _page_sections(number: int, text: str, heading: str, bookmarks: list[str]) -> list[Section]:
    """Split a page at the lines that bookmarks name. A sole bookmark that names no line heads the whole page."""
    titles = {"".join(title.split()): title for title in bookmarks if title}
    lines = [(titles.pop("".join(line.split()), None), line) for line in text.split("\n")]
    if bookmarks and not any(title for title, _ in lines):
        heading = bookmarks[0] if len(bookmarks) == 1 else ""
    sections: list[Section] = []
    for title, line in lines:
        # A heading with nothing under it goes with the next one.
        if not sections or (title and len(sections[-1].pieces) > 1):
            sections.append(Section(fixed_place(f"page {number}"), heading, is_page=True))
        sections[-1].heading = heading = title or heading
        sections[-1].pieces.append((number, line))
    return sections


def _open(path: Path) -> Any:
    try:
        return pdfium.PdfDocument(path.read_bytes())
    except pdfium.PdfiumError as error:
        if error.err_code == pdfium.raw.FPDF_ERR_PASSWORD:
            raise UserError("it has a password. Save an unprotected copy.") from error
        raise


def _bookmarks(document: Any) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for bookmark in document.get_toc():
        if target := bookmark.get_dest():
            found.setdefault(target.get_index(), []).append(bookmark.get_title().strip())
    return found


def _page_text(document: Any, index: int) -> str:
    with closing(document[index]) as page, closing(page.get_textpage()) as layer:
        # PDFium marks where a word was hyphenated.
        raw = re.sub("[\x02\ufffe]", "", layer.get_text_range()).replace("\r\n", "\n")
    text = _NO_CHARACTER.sub("", raw).strip()
    is_readable = len(text) * 2 > len(raw.strip()) and any(character.isalpha() for character in text)
    return text if is_readable else ""
