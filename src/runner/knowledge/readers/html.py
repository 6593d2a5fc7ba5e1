"""Web pages, by the lines of their source."""

from html.parser import HTMLParser
from pathlib import Path

from runner.knowledge.passages import Section
from runner.knowledge.readers.outline import Outline, filled, row_text
from runner.knowledge.readers.plain import LINES, text_of

UNSEEN = {"script", "style", "template", "noscript", "svg", "nav"}
HEADINGS = {"title": 0, **{f"h{level}": level for level in range(1, 7)}}
BLOCKS = {
    *("address", "article", "aside", "blockquote", "body", "br", "caption", "dd", "details", "div", "dt", "figcaption"),
    *("footer", "form", "header", "hr", "li", "main", "ol", "option", "p", "pre", "section", "summary", "ul"),
}


def read_html(path: Path) -> list[Section]:
    page = _Page()
    page.feed(text_of(path))
    page.close()
    page.end_table()
    return page.outline.sections


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.outline = Outline(lambda _: LINES)
        self._unseen: list[str] = []
        self._in_pre = False
        self._level: int | None = None
        # Line number -> its text, of the block that is being read.
        self._block: dict[int, list[str]] = {}
        # The line on which each row starts, and the text of its cells.
        self._rows: list[tuple[int, list[list[str]]]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("main", "article", "h1") and self._unseen == ["nav"]:
            self._unseen.clear()  # the menu was never closed
        self._unseen += [tag] if tag in UNSEEN else []
        if self._unseen:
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
        if self._unseen:
            if tag in self._unseen:
                self._unseen.remove(tag)
        elif tag == "table":
            self.end_table()
        elif tag in HEADINGS or tag in BLOCKS or tag in ("td", "th"):
            self._separate()
            self._in_pre &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if self._unseen:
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
        if rows := [row for row in rows if filled(row[1])]:
            self.outline.table([(n, row_text(cells)) for n, cells in rows], [filled(cells) for _, cells in rows])
        self._rows, self._level = [], None
