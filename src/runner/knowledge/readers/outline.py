"""Builds sections from what readers meet: headings, text and the rows of tables."""

from collections.abc import Callable, Sequence

from runner.knowledge.passages import Place, Section, truncate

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
        self._headings: list[tuple[int, str]] = []
        self._current: Section | None = None
        # Whether the open section holds only headings so far, and `path` has them whole.
        self._only_headings = False

    @property
    def path(self) -> str:
        return " > ".join(title for _, title in self._headings)

    @property
    def nearest(self) -> str:
        return self._headings[-1][1] if self._headings else ""

    def heading(self, level: int, title: str, pieces: Sequence[tuple[int, str]]) -> None:
        title = " ".join(title.split())
        is_subheading = self._only_headings and level > self._headings[-1][0]
        earlier = self.sections.pop().pieces if is_subheading else []
        parents = [each for each in self._headings if each[0] < level]
        self._headings = [*parents, (level, truncate(title, MAX_TITLE_CHARS))]
        self._current = Section(self._place(self.nearest), self.path, [*earlier, *pieces])
        self.sections.append(self._current)
        self._only_headings = len(title) <= MAX_TITLE_CHARS

    def text(self, number: int, text: str) -> None:
        if self._current is None:
            self._current = Section(self._place(self.nearest), self.path)
            self.sections.append(self._current)
        self._current.pieces.append((number, text))
        self._only_headings = self._only_headings and not text.strip()

    def table(self, section: Section) -> None:
        if self._only_headings:  # the table carries the heading
            self.sections.pop()
        self.sections.append(section)
        self._current, self._only_headings = None, False


def text_table(place: Place, rows: list[tuple[int, str]], cell_counts: Sequence[int], above: str = "") -> Section:
    """Make a section headed by the table's titles and header. `cell_counts` counts the first rows' non-empty cells."""
    counts = cell_counts[:HEADER_WITHIN]
    header = next((index for index, count in enumerate(counts) if count >= HEADER_FULLNESS * max(counts)), 0)
    titles = [truncate(text.strip(" |,;\t"), MAX_TITLE_CHARS) for _, text in rows[:header]]
    heading = " > ".join(filter(None, [above, *titles[-2:], *(text for _, text in rows[header:][:1])]))
    return Section(place, heading, rows)


def cell_table(place: Place, rows: list[tuple[int, list[str]]], above: str) -> Section:
    texts = [(number, " | ".join(" ".join(cell.split()) for cell in cells).rstrip(" |")) for number, cells in rows]
    return text_table(place, texts, [count_nonempty(cells) for _, cells in rows[:HEADER_WITHIN]], above)


def count_nonempty(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
