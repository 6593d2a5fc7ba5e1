"""A whole file as a model is shown it."""

from pathlib import Path

from runner.errors import UserError, error_context
from runner.knowledge.readers import NEEDS_EXTRACTION, SAVE_AS, ending, read_sections
from runner.limits import CONTEXT_BYTES, MB
from runner.text import read_text


def file_text(path: Path, name: str) -> str:
    """Return a text file as it is, or a document's text with each section's place above it."""
    if ending(name) not in (*NEEDS_EXTRACTION, *SAVE_AS):
        return read_text(path, CONTEXT_BYTES, name)
    with error_context(name):
        sections = [section for section in read_sections(path, name) if section.text.strip()]
    text = "\n\n".join(f"[{each.place(each.pieces[0][0], each.pieces[-1][0])}]\n{each.text}" for each in sections)
    if len(text.encode(errors="replace")) > CONTEXT_BYTES:
        raise UserError(
            f"the text of {name} is over the limit of {CONTEXT_BYTES // MB} MB. Put it in a knowledge base."
        )
    return text
