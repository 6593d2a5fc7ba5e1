"""`match` with `as: choice`: which lettered options a reply chooses."""

import re
from collections.abc import Iterator
from itertools import pairwise

from runner.scoring.markers import Found, Sentences, is_negated, marked, readable

Choices = frozenset[str]

_LETTER = r"(?<![\w\\°/.^-])(?<!\w')(?:[A-Z]{1,10}|(?<=\()[a-z](?=\)))(?![\w+#=]|['-]\w|\.[A-Za-z]\.)"
_JOINT = r"[ *$)\]'\"]{0,4}(?:,? ?(?:and|or)\b(?: maybe| possibly)?|[,，、&/ 和与及或]|或者|还是)[ *$(\['\"]{0,4}"
_OPTION = r"(?:[Oo]ptions? |[Cc]hoices? |选项 ?)"
# Several letters in a row are one answer.
_GROUP = re.compile(rf"{_LETTER}(?:(?:{_JOINT}{_OPTION}?\(?){_LETTER.replace('°/', '°')}){{0,25}}", re.ASCII)
_LEAD_IN = re.compile(
    r"(?:[\s*`\"'$(\[{:【「]|(?:options?|choices?|letter|both|either|probably|clearly|therefore|likely|most)\b|选项|选|是|为)*",
    re.ASCII | re.IGNORECASE,
)
_LOWER_CASE = re.compile(r"[a-z](?:(?:, ?| and )[a-z]){0,9}(?=[ *\"']*(?:[)\n]|\.(?!\S)|\Z))")
_OR = re.compile(r"\bor\b|或|还是|/")
# "(A) Paris or (B) Lyon"
_ALTERNATIVE = re.compile(r"[^\n。;]{0,60}?(?:\bor|或者?)(?: maybe)? ?\(?[A-J](?:\)|\.|$)", re.ASCII | re.MULTILINE)
_ALL_OPTIONS = re.compile(r"A([.)]).{1,60}?\bB\1.{1,60}?\bC\1", re.ASCII)
_NEXT_WORD = re.compile(r" (?!(?:is|because|since|and|or)\b)[A-Za-z]")
# "B, and C is close"
_OWN_CLAUSE = re.compile(r" (?:is|has|was|does|would|lacks|fails)\b")
_OPTION_LINE = re.compile(r"^[ *(-]{0,4}([A-Z])[.):、]\** ?\S", re.MULTILINE)
_LETTER_LINES = re.compile(r"(?:[ *(-]{0,4}[A-Z][ *.)]{0,4}(?:\n+|\Z)){2,26}")
_ENDS_LABEL = re.compile(r"[ *$\]\"']*(?:[.):\n,，。】]|\Z)")
_CHOOSES = re.compile(
    r"(?:(?:\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)|\bmy choice is)(?: option| choice)?"
    r"|(?<!不)(?<!不能)(?<!不应)选择?(?:选项)?)[ :*$(]{0,4}\Z",
    re.ASCII,
)
_IS_RIGHT = re.compile(
    r"[ *$)]{0,4}(?:(?:is|are) (?:the )?(?:correct|right|best|answer)|(?:选?项)?是?(?:正确|符合题意))"
)
_IS_WRONG = re.compile(
    r"[ *$)]{0,4}(?:(?:is|are)(?:n't| not| wrong| incorrect| false)|(?:选?项)?[是都均]?(?:错|不正确|不对|不符))"
)
_NAMES_A_THING = re.compile(r"(?:\b(?:vitamin|plan|type|point|grade|part|figure|table) |维生素|点)\Z", re.IGNORECASE)


def expected(text: str) -> Choices | None:
    """Read "B", "(b)", "AC", "A, C" or "B. Paris"."""
    text = readable(text)
    found = _opening(text)
    return found.value if found and (_is_alone(found, text) or _OPTION_LINE.match(text)) else None


def given(reply: str) -> Found[Choices] | None:
    text = readable(reply)
    for marker in marked(text):
        if found := _opening(marker.text):
            return found
        if marker.is_enclosed:
            return Found(marker.text, None) if marker.text else None
        if marker.is_label and not text.endswith("A: ", 0, marker.start):  # that may be the option A
            return _unmarked(text[marker.start :])
    return _unmarked(text)


def is_same(one: Choices, other: Choices) -> bool:
    return one == other


def _is_alone(found: Found[Choices], text: str) -> bool:
    return found.text in text and not re.search(r"[\w?]", text.rpartition(found.text)[2])


