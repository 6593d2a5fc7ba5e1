"""Cuts the sections of a document into passages that know their place."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from runner.knowledge.limits import HEADING_CHARS

# A passage ends at the best break before TARGET_CHARS. The last one may run on to LONGEST, so that no scrap is left.
MIN_CHARS, TARGET_CHARS, LONGEST = 300, 880, 1000
_SENTENCE = r"""(?:[。！？；][”’」』）]*|[.!?]["')\]]*(?=\s))"""
_PARAGRAPH, _LINE, _CLAUSE = r"\n[ \t]*\n", r"\n", r"[，、：]|[,;:]\s"
# Best first. On a printed page most lines end in the middle of a sentence.
BREAKS = [re.compile(each) for each in (_PARAGRAPH, _LINE, _SENTENCE, _CLAUSE, r"\s")]
PRINTED_BREAKS = [re.compile(each) for each in (_PARAGRAPH, _SENTENCE + r" *\n", _SENTENCE, _LINE, _CLAUSE, r"\s")]
_TEXT = re.compile(r"\S")

# The numbers of a passage's first and last piece -> words for where it is.
Place = Callable[[int, int], str]


@dataclass
class Section:
    """Text under one heading, in numbered pieces: lines, paragraphs or rows."""

    place: Place
    heading: str = ""
    pieces: list[tuple[int, str]] = field(default_factory=list)
    is_page: bool = False

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.pieces)


@dataclass(frozen=True)
class Passage:
    place: str
    heading: str
    text: str


def numbered_place(noun: str, before: str = "", after: str = "") -> Place:
    """Return a formatter of places such as `line 3` and `lines 3-9`."""
    return lambda first, last: before + (f"{noun} {first}" if first == last else f"{noun}s {first}-{last}") + after


def fixed_place(place: str) -> Place:
    return lambda _first, _last: place


def truncate(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def passages(section: Section) -> Iterator[Passage]:
    text, heading = section.text, truncate(section.heading, HEADING_CHARS)
    starts = list(accumulate((len(piece) + 1 for _, piece in section.pieces), initial=0))
    for start, end in _spans(text, PRINTED_BREAKS if section.is_page else BREAKS):
        first, last = (section.pieces[bisect_right(starts, offset) - 1][0] for offset in (start, end - 1))
        yield Passage(section.place(first, last), heading, text[start:end])


def _spans(text: str, breaks: list[re.Pattern[str]]) -> Iterator[tuple[int, int]]:
    end, length = 0, len(text.rstrip())
    while found := _TEXT.search(text, end):
        # Code keeps the indent of its first line.
        line = text.rfind("\n", max(end, found.start() - 80), found.start()) + 1
        start = line or found.start()
        end = length if length - start <= LONGEST else _find_break(text, start, breaks)
        yield start, start + len(text[start:end].rstrip())


def _find_break(text: str, start: int, breaks: list[re.Pattern[str]]) -> int:
    for pattern in breaks:
        if found := list(pattern.finditer(text, start + MIN_CHARS, start + TARGET_CHARS)):
            return found[-1].start() + len(found[-1][0].rstrip())
    return start + TARGET_CHARS
