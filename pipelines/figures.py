"""Reads a column of figures as spreadsheets in any country write them."""

import re
import unicodedata

from runner.errors import UserError

MISSING = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "无", "缺失"}
YES_NO = {
    **dict.fromkeys(["true", "yes", "y", "pass", "passed", "correct", "是", "通过", "正确"], 1.0),
    **dict.fromkeys(["false", "no", "n", "fail", "failed", "incorrect", "否", "不通过", "未通过", "错误"], 0.0),
}
FIGURE = re.compile(r"([-+]?)[$€£¥]? ?(-?)([\d.,]*\d(?:[ '’]\d{3})*[\d.,]*)(e[-+]?\d{1,2})? ?([%$€£¥元]?)")
# Decimal mark -> how a number is written with it.
STYLES = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}


def read_column(cells: list[str], title: str, file: str) -> list[float | None] | None:
    """The column's values, or None if it is a column of text. Percentages become fractions."""
    clean = {cell: _clean(cell) for cell in dict.fromkeys(cells)}
    present = {cell: text for cell, text in clean.items() if text not in MISSING}
    figures = {cell: match for cell, text in present.items() if (match := FIGURE.fullmatch(text))}
    readable = {cell for cell, text in present.items() if cell in figures or text in YES_NO}
    if sum(cell in readable for cell in cells) * 2 <= sum(cell in present for cell in cells):
        return None

    def refuse(cell: str, problem: str) -> UserError:
        return UserError(f"{file}, data row {cells.index(cell) + 1}: '{cell}' in the column '{title}' {problem}")

    for cell in (cell for cell in present if cell not in readable):
        raise refuse(cell, "is not a number. Correct it, or leave the cell empty.")
    digits = {cell: re.sub("[ '’]", "", match[3]) for cell, match in figures.items()}
    marks = [mark for mark, style in STYLES.items() if all(style.fullmatch(text) for text in digits.values())]
    with_comma = next((cell for cell, text in digits.items() if "," in text), None)
    if not marks and not with_comma:
        return None  # dates or versions, such as 1.2.3
    if with_comma and len(marks) != 1:
        raise refuse(with_comma, "may have a decimal comma or a thousands mark. Write it as 1234.5.")
    if len({match[5] == "%" for match in figures.values()}) > 1:
        raise refuse(
            next(c for c, m in figures.items() if m[5] == "%"), "is a percentage, and others are not. Use one form."
        )
    values = {cell: YES_NO[text] for cell, text in present.items() if text in YES_NO}
    for cell, match in figures.items():
        plain = digits[cell].replace("," if marks[0] == "." else ".", "").replace(",", ".")
        value = float(plain + (match[4] or "")) / (100 if match[5] == "%" else 1)
        values[cell] = -value if "-" in match[1] + match[2] else value
    return [values.get(cell) for cell in cells]


def _clean(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-").lstrip("'")
    return re.sub(r"^\((.*\d.*)\)$", r"-\1", text)  # accountants' negatives
