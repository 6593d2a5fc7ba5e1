"""`match` with `as: text`: the words that a reply gives as its answer, and when two texts are the same."""

import re
from collections.abc import Iterator
from decimal import Decimal
from unicodedata import normalize

from runner.numerals import plain
from runner.scoring.markers import END_CHARS, Found, marked, readable

_PAIRS = {'""', "''", "``", "**", "$$", "「」", "『』", "《》", "«»", "【】"}
MAX_WRAPPINGS = 6
# 007 and 3.10 are more likely a code and a version than numbers.
_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?", re.ASCII)
_VERSION = re.compile(r"\d+\.\d*[1-9]0+")
_EXPLANATION = re.compile(r"(?<!\b[A-Z])(?<!\b[DMS][rt])\.\s|[。!]|,? (?:because|since)\b|[,，]因为")
_STATEMENT = re.compile(r"(?P<subject>[^\n,;?，。]{1,200}?)(?: is | are | was | were |'s |是)(?P<rest>[^\n?]+)")
_DOUBT = re.compile(
    r"\b(?:not|no|never|neither|nobody|if|whether|unless|doubt|wrong|incorrect|false|or|maybe)\b|n't|\. "
    r"|[不没非否错或还]|如果|假如|可能",
    re.ASCII | re.IGNORECASE,
)


def expected(text: str) -> str:
    return _bare(text)


def is_same(answer: str, wanted: str) -> bool:
    if answer != wanted and _NUMBER.fullmatch(answer) and _NUMBER.fullmatch(wanted):
        is_version = len(wanted) < 20 and _VERSION.fullmatch(wanted)
        return not is_version and Decimal(answer.replace(",", "")) == Decimal(wanted.replace(",", ""))
    return answer == wanted


def readings(reply: str, longest: int) -> Iterator[Found[str]]:
    """Yield the ways to take a reply's answer, from the widest to the narrowest. `longest` bounds what can match."""
    if len(reply) <= 2 * (END_CHARS + longest):
        yield Found(reply.strip(), _bare(reply))
    text = readable(reply)
    for answer in _parts(text):
        if answer.strip():
            yield Found(answer.strip(), _bare(answer))


def _parts(text: str) -> Iterator[str]:
    yield text
    for marker in marked(text):
        line = marker.text if marker.is_enclosed else marker.text.partition("\n")[0]
        if line.count("**") % 2:  # the bold began before the answer
            line = line.replace("**", "", 1)
        yield line
        if not marker.is_enclosed:
            yield (sentence := _EXPLANATION.split(line, maxsplit=1)[0])
            yield _complement(sentence) if marker.is_label else ""
        return
    alone = re.findall(r"^\*\*[^*\n]+\*\*[.。]?$", text, re.MULTILINE)
    yield alone[0] if len(alone) == 1 else _complement(text)


def _complement(sentence: str) -> str:
    """Return "Paris" for "The capital is Paris.", if that is all there is and nothing in it denies or doubts."""
    found = _STATEMENT.fullmatch(sentence)
    return found["rest"] if found and not _DOUBT.search(found["subject"]) else ""


def _bare(text: str) -> str:
    """Drop case, width, spacing, enclosing quotes and end punctuation, unless nothing would be left."""
    text = " ".join(normalize("NFKC", plain(text)).casefold().split())
    for _ in range(MAX_WRAPPINGS):
        inner = text.rstrip(" .,;:!?。、")
        inner = inner[1:-1].strip() if len(inner) > 2 and inner[0] + inner[-1] in _PAIRS else inner
        if inner in ("", text):
            break
        text = inner
    return text
