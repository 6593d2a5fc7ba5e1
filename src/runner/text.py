"""Text files as people save them."""

import re
from pathlib import Path

from charset_normalizer import from_bytes

from runner.errors import UserError
from runner.limits import CONFIG_BYTES, MB

ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
_ACCENT = re.compile(rb"(?<![\x80-\xff])[\x80-\xff](?![\x80-\xff])|[a-z][\x80-\xff]{2}(?=[a-z])")
_CHINESE = re.compile(rb"[\x80-\xff]{2}")


def decode(data: bytes, source: object) -> str:
    readings = from_bytes(data, cp_isolation=ENCODINGS, threshold=100.0, preemptive_behaviour=False)
    # The library ranks by language, and so misreads a table of figures with a few Chinese labels. In GBK the bytes
    # beyond ASCII come in pairs, and in Western text they stand alone or inside a word.
    sample = data[:MB]
    is_western = len(_ACCENT.findall(sample)) > len(_CHINESE.findall(sample))
    order = ["utf_8", "utf_16", "cp1252", "gb18030"] if is_western else ENCODINGS
    match = next((each for name in order for each in readings if name in each.could_be_from_charset), None)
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
