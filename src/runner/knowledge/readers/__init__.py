"""A file in, sections out. A new kind of document is one module here and one line in READERS."""

from importlib import import_module
from pathlib import Path

from runner.errors import UserError
from runner.knowledge.limits import FILE_BYTES, check_length
from runner.knowledge.passages import Section
from runner.limits import MB

# Ending -> module and function, imported when first needed. Any other file is tried as text.
READERS = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "plain.read_markdown"),
    **dict.fromkeys((".csv", ".tsv"), "plain.read_csv"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html.read_html"),
    **dict.fromkeys((".xlsx", ".xlsm"), "sheets.read_sheets"),
    ".txt": "plain.read_plain",
    ".ipynb": "plain.read_notebook",
    ".docx": "word.read_word",
    ".pptx": "slides.read_slides",
    ".pdf": "pdf.read_pdf",
}
SAVE_AS = {
    **dict.fromkeys((".doc", ".wps", ".rtf", ".odt", ".pages", ".docm"), ".docx"),
    **dict.fromkeys((".xls", ".xlsb", ".et", ".ods", ".numbers"), ".xlsx"),
    **dict.fromkeys((".ppt", ".dps", ".odp"), ".pptx"),
    **dict.fromkeys((".epub", ".caj", ".ofd"), ".pdf"),
}
# Files that a model cannot be shown as they are.
NEEDS_EXTRACTION = {".docx", ".pptx", ".xlsx", ".xlsm", ".pdf", ".ipynb"}
MEDIA = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".svg", ".tif", ".tiff", ".mp3", ".wav", ".mp4", ".mov"}
KEYS = {".pem", ".key", ".p12", ".pfx"}


class UnsupportedFile(UserError):
    """The file is not damaged. It is of no kind that is read, or holds nothing."""


def suffix_of(name: str) -> str:
    return Path(name).suffix.lower()


def check_kind(name: str, size: int) -> None:
    """Refuse a file that its name or size alone rules out."""
    suffix, base = suffix_of(name), Path(name).name
    if base.startswith(("~$", ".~")):
        raise UnsupportedFile("it is the lock file of a document that is open in Office.")
    if suffix in SAVE_AS:
        raise UnsupportedFile(f"{suffix} files are not read. Save it as {SAVE_AS[suffix]}.")
    if suffix in KEYS:
        raise UnsupportedFile("it may hold a private key.")
    if suffix in MEDIA:
        raise UnsupportedFile("pictures, sound and video are not read.")
    if not size:
        raise UnsupportedFile("it is empty.")
    if size > FILE_BYTES:
        refusal = UserError if suffix in READERS else UnsupportedFile
        raise refusal(f"it is over the limit of {FILE_BYTES // MB} MB. Split it.")


def read_sections(path: Path, name: str) -> list[Section]:
    """Read a file with the reader for the suffix of `name`. A UserError calls the file `it`."""
    suffix = suffix_of(name)
    check_kind(name, path.stat().st_size)
    module, function = READERS.get(suffix, READERS[".txt"]).split(".")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    try:
        sections: list[Section] = reader(path)
    except UserError as error:
        raise error if suffix in READERS else UnsupportedFile(str(error)) from None
    except Exception as error:  # what a parser raises for a damaged file is not limited to any list
        cause = " ".join(f"{type(error).__name__}: {error}".replace(str(path), name).split())[:120]
        raise UserError(f"it is damaged, or is no {suffix} file ({cause}). Open it and save it again.") from error
    check_length(sum(len(text) for section in sections for _, text in section.pieces))
    if not any(text.strip() for section in sections for _, text in section.pieces):
        raise UnsupportedFile("it holds no text.")
    return sections
