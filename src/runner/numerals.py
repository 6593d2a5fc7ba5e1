"""Numbers as people and models write them: in digits, in LaTeX, and in English or Chinese words."""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from unicodedata import normalize

# Longer numbers and larger exponents are not read, so that reading one takes a bounded time.
MAX_CHARS, MAX_EXPONENT = 1000, 400

# Not NFKC, which makes 102 of 10², and a thousands mark of the comma in a Chinese sentence.
_CHARACTERS = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
_CHARACTERS |= dict(zip(map(ord, "−–‘’“”\u3000\u00a0\u2009\u202f￥⁄"), "--''\"\"    ¥/", strict=True))
_CHARACTERS |= {ord(each): " " + normalize("NFKC", each).replace("⁄", "/") for each in "¼½¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
_WIDE_THOUSANDS = re.compile(r"，(?<=[０-９]，)(?=[０-９]{3}(?![０-９]))")
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_COMMANDS = {"times": "×", "cdot": "×", "div": "÷", "approx": "≈", "pm": "±", "pi": "π", "sqrt": "√", "quad": " "}
_COMMANDS |= {"%": "%", "$": "$", " ": " ", ";": " ", "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "neq": "≠"}
_COMMANDS |= dict.fromkeys(["left", "right", "displaystyle", ",", "!", "(", ")", "[", "]"], "")
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\{,\}", ","),
        (r"\^\{?\\circ\}?", "°"),
        (r"\^\{(-?\d+)\}", r"^\1"),
        (r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm)|mbox)\{([^{}]*)\}", r"\1"),
        (r"(?<=\d)(?=\\[dt]?frac)", " "),
        (r"\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))", r"\1\2/\3\4"),
    ]
]
_COMMAND = re.compile(r"\\([a-z]+|.)")

_ONES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_TEENS = ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORDS = {word: n for n, word in enumerate(_ONES + _TEENS)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_SCALES = {"hundred": 100, "k": 1000, "thousand": 1000, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}
_HAN_DIGITS = str.maketrans("零〇一二两兩三四五六七八九", "0012223456789")
_HAN_SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}

