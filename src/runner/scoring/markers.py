"""Finds where a reply marks its answer, as with "Answer:", `\\boxed{}` or 答案是, and where it gives none."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from runner.numerals import only_numeral, plain

# A reply is read on the event loop. Of a longer one, only this much of each end is read.
END_CHARS = 4000
# How far an answer may reach from its marker, and how many of the last markers are tried.
ANSWER_CHARS, MAX_MARKERS = 300, 20

_MARKER = re.compile(
    r"""(?=[\\<\#acfiwsnmo答【最结正故选选应不错更抱])(?:
    (?P<box>\\(?:boxed|fbox)[ ]?\{) | (?P<tag><answer>)
    | (?P<line>\#{4}(?!\#)|^A:) (?![ *]*(?:final[ ])?answer\b)
    | (?P<label>
        \banswers?[*"' ]{0,4}(?::|=|(?<!\w[ ])$(?=\n)) | 【答案】 | (?:答案|最终结果|(?<![回作解])答)[* ]{0,3}:
    )
    | (?P<phrase>
        \b(?:answers?|(?:correct|right|best)[ ](?:option|choice)s?|final[ ]result)
        (?:[ ]to[ ][^\n.?:]{1,60}?)?[* ]{1,3}(?:is|are|(?:would|should|must|will)[ ]be)\b
        | (?:答案|最终结果|正确的?选项)[* ]{0,3}(?:应该|应当|应|就)?(?:是|为|选择?)
    )
    | (?P<correction>
        \b(?:actually|wait|sorry|no|oops)[,.!: ]{1,3}(?:it's|it[ ]is|(?:it|that)[ ]should[ ]be|make[ ]that)\b
            (?=[^\n]{1,20}?(?:[.!,](?!\d)|$))
        | \bcorrection: | \bI[ ]meant?\b | \b(?:actually|wait),?(?=[ ]\S{1,20}$)
        | (?:不对|错了|抱歉)[，,.。! ]{0,3}(?:应该是|应当是|应该选|应为|应是|应选|是) | 更正[:为]
    ))""",
    re.ASCII | re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_SUPPOSED = re.compile(
    r"(?:\b(?:if|whether|suppose|assume|assuming|not think|n't think|wrong|incorrect)(?: that)?(?: the| my)? "
    r"|如果|假设|假如|若|错误的?)\Z",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"(?:(?:\bnot|n't|\bnever|\bneither|\bnor|\brather than|\binstead of|\bexcept)(?: be| equal| choose| pick)?"
    r"(?: option| choice)?|不(?:可能|会|应该?|能)?(?:是|为|等于|选)|并非|而非|排除|≠|!=)(?:选项)?[ *(]{0,4}\Z",
    re.ASCII | re.IGNORECASE,
)
_OPENING = re.compile(r"[\s:*]*")
_SENTENCE_END = re.compile(r"[\n。!?]|\.(?=[\s*\"']|\Z)")


class Found[T](NamedTuple):
    """The answer that a reply gives. It has no value if it is a hedge, a range or a formula."""

    text: str
    value: T | None


class Marked(NamedTuple):
    # What follows the marker, and where that starts in the reply.
    text: str
    start: int
    # A box or a label says that the answer follows. "The answer is" may go on in any way.
    is_label: bool
    # The text is all that the marker encloses.
    is_enclosed: bool = False


def readable(reply: str) -> str:
    """Return the part of a reply that is read, in plain characters and without the model's thinking."""
    reply = reply.rpartition("</think>")[2].strip()
    if len(reply) > 2 * END_CHARS:  # whole words only, so that no number is cut
        head = re.sub(r"^[!-~]+", "", reply[END_CHARS::-1])[::-1]
        reply = head + "\n\n" + re.sub(r"^[!-~]+", "", reply[-END_CHARS:])
    return plain(reply).replace("\r\n", "\n")


def marked(text: str) -> Iterator[Marked]:
    """Yield what the markers of `readable` text point at, the last one first."""
    for found in list(_MARKER.finditer(text))[: -MAX_MARKERS - 1 : -1]:
        start, kind = found.end(), found.lastgroup
        if kind in ("box", "tag"):
            inside = text[start : start + ANSWER_CHARS]
            inside = _braced(inside) if kind == "box" else inside.partition("</")[0]
            yield Marked(inside.strip(), start, is_label=True, is_enclosed=True)
        elif not _SUPPOSED.search(text, max(0, found.start() - 30), found.start()):
            if kind == "line" and not _is_answer_line(text[start:]):
                continue
            start += len(_OPENING.findall(text[start : start + ANSWER_CHARS])[0])
            yield Marked(text[start : start + ANSWER_CHARS], start, is_label=kind in ("label", "line"))


def _is_answer_line(rest: str) -> bool:
    """Tell `#### 18` and `A: 18` from a heading, and from the first of several options."""
    line, _, later = rest.partition("\n")
    return not later.strip() or (only_numeral(line) is not None and not later.lstrip().startswith("B:"))


def _braced(text: str) -> str:
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text


def is_negated(text: str, start: int) -> bool:
    return bool(_NEGATION.search(text, max(0, start - 30), start))


class Sentences:
    """Finds the sentence around a place in the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._ends = [-1, *(end.start() for end in _SENTENCE_END.finditer(text)), len(text)]

    def span(self, place: int) -> tuple[int, int]:
        index = bisect_left(self._ends, place)
        return self._ends[index - 1] + 1, self._ends[index]

    def is_question(self, place: int) -> bool:
        return self._text.startswith("?", self.span(place)[1])
