"""Reads a column of figures as spreadsheets in any country write them."""

import re
import unicodedata
from collections.abc import Iterable

from runner.errors import UserError

MISSING = {"", "-", "--", "–", "—", "/", "na", "n/a", "#n/a", "nan", "null", "none", "无", "缺失"}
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


def _clean(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").lstrip("'")
    return f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text  # accountants' negatives
