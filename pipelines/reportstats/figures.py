"""Reads a column of figures as spreadsheets in any country write them."""

import re
import unicodedata
from collections.abc import Iterable

from runner.errors import UserError

MISSING = {"", "-", "--", "–", "—", "/", "na", "n/a", "#n/a", "nan", "null", "none", "无", "缺失"}
MISSING |= {"?", "n.a.", "unknown", "未知"}
YES_NO = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "correct", "✓", "✅", "是", "对", "通过", "正确"], 1.0),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "incorrect", "wrong", "✗", "❌"], 0.0),
    **dict.fromkeys(["否", "错", "不通过", "未通过", "失败", "错误"], 0.0),
}
UNITS = "[%$€£¥元秒分个次]|毫秒|分钟|美元|usd|eur|cny|rmb|ms|s|sec|min|h|[kmg]i?b|kg|tokens?|pts|points"
FIGURE = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?(?P<minus>-?)(?P<digits>[.,]?\d[\d.,]*(?:[ '’]\d{3}[\d.,]*)*)"
    rf"(?P<exponent>e[-+]?\d{{1,2}})? ?(?P<unit>{UNITS}|)"
)
# Decimal mark -> how a number is written with it.
STYLES = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}
# The patterns below take quadratic time on long text.
MAX_FIGURE_CHARS = 100
_NUMBER = r"[-+]?[.,]?\d[\d.,]*(?:e[-+]?\d+)? ?%?"
# 0.82 ± 0.01, 0.82 (0.01) and 0.82 [0.80, 0.84]
WITH_ERROR = re.compile(
    r"(?P<value>[^±(\[]*\d[^±(\[]*?) ?(?:\(?(?:±|\+/?-) ?(?P<error>[^()]+)\)?|(?P<bracket>[(\[].+[)\]]))"
)
ENDS = re.compile(
    rf"[(\[]? ?({_NUMBER}?) ?(?:, |[;/~–]| - | to |(?<=[\d%])-|,(?=[-+]|\d+\.|\d+[)\]])) ?({_NUMBER}) ?[)\]]?"
)


def is_missing(cell: str) -> bool:
    return _clean(cell) in MISSING


def is_yes_no(cell: str) -> bool:
    return _clean(cell) in YES_NO


def is_value(cell: str) -> bool:
    return is_yes_no(cell) or bool(FIGURE.fullmatch(_clean(split_error(cell)[0])))


def unit_of(cells: Iterable[str]) -> str:
    figures = filter(None, (FIGURE.fullmatch(_clean(cell)) for cell in set(cells)))
    return max((figure["currency"] + figure["unit"] for figure in figures), default="")


def split_error(cell: str) -> tuple[str, str]:
    """A cell's figure, and the error or interval written after it. A unit on one of them holds for both."""
    if len(cell) > MAX_FIGURE_CHARS or cell.replace(".", "").isdigit():
        return cell, ""
    match = WITH_ERROR.fullmatch(_clean(cell))
    value = match and FIGURE.fullmatch(match["value"])
    if not match or not value:
        return cell, ""
    if ends := split_ends(match["bracket"] or ""):
        unit = value["unit"] or unit_of(ends)
        return _with_unit(value[0], unit), f"[{_with_unit(ends[0], unit)}; {_with_unit(ends[1], unit)}]"
    error = FIGURE.fullmatch((match["error"] or match["bracket"][1:-1]).strip())
    # 41 (82%) is a count and its share.
    if not error or (match["bracket"] and error["unit"] != value["unit"] and error["unit"]):
        return cell, ""
    unit = value["unit"] or error["unit"]
    return _with_unit(value[0], unit), ("" if error["currency"] else value["currency"]) + _with_unit(error[0], unit)


def split_ends(cell: str) -> tuple[str, str] | None:
    """The two figures of an interval, such as [0.80, 0.84] or +5/-4."""
    match = ENDS.fullmatch(_normal(cell)) if len(cell) <= MAX_FIGURE_CHARS else None
    return (match[1].strip(), match[2].strip()) if match else None


def _with_unit(figure: str, unit: str) -> str:
    return figure if unit_of([figure]) else figure + unit


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that a file's figures show it to use, which says what its 1,234 and 1.234 mean."""
    figures = filter(None, (FIGURE.fullmatch(_clean(cell)) for cell in set(cells)))
    shown = {marks[0] for figure in figures if len(marks := _marks([_digits(figure)])) == 1}
    return shown.pop() if len(shown) == 1 else None


def read_column(cells: list[str], title: str, file: str, mark: str | None) -> list[float | None] | None:
    """The column's values, or None if it is a column of text. Percentages become fractions."""
    present = {cell: text for cell in dict.fromkeys(cells) if (text := _clean(cell)) not in MISSING}
    figures = {cell: match for cell, text in present.items() if (match := FIGURE.fullmatch(text))}
    readable = {cell for cell, text in present.items() if cell in figures or text in YES_NO}
    if sum(cell in readable for cell in cells) * 2 <= sum(cell in present for cell in cells):
        return None

    def refuse(cell: str, problem: str) -> UserError:
        return UserError(f"{file}, data row {cells.index(cell) + 1}: '{cell}' in the column '{title}' {problem}")

    for cell in (cell for cell in present if cell not in readable):
        raise refuse(cell, "is not a number. Correct it, or leave the cell empty.")
    digits = {cell: _digits(match) for cell, match in figures.items()}
    marks = _marks(list(digits.values()))
    marks = [mark] if mark in marks else marks
    with_comma = next((cell for cell, text in digits.items() if "," in text), None)
    if not marks and not with_comma:
        return None  # dates or versions, such as 1.2.3
    if with_comma and len(marks) != 1:
        raise refuse(with_comma, "may have a decimal comma or a thousands mark. Write it as 1234.5.")
    units = {match["currency"] + match["unit"]: cell for cell, match in reversed(figures.items())}
    # A bare number has the unit of the others, but 0.5 beside 50% could be either.
    if len(units.keys() - {""}) > 1 or units.keys() == {"", "%"}:
        first, second = list(units.values())[-2:]
        raise refuse(first, f"is not in the unit of '{second}'. Use one unit.")
    values = {cell: YES_NO[text] for cell, text in present.items() if text in YES_NO}
    for cell, match in figures.items():
        plain = digits[cell].replace("," if marks[0] == "." else ".", "").replace(",", ".")
        value = float(plain + (match["exponent"] or "")) / (100 if match["unit"] == "%" else 1)
        values[cell] = -value if "-" in match["sign"] + match["minus"] else value
    return [values.get(cell) for cell in cells]


def _digits(figure: re.Match[str]) -> str:
    return re.sub("[ '’]", "", figure["digits"])


def _marks(numbers: list[str]) -> list[str]:
    return [mark for mark, style in STYLES.items() if all(map(style.fullmatch, numbers))]


def _normal(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").lstrip("'")


def _clean(cell: str) -> str:
    text = _normal(cell)
    return f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text  # accountants' negatives
