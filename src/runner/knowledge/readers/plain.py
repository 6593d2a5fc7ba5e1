"""Text, code, Markdown, CSV and notebooks."""

import json
import re
from pathlib import Path

from runner.errors import UserError
from runner.knowledge.limits import FILE_BYTES, TEXT_LINES, check_length
from runner.knowledge.passages import Section, counted, whole
from runner.knowledge.readers.outline import HEADER_WITHIN, Outline, filled, table
from runner.text import read_text

LINES = counted("line")
_FRONT_MATTER = re.compile(r"---\n[\w-]+:.*?\n---\n", re.DOTALL)


def text_of(path: Path) -> str:
    text = read_text(path, FILE_BYTES, "it")
    if text.count("\n") > TEXT_LINES:
        raise UserError(f"it has over {TEXT_LINES:,} lines, which is the limit. Split it.")
    return text


def _numbered(text: str) -> list[tuple[int, str]]:
    check_length(len(text))
    return list(enumerate(text.split("\n"), 1))


def read_plain(path: Path) -> list[Section]:
    return [Section(LINES, pieces=_numbered(text_of(path)))]


def read_csv(path: Path) -> list[Section]:
    """Read rows as they are written, so that no guess at a dialect can move a value to another column."""
    rows = [row for row in _numbered(text_of(path)) if row[1].strip(' \t,;|"') and not re.match('"?sep=', row[1])]
    unquoted = [re.sub(r'"[^"]+"', "x", text).replace('"', "") for _, text in rows[:HEADER_WITHIN]]
    # Decimal commas must not make a row look fuller than its header.
    delimiter = max("\t;|,，", key=lambda each: sum(each in text for text in unquoted))
    return [table(LINES, rows, [filled(text.split(delimiter)) for text in unquoted])]


def read_markdown(path: Path) -> list[Section]:
    from markdown_it import MarkdownIt

    text = text_of(path)
    lines, outline, done = _numbered(text), Outline(lambda _: LINES), 0
    if front := _FRONT_MATTER.match(text):  # its closing line would make a heading of it
        text = "\n" * front[0].count("\n") + text[front.end() :]
    tokens = MarkdownIt("commonmark").enable("table").disable("inline").parse(text)
    for index, token in enumerate(tokens):
        if token.map and token.level == 0 and token.type in ("heading_open", "table_open"):
            start, end = token.map
            for line in lines[done:start]:
                outline.text(*line)
            if token.type == "table_open":
                outline.table(lines[start:end], [1])
            else:
                outline.heading(int(token.tag[1]), tokens[index + 1].content, lines[start:end])
            done = end
    for line in lines[done:]:
        outline.text(*line)
    return outline.sections


def read_notebook(path: Path) -> list[Section]:
    """Read the cells and their text output. Pictures would fill the base with base64."""
    sections = []
    for number, cell in enumerate(json.loads(text_of(path))["cells"], 1):
        printed = [each.get("text") or each.get("data", {}).get("text/plain", "") for each in cell.get("outputs", [])]
        pieces = [(number, "".join(part)) for part in (cell["source"], *printed)]
        sections.append(Section(whole(f"cell {number}"), pieces=pieces))
    return sections
