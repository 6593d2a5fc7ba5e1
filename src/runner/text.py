"""Text files as people save them."""

from pathlib import Path

from charset_normalizer import from_bytes

from runner.errors import UserError
from runner.limits import CONFIG_BYTES, MB

ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]


def decode(data: bytes, source: object) -> str:
    # Not ranked by language, which takes a table of figures with a few Chinese labels for Western text.
    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=100, language_threshold=1, preemptive_behaviour=False)
    match = min(readings, key=lambda each: "utf_8" not in each.could_be_from_charset, default=None)
    if match is None or "\0" in str(match):
        raise UserError(f"{source} is not a text file. Save it as UTF-8 text.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, limit: int = CONFIG_BYTES, name: str | None = None) -> str:
    """The file's text with plain line ends. Errors call it `name`."""
    source = name or path
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{source} is over the limit of {limit // MB} MB. Split it.")
        return decode(path.read_bytes(), source)
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror}.") from error
