"""Text files as people save them."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from itertools import islice
from pathlib import Path

import chardet

from runner.errors import UserError
from runner.limits import CONFIG_BYTES, MB

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "gb18030", "big5hkscs", "cp932", "cp1252"]
NON_ASCII_WORD = re.compile(rb"[\x80-\xff][0-~\x80-\xff]*")
SAMPLE_WORDS = 5000
GBK_DASH = "——".encode("gbk")


def decode(data: bytes, source: object) -> str:
    # Each word once: chardet takes figures or a repeated label for Western text, and GBK's dash for Big5.
    words = dict.fromkeys(word[0] + b" " for word in islice(NON_ASCII_WORD.finditer(data), SAMPLE_WORDS))
    sample = data[:2] if data[:2] in (BOM_UTF16_LE, BOM_UTF16_BE) else b"".join(words).replace(GBK_DASH, b" ")
    found = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)
    with suppress(UnicodeError):
        if found["encoding"] and "\0" not in (text := data.decode(found["encoding"])):
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UserError(f"{source} is not a text file. Save it as UTF-8 text.")


def read_text(path: Path, limit: int = CONFIG_BYTES, name: str | None = None) -> str:
    """Return the file's text with plain line ends. Errors call it `name`."""
    source = name or path
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{source} is over the limit of {limit // MB} MB. Split it.")
        return decode(path.read_bytes(), source)
    except OSError as error:
        raise UserError(f"cannot read {source}: {error.strerror}.") from error
