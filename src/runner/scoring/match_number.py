"""`match` with `as: number`: which number a reply gives as its answer, and when two numbers are the same."""

import re
from fractions import Fraction

from runner.numerals import Numeral, numerals, only_numeral, plain
from runner.scoring.markers import Found, Marked, Sentences, is_negated, marked, readable

# What floating point leaves over, as in 0.1 + 0.2.
RELATIVE_ERROR = Fraction(1, 10**14)
# The significant digits that a decimal needs to stand for a fraction such as 1/3.
MIN_DIGITS = 3


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII | re.IGNORECASE)


_HEDGING = r"(?:about|around|approximately|roughly|exactly|maybe|perhaps|possibly|probably|simply|just|either|between)"
_LEAD_IN = _pattern(
    rf"(?:[\s*`\"'$(\[{{:=≈~]|{_HEDGING}\b|(?:therefore|thus|indeed|usd|rmb|us|rs)\b\.?|[a-z] ?="
    r"|大约|大概|约|等于|是|为|共)*"
)
_UNIT = r"[ *$]{0,3}(?:(?!or\b|and\b|to\b)(?P<unit>[a-z°]{1,15}\b|(?:(?![或还到至])[一-鿿]){1,3}))?"
_OR = _pattern(rf"{_UNIT}[ *,，(]{{0,3}}(?:or\b|或者?|还是|也可能是|也许是)(?: {_HEDGING}| it is|是)?[ *$]{{0,4}}")
_LIST = _pattern(r"[*$]{0,2}(?: ?[、~]|,? and |,| to |[一-鿿]?[到至]|和)[ *$]{0,4}|-")
_OPERATOR = _pattern(r"[ )}]{0,3}(?:[-+×÷/^±]|(?<!\*)\*(?!\*)|x(?= ?[\d$]))[ ({√]{0,3}|\}\{|\(")
_EQUATION = _pattern(r"[^=≈\n,;，。]{0,100}?[=≈][ *$]{0,4}")
_CONTINUES = _pattern(r"(?: ?[a-z]{1,15})?[ )]{0,3}(?:[=≈+×÷/^]|[-*x] ?[\d$(])")
_IN_FORMULA_BEFORE = _pattern(r"(?:[√^_][({]?|[π)}a-z]/|\\[a-z]{2,5}[ {]|\}\{)\Z")
_IN_FORMULA_AFTER = _pattern(r" ?[√π]|\^|\}\{|!\s*[=/]|[a-z] ?[-+] ?\d|[a-z]\d")
_BOUND = _pattern(r"(?:(?:more|less|fewer|greater) than|[≤≥]|(?<![->])[<>]|大于|小于|超过|不到)[ *]{0,3}\Z")
# As in "step 2" and "cm^2".
_NO_QUANTITY = _pattern(r"(?:\b(?:step|question|problem|part|case|method) |步骤 ?|(?:m|ft|in|s)\^)\Z")
_LIST_MARK = _pattern(r"(?m)^[ #*(]{0,8}(\d{1,2})(?:[.)]\*{0,2} +|、)(?=[^\s\d])")
_ASIDE = _pattern(r"\([^()\n]{1,100}\)|\[\d{1,3}\]")
# A last sentence in brackets, or a last line that checks the result.
_AFTERTHOUGHT = _pattern(
    r"(?<=[.!。\n])\s{0,4}(?:\([^()\n]{1,200}\)|\**(?:check|verification|验算|检验|验证)\**:[^\n]{1,200})[.。]?\Z"
)
_BOLD = _pattern(r"\*\*[^*\n]{1,100}\*\*")
_STATES = _pattern(r"(?:\b(?:is|are|was|were|be|equals|it's|exactly|only)|[=是为有共剩]|等于|剩下)[ *]{0,3}\Z")
_MEASURE_WORD = (
    "(?:分钟|角(?![形函板])|小时|公里|公斤|千[克米]"
    "|[个只人名位元块天年月周岁次本张条件辆台种倍秒米克斤吨升度页支头棵颗])"
)
_COUNTS = _pattern(_MEASURE_WORD)
_ENDS_CLAUSE = _pattern(rf"{_MEASURE_WORD}?[ *$\"']{{0,3}}(?:[\n.,;!)，。、或]|\Z)")
_PRONOUN = _pattern(r" (?:of|that|which|who|thing|way|I|you|we)\b")


