"""Builds sections from what readers meet: headings, text and the rows of tables."""

from collections.abc import Callable, Sequence

from runner.knowledge.passages import Place, Section, shortened

# Titles and notes may stand above a table's header.
HEADER_WITHIN = 12
# A header fills at least this share of what the fullest row near it fills.
HEADER_FULLNESS = 0.6
MAX_TITLE_CHARS = 120


class Outline:
    """A document that is read from top to bottom. `place` is given the nearest heading."""

    def __init__(self, place: Callable[[str], Place]) -> None:
        self.sections: list[Section] = []
        self._place = place
        self._above: list[tuple[int, str]] = []
        self._open: Section | None = None
        # Whether the open section holds only headings so far, and `path` has them whole.
        self._bare = False

    @property
    def path(self) -> str:
        return " > ".join(title for _, title in self._above)

    @property
    def nearest(self) -> str:
        return self._above[-1][1] if self._above else ""

    def heading(self, level: int, title: str, pieces: Sequence[tuple[int, str]]) -> None:
        title = " ".join(title.split())
        leads_here = self._bare and level > self._above[-1][0]
        earlier = self.sections.pop().pieces if leads_here else []
        self._above = [*(each for each in self._above if each[0] < level), (level, shortened(title, MAX_TITLE_CHARS))]
        self._open = Section(self._place(self.nearest), self.path, [*earlier, *pieces])
        self.sections.append(self._open)
        self._bare = len(title) <= MAX_TITLE_CHARS

    def text(self, number: int, text: str) -> None:
        if self._open is None:
            self._open = Section(self._place(self.nearest), self.path)
            self.sections.append(self._open)
        self._open.pieces.append((number, text))
        self._bare = self._bare and not text.strip()

    def table(self, rows: list[tuple[int, str]], cell_counts: Sequence[int], place: Place | None = None) -> None:
        if self._bare:  # the table carries the heading
            self.sections.pop()
        self.sections.append(table(place or self._place(self.nearest), rows, cell_counts, self.path))
        self._open, self._bare = None, False


def table(place: Place, rows: list[tuple[int, str]], cell_counts: Sequence[int], above: str = "") -> Section:
    """Make a section headed by the table's titles and header. `cell_counts` has each row's non-empty cells."""
    counts = cell_counts[:HEADER_WITHIN]
    header = next((index for index, count in enumerate(counts) if count >= HEADER_FULLNESS * max(counts)), 0)
    titles = [shortened(text.strip(" |,;\t"), MAX_TITLE_CHARS) for _, text in rows[:header]]
    heading = " > ".join(filter(None, [above, *titles[-2:], *(text for _, text in rows[header:][:1])]))
    return Section(place, heading, rows)


def row_text(cells: Sequence[str]) -> str:
    return " | ".join(" ".join(cell.split()) for cell in cells).rstrip(" |")


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