def _opening(text: str) -> Found[Choices] | None:
    """Read the choice that the text starts with."""
    start = len(_LEAD_IN.findall(text[:100])[0])
    if lower := _LOWER_CASE.match(text, start):
        return Found(lower[0], frozenset(re.findall(r"\b[A-Z]\b", lower[0].upper())))
    group = _GROUP.match(text, start)
    if not group or not (found := _choices(text, group)) or _IS_WRONG.match(text, group.end()):
        return None
    if _ALTERNATIVE.match(text, group.end()) or _ALL_OPTIONS.match(text, start):
        return Found(text.partition("\n")[0], None)
    if found.value and _OPTION_LINE.match(text):  # several options, each on a line with its words
        letters = _OPTION_LINE.findall(text.partition("\n\n")[0])
        return Found(", ".join(letters), frozenset(letters)) if len(letters) > 1 else found
    return found


def _choices(text: str, group: re.Match[str]) -> Found[Choices] | None:
    """Read a group of letters, up to the first that is a word: "I", the article "A", or a name such as DNA."""
    letters, end = "", group.start()
    for each in re.finditer(r"\b(?:[A-Z]+|[a-z])\b", group[0], re.ASCII):
        start, stop = group.start() + each.start(), group.start() + each.end()
        opens_sentence = not re.search(r"[a-z,] \(?\Z", text[max(0, start - 3) : start])
        is_word = (each[0] == "I" or (each[0] == "A" and opens_sentence)) and _NEXT_WORD.match(text, stop)
        is_name = len(each[0]) > 1 and (each[0] == "AI" or max(each[0]) > "J" or len(set(each[0])) < len(each[0]))
        follows_comma = re.search("[,，]", text[end:start]) and not _OR.search(text, end, start)
        opens_clause = follows_comma and (_OWN_CLAUSE.match(text, stop) or _IS_WRONG.match(text, stop))
        if is_word or is_name or opens_clause:
            break
        letters, end = letters + each[0].upper(), stop
    written = text[group.start() : end]
    return Found(written, None if _OR.search(written) else frozenset(letters)) if letters else None


def _unmarked(text: str) -> Found[Choices] | None:
    """Return the choice that has the last line to itself, is chosen in so many words, opens the reply, or is last."""
    if _LETTER_LINES.fullmatch(text):
        return Found(text, frozenset(re.findall("[A-Z]", text)))
    if (last := _opening(line := text.rpartition("\n")[2])) and _is_alone(last, line):
        return last
    mentions = list(_mentions(text))
    for start, found in reversed(mentions):
        if _CHOOSES.search(text, max(0, start - 40), start):
            return found
    listed = _listed(text, mentions)
    first = _opening(text)
    if first and not (mentions and mentions[0][0] in listed):
        after = text.partition(first.text)[2]
        if _ENDS_LABEL.match(after):
            return first
    rest = [(start, found) for start, found in mentions if start not in listed and max(found.value or "A") <= "J"]
    if right := [found for start, found in rest if _IS_RIGHT.match(text, start + len(found.text))]:
        values = [found.value for found in right if found.value]
        return Found(
            ", ".join(each.text for each in right), Choices().union(*values) if len(values) == len(right) else None
        )
    # Without a marker, AB is more often a line or a name than two choices.
    rest = [(start, found) for start, found in rest if not re.search("[A-Z]{2}", found.text)]
    bold = [(start, found) for start, found in rest if text.endswith(("**", "**("), 0, start)]
    return (bold if len(bold) == 1 else rest)[-1][1] if rest else None


def _mentions(text: str) -> Iterator[tuple[int, Found[Choices]]]:
    """Yield the choices that are neither asked about nor ruled out, with their places."""
    sentences = Sentences(text)
    for group in _GROUP.finditer(text):
        start, found = group.start(), _choices(text, group)
        if not found or is_negated(text, start) or _IS_WRONG.match(text, start + len(found.text)):
            continue
        if not sentences.is_question(start) and not _NAMES_A_THING.search(text, max(0, start - 10), start):
            yield start, found


def _listed(text: str, mentions: list[tuple[int, Found[Choices]]]) -> set[int]:
    """Return the places of letters that label options in order, as where a reply repeats the question."""
    labels = [
        (start, found.text.upper())
        for start, found in mentions
        if len(found.text) == 1 and re.match(r"\**[.):、]\**(?: ?[^\s.,])", text[start + 1 : start + 9])
    ]
    pairs = [(one, other) for one, other in pairwise(labels) if ord(other[1]) == ord(one[1]) + 1]
    return {start for pair in pairs for start, _ in pair}