_DECIMAL = r"(?:(?:[1-9]\d{0,2}(?:(?:,\d{3}(?!\d))+|(?: \d{3}(?![\d/]))+)|\d+)(?:\.\d+)?|(?<!\.)\.\d+)"
_SMALL = rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_ONES[1:])})\b)?|{'|'.join(_TEENS + _ONES)})\b"
_HUNDREDS = rf"(?:{_SMALL}|a(?= (?:hundred|thousand|million)\b))(?: hundred\b(?: (?:and )?{_SMALL})?)?"
_LARGE = r"(?:thousand|million|billion|trillion)\b"
_HAN_DIGIT = "[零〇一二两兩三四五六七八九]"
# 千克 and 千米 are units.
_HAN_SCALE = "(?:[十万萬亿億]|百(?!分[点比])|千(?![克米瓦卡焦帕]))"
_HAN = rf"(?:{_HAN_DIGIT}|十)(?:{_HAN_DIGIT}|{_HAN_SCALE})*(?:点{_HAN_DIGIT}+{_HAN_SCALE}*)?"
_NUMERAL = re.compile(
    rf"""(?=[-+$€£¥.\dzotfsenam负負零〇一二两兩三四五六七八九十百])(?:
    (?<!\w)(?P<other>
        \d{{4}}(?:-\d\d?-\d\d?|/\d\d?/\d\d?|年\d\d?月(?:\d\d?[日号])?)(?!\d) | \d\d?[-/]\d\d?[-/]\d{{4}}(?!\d)
        | \d+(?:\.\d+){{2,}} | \d+(?::\d+)+ | 0x[\da-f]+ | \d+(?:,\d{{3}}(?!\d))*+(?:,\d\d?(?![\d.]))+(?!,\d)
    )
    | (?P<minus>(?<![\w)%°-])[$€£¥]?-|\bnegative[ ]|(?<![^\s:=])(?<!\d[ ])minus[ ]|[负負]|零下)?
    (?:(?<![\w)])\+)?[$€£¥]?
    (?:(?P<denominator>百|{_HAN_DIGIT}?十{_HAN_DIGIT}?|{_HAN_DIGIT})分之)?
    (?:
        (?<!\w)(?<![a-z]-)(?:
            (?:(?P<whole>\d+)(?:[ ]{{1,2}}|又)(?=\d{{1,2}}/\d))?(?P<above>(?-x:{_DECIMAL}))
                [ ]?/[ ]?(?P<below>(?-x:{_DECIMAL}))
            | (?P<mixed>(?-x:{_DECIMAL} ?{_HAN_SCALE}+(?:零?\d+{_HAN_SCALE}+)*(?:零?\d+)?))
            | (?P<digits>(?-x:{_DECIMAL}))
                (?:(?:e|[ ]?[×x*][ ]?10\^)(?P<exponent>[-+]?\d+)(?!\w)|\^(?P<power>-?\d+)(?!\.\d))?
                (?P<scale>k\b|[ ]hundred\b|[ ]{_LARGE})?
        )
        | \b(?P<english>(?-x:{_HUNDREDS}(?: {_LARGE}(?: (?:and )?{_HUNDREDS})?){{0,4}}))
            (?P<decimals>[ ]point(?:[ ](?:{"|".join(_ONES)})\b)+)?(?:[- ](?P<part>{"|".join(_PARTS)})s?\b)?
        | (?<![百千万])(?P<chinese>{_HAN})
    )
    (?P<half>[ ]and[ ]a[ ]half\b)?(?P<percent>[ ]?%|[ ]per[ ]?cent\b)?
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_WRAPPING = " \t\r\n*`\"'$"


class Numeral(NamedTuple):
    start: int
    end: int
    text: str
    # None for what only looks like a number, such as a date, a time or 1.2.3. For 25% it is 25.
    value: Fraction | None
    is_percent: bool = False
    is_spelled: bool = False
    # What its last digit counts: 0.01 for 3.14. It is 0 for a fraction.
    step: Fraction = Fraction(0)


def plain(text: str) -> str:
    """Replace full-width characters, typographic signs and simple LaTeX with what a keyboard has."""
    if not text.isascii():
        text = _WIDE_THOUSANDS.sub(",", text).translate(_CHARACTERS)
        text = _SUPERSCRIPT.sub(lambda found: "^" + normalize("NFKC", found[0]).replace("−", "-"), text)
    if "\\" in text or "{" in text:
        for pattern, replacement in _LATEX:
            text = pattern.sub(replacement, text)
        text = _COMMAND.sub(lambda found: _COMMANDS.get(found[1], found[0]), text)
    return text


def numerals(text: str) -> Iterator[Numeral]:
    """Yield the numerals of `plain` text. One in words may be part of a phrase, such as "no one" or 一下."""
    return map(_read, _NUMERAL.finditer(text))


def only_numeral(text: str) -> Numeral | None:
    """Read text that is one number and nothing else, but for quotes, emphasis and a full stop."""
    if len(text := text.strip()) > MAX_CHARS:
        return None
    found = _NUMERAL.fullmatch(plain(text).strip(_WRAPPING).rstrip(".。!").strip(_WRAPPING))
    return numeral if found and (numeral := _read(found)).value is not None else None


def _read(found: re.Match[str]) -> Numeral:
    is_percent = bool(found["percent"]) or found["denominator"] == "百"
    try:
        if found["other"] or len(found[0]) > MAX_CHARS:
            raise ValueError("it is no number")
        value, step = _magnitude(found)
        if found["denominator"] and not is_percent:
            value, step = value / _chinese(found["denominator"])[0], Fraction(0)
    except ValueError, ZeroDivisionError:
        return Numeral(*found.span(), found[0], None, is_spelled=bool(found["chinese"]))
    if found["half"]:
        value += Fraction(1, 2)
    is_spelled = bool(found["english"] or found["chinese"])
    return Numeral(*found.span(), found[0], -value if found["minus"] else value, is_percent, is_spelled, step)


def _magnitude(found: re.Match[str]) -> tuple[Fraction, Fraction]:
    """Return the value without its sign, and its step."""
    if found["digits"]:
        value, step = _decimal(found["digits"])
        if not (found["exponent"] or found["power"] or found["scale"]):
            return value, step
        exponent, power = int(found["exponent"] or 0), int(found["power"] or 1)
        if max(abs(exponent), abs(power) * len(found["digits"])) > MAX_EXPONENT:
            raise ValueError("it is too large")
        scale = Fraction(10) ** exponent * _SCALES.get((found["scale"] or "").strip().lower(), 1)
        return value**power * scale, step * scale
    if found["above"]:
        return int(found["whole"] or 0) + _decimal(found["above"])[0] / _decimal(found["below"])[0], Fraction(0)
    if found["english"]:
        decimals = "".join(str(_WORDS[word]) for word in (found["decimals"] or "").lower().split()[1:])
        value, step = _decimal(f"{_english(found['english'])}.{decimals}")
        return (value / _PARTS[found["part"].lower()], Fraction(0)) if found["part"] else (value, step)
    return _chinese(found["mixed"] or found["chinese"])


def _decimal(text: str) -> tuple[Fraction, Fraction]:
    digits = text.replace(",", "").replace(" ", "")
    return Fraction(Decimal(digits)), Fraction(1, 10 ** len(digits.partition(".")[2]))


def _english(text: str) -> int:
    total = group = 0
    for word in re.split("[- ]", text.lower()):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return total + group


def _chinese(text: str) -> tuple[Fraction, Fraction]:
    """Read 三万五千, 1.5亿 or 二〇二四. Raises ValueError for a rough count, such as 七八 or 三四十."""
    if re.match(f"[^点]*?(?![零〇]){_HAN_DIGIT}(?![零〇]){_HAN_DIGIT}", text) and not re.fullmatch(
        f"{_HAN_DIGIT}{{3,}}", text
    ):
        raise ValueError("it is a rough count")
    return _scaled(text.translate(_HAN_DIGITS).replace("点", ".").replace(" ", ""))


def _scaled(text: str) -> tuple[Fraction, Fraction]:
    """Split at the largest scale: what stands before it is multiplied, and what follows is added."""
    scales = [each for each in text if each in _HAN_SCALES]
    if not scales:
        return _decimal(text) if text else (Fraction(0), Fraction(1))
    largest = max(scales, key=_HAN_SCALES.__getitem__)
    before, *after = text.split(largest)
    if len(after) > 1 or not (before or largest == "十"):
        raise ValueError("the scales are out of order")
    scale, (count, step), (rest, rest_step) = _HAN_SCALES[largest], _scaled(before or "1"), _scaled(after[0])
    if len(after[0]) == 1 and after[0].isdigit():  # 三万五 is 35000
        rest, rest_step = rest * scale / 10, Fraction(scale, 10)
    return count * scale + rest, rest_step if after[0] else step * scale
