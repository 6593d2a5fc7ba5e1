"""Text, code, Markdown, CSV and notebooks."""

import json
import re
from pathlib import Path

from runner.errors import UserError
from runner.knowledge.limits import FILE_BYTES, TEXT_LINES, check_length
from runner.knowledge.passages import Section, fixed_place, numbered_place
from runner.knowledge.readers.outline import HEADER_WITHIN, Outline, count_nonempty, text_table
from runner.text import read_text

LINES = numbered_place("line")
_FRONT_MATTER = re.compile(r"---\n[\w-]+:.*?\n---\n", re.DOTALL)


def read_document_text(path: Path) -> str:
    text = read_text(path, FILE_BYTES, "it")
    if text.count("\n") > TEXT_LINES:
        raise UserError(f"it has over {TEXT_LINES:,} lines, which is the limit. Split it.")
    return text


def _numbered_lines(text: str) -> list[tuple[int, str]]:
    check_length(len(text))
    return list(enumerate(text.split("\n"), 1))


def read_plain(path: Path) -> list[Section]:
    return [Section(LINES, pieces=_numbered_lines(read_document_text(path)))]


def read_csv(path: Path) -> list[Section]:
    """Read rows as they are written, so that no guess at a dialect can move a value to another column."""
    lines = _numbered_lines(read_document_text(path))
    rows = [(number, line) for number, line in lines if line.strip(' \t,;|"') and not re.match('"?sep=', line)]
    unquoted = [re.sub(r'"[^"]+"', "x", text).replace('"', "") for _, text in rows[:HEADER_WITHIN]]
    # Decimal commas must not make a row look fuller than its header.
    delimiter = max("\t;|,，", key=lambda each: sum(each in text for text in unquoted))
    return [text_table(LINES, rows, [count_nonempty(text.split(delimiter)) for text in unquoted])]


def read_markdown(path: Path) -> list[Section]:
    from markdown_it import MarkdownIt

    text = read_document_text(path)
    lines, outline, done = _numbered_lines(text), Outline(lambda _: LINES), 0
    if front := _FRONT_MATTER.match(text):  # its closing line would make a heading of it
        text = "\n" * front[0].count("\n") + text[front.end() :]
    tokens = MarkdownIt("commonmark").enable("table").disable("inline").parse(text)
    for index, token in enumerate(tokens):
        if token.map and token.level == 0 and token.type in ("heading_open", "table_open"):
            start, end = token.map
            for line in lines[done:start]:
                outline.text(*line)
            if token.type == "table_open":
                outline.table(text_table(LINES, lines[start:end], [1], outline.path))
            else:
                outline.heading(int(token.tag[1]), tokens[index + 1].content, lines[start:end])
            done = end
    for line in lines[done:]:
        outline.text(*line)
    return outline.sections


def read_notebook(path: Path) -> list[Section]:
    """Read the cells and their text output. Pictures would fill the base with base64."""
    sections = []
    for number, cell in enumerate(json.loads(read_document_text(path))["cells"], 1):
        outputs = [each.get("text") or each.get("data", {}).get("text/plain", "") for each in cell.get("outputs", [])]
        pieces = [(number, "".join(part)) for part in (cell["source"], *outputs)]
        sections.append(Section(fixed_place(f"cell {number}"), pieces=pieces))
    return sections