def expected(text: str) -> Numeral | None:
    """Read a number, which may have a unit."""
    if numeral := only_numeral(text):
        return numeral
    text = readable(text)
    found = [each for each in numerals(text) if not each.is_spelled or not each.start]
    if len(found) != 1 or not _LEAD_IN.fullmatch(text, 0, found[0].start) or not _is_number(text, found[0]):
        return None
    return _answer_at(text, found, 0).value


def given(reply: str) -> Found[Numeral] | None:
    if numeral := only_numeral(reply):
        return Found(plain(reply).strip(), numeral)
    text = readable(reply)
    for marker in marked(text):
        if found := _opening_number(marker):
            return found
        if marker.is_enclosed:
            return Found(marker.text, None) if marker.text else None
        if marker.is_label:
            paragraph, _, _ = (rest := text[marker.start :]).partition("\n\n")
            is_sentence = Sentences(paragraph).span(0)[1] >= len(paragraph.rstrip(".。!* "))
            return (_last_number(paragraph) if is_sentence else None) or _last_number(rest)
    first, second, *_ = [*filter(str.strip, text.split("\n", 4)), "", ""]
    if (numeral := only_numeral(first)) and not only_numeral(second):  # the answer, and then its explanation
        return Found(numeral.text, numeral)
    afterthought = _AFTERTHOUGHT.search(text)
    return (afterthought and _last_number(text[: afterthought.start()])) or _last_number(text)


def _opening_number(marker: Marked) -> Found[Numeral] | None:
    """Read the number that follows a marker at once, or else the result of the sum that does."""
    text = marker.text
    if _LIST_MARK.match(text) and re.search(r"\n\W*2[.)、]", text):
        return None
    found = list(numerals(text := text.partition("\n")[0]))
    if not found or not _LEAD_IN.fullmatch(text, 0, found[0].start) or not _is_number(text, found[0]):
        return _last_number(text) if marker.is_enclosed and "=" in text else None
    index, places = 0, {each.start: index for index, each in enumerate(found)}
    while _CONTINUES.match(text, found[index].end):
        equation = _EQUATION.match(text, found[index].end)
        if not equation or equation.end() not in places:
            break
        if text[equation.start() : equation.end()].strip() == "≈":  # the exact value, and then its rounding
            break
        index = places[equation.end()]
    return None if text.startswith("?", found[index].end) else _answer_at(text, found, index)


def _last_number(text: str) -> Found[Numeral] | None:
    """Return the last number that is asserted. In its sentence, one in bold comes first and one in brackets last."""
    found, sentences = [each for each in numerals(text) if _is_number(text, each)], Sentences(text)
    numbering = {mark.start(1) for mark in _LIST_MARK.finditer(text)}
    has_digits = any(not each.is_spelled and each.start not in numbering for each in found)
    start = 0
    candidates: list[int] = []
    for index, each in reversed(list(enumerate(found))):
        if each.start < start:
            break
        if each.value is None or each.start in numbering or sentences.is_question(each.start):
            continue
        if _precedes(_NO_QUANTITY, text, each) or is_negated(text, each.start):
            continue
        if not (each.is_spelled and has_digits) or _precedes(_STATES, text, each):
            start = sentences.span(each.start)[0]
            candidates.append(index)
    if not candidates:
        return None
    bold, asides = (
        {place for span in pattern.finditer(text, start) for place in range(*span.span())}
        for pattern in (_BOLD, _ASIDE)
    )
    best = max(candidates, key=lambda index: (found[index].start in bold, found[index].start not in asides, index))
    return _answer_at(text, found, best)


