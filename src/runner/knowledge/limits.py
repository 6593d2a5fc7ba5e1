"""Sizes past which a document is refused, and to which retrieved text is held."""

from runner.limits import MB

FILE_BYTES = 100 * MB
# The parts of an Office file together.
UNPACKED_BYTES = 300 * MB
TEXT_CHARS = 20_000_000
HEADING_CHARS = 400
QUERY_CHARS = 2_000
SESSION_CHARS = 24_000
