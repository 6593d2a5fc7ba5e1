"""Web pages, by the lines of their source."""

from html.parser import HTMLParser
from pathlib import Path

from runner.knowledge.passages import Section
from runner.knowledge.readers.outline import Outline, cell_table, count_nonempty
from runner.knowledge.readers.plain import LINES, read_document_text

HIDDEN_TAGS = {"script", "style", "template", "noscript", "svg", "nav"}
HEADINGS = {"title": 0, **{f"h{level}": level for level in range(1, 7)}}
BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "br", "caption", "dd", "details", "div", "dt", "figcaption"),
    *("footer", "form", "header", "hr", "li", "main", "ol", "option", "p", "pre", "section", "summary", "ul"),
}


def read_html(path: Path) -> list[Section]:
    page = _PageParser()
    page.feed(read_document_text(path))
    page.close()
    page.end_table()
    return page.outline.sections


class _PageParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.outline = Outline(lambda _: LINES)
        self._hidden: list[str] = []
        self._in_pre = False
        self._level: int | None = None
        # Line number -> its text, of the block that is being read.
        self._block: dict[int, list[str]] = {}
        # The line on which each row starts, and the text of its cells.
        self._rows: list[tuple[int, list[list[str]]]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("main", "article", "h1") and self._hidden == ["nav"]:
            self._hidden.clear()  # the menu was never closed
        self._hidden += [tag] if tag in HIDDEN_TAGS else []
        if self._hidden:
            return
        if tag == "tr":
            self._end_block()
            self._rows.append((self.getpos()[0], []))
        elif tag in ("td", "th") and self._rows:
            self._rows[-1][1].append([])
        elif tag in HEADINGS:
            self.end_table()  # a table with headings in it lays the page out
            self._level = HEADINGS[tag]
        elif tag in BLOCKS:
            self._separate()
            self._in_pre |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if self._hidden:
            if tag in self._hidden:
                self._hidden.remove(tag)
        elif tag == "table":
            self.end_table()
        elif tag in HEADINGS or tag in BLOCKS or tag in ("td", "th"):
            self._separate()
            self._in_pre &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if self._hidden:
            return
        if self._rows and self._rows[-1][1]:
            self._rows[-1][1][-1].append(data)
            return
        for number, line in enumerate(data.split("\n"), self.getpos()[0]):
            self._block.setdefault(number, []).append(line)

    def _separate(self) -> None:
        if self._rows:
            self.handle_data(" ")
        self._end_block()

    def _end_block(self) -> None:
        lines = [(number, "".join(parts)) for number, parts in self._block.items()]
        pieces = [(n, text if self._in_pre else " ".join(text.split())) for n, text in lines if text.strip()]
        if pieces and self._level is not None:
            self.outline.heading(self._level, " ".join(text for _, text in pieces), pieces)
        elif pieces:
            for piece in (*pieces, (pieces[-1][0], "")):
                self.outline.text(*piece)
        self._block, self._level = {}, None if pieces else self._level

    def end_table(self) -> None:
        self._end_block()
        rows = [(number, ["".join(cell) for cell in cells]) for number, cells in self._rows]
        if rows := [row for row in rows if count_nonempty(row[1])]:
            self.outline.table(cell_table(LINES, rows, self.outline.path))
        self._rows, self._level = [], None