def _precedes(pattern: re.Pattern[str], text: str, numeral: Numeral) -> bool:
    return bool(pattern.search(text, max(0, numeral.start - 20), numeral.start))


def _is_number(text: str, numeral: Numeral) -> bool:
    """Tell a number in words from a word that only has one in it, such as "no one", 一下 or 十分."""
    if not numeral.is_spelled:
        return True
    is_stated = not text[: numeral.start].strip(" *$\"'") if numeral.start < 5 else False
    is_stated = is_stated or _precedes(_STATES, text, numeral)
    stands_alone = is_stated and bool(_ENDS_CLAUSE.match(text, numeral.end))
    if numeral.text.isascii():
        is_one = numeral.text.lower() == "one"
        return not is_one or stands_alone or (numeral.start > 0 and is_stated and not _PRONOUN.match(text, numeral.end))
    if text.endswith(("第", "周", "星期"), 0, numeral.start):
        return False
    if numeral.text == "一" or (numeral.value is None and not _COUNTS.match(text, numeral.end)):
        return stands_alone
    return stands_alone or len(numeral.text) > 1 or bool(_COUNTS.match(text, numeral.end))


def _answer_at(text: str, found: list[Numeral], index: int) -> Found[Numeral]:
    """Return a numeral as the answer. It has no value if it is one of several, a bound, or part of a formula."""
    numeral = found[index]
    for left, right in zip(found[max(0, index - 1) : index + 1], found[max(1, index) : index + 2], strict=False):
        if _are_joined(text, left, right):
            return Found(text[left.start : right.end], None)
    is_inexact = _precedes(_BOUND, text, numeral) and not text.endswith(">>", 0, numeral.start)
    if is_inexact or _precedes(_IN_FORMULA_BEFORE, text, numeral) or _IN_FORMULA_AFTER.match(text, numeral.end):
        return Found(text[max(0, numeral.start - 12) : numeral.end + 12].strip(), None)
    return Found(numeral.text, None if numeral.value is None else numeral)


def _are_joined(text: str, left: Numeral, right: Numeral) -> bool:
    if _OPERATOR.fullmatch(text, left.end, right.start):
        return True
    if is_same(left, right):
        return False
    if either := _OR.fullmatch(text, left.end, right.start):
        # "120 minutes, or 2 hours" is one answer.
        other = _pattern(_UNIT).match(text, right.end)
        return not (either["unit"] and other and other["unit"]) or either["unit"][0] == other["unit"][0]
    if text.endswith("from ", 0, left.start) or not _LIST.fullmatch(text, left.end, right.start):
        return False
    # In "18, 9 of them red" the comma ends a clause.
    return text[left.end : right.start] != ", " or not re.match(
        r" (?!or\b|and\b)[a-z]", text[right.end : right.end + 6]
    )


def is_same(one: Numeral, other: Numeral) -> bool:
    """Whether two numbers are equal. Beside a number with no percent sign, 25% is both 25 and 0.25."""
    if one.value is None or other.value is None:
        return False
    if one.is_percent != other.is_percent:
        percent, bare = (one, other) if one.is_percent else (other, one)
        if _is_equal(percent._replace(value=(percent.value or 0) / Fraction(100), step=percent.step / 100), bare):
            return True
    return _is_equal(one, other)


def _is_equal(one: Numeral, other: Numeral) -> bool:
    assert one.value is not None and other.value is not None
    gap, size = abs(one.value - other.value), max(abs(one.value), abs(other.value))
    for fraction, decimal in ((one, other), (other, one)):
        never_ends = fraction.value and pow(10, 4000, fraction.value.denominator)
        if never_ends and 0 < decimal.step < 1 and size >= decimal.step * 10 ** (MIN_DIGITS - 1):
            return gap <= decimal.step / 2 or gap <= size * RELATIVE_ERROR
    # Only a decimal with as many digits as a float can have its error.
    is_float = any(0 < each.step < 1 and each.step < size * RELATIVE_ERROR for each in (one, other))
    return gap <= (size * RELATIVE_ERROR if is_float else 0)
