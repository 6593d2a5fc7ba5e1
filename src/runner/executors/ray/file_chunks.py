"""Files as messages of a bounded size, so that a large one is never in memory whole."""

import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runner.limits import MB
from runner.spec.base import Manifest
from runner.store.blobs import Blobs, hashes

CHUNK_BYTES = 8 * MB


class Piece(NamedTuple):
    name: str
    # Where the pieces gather until the last. Two senders may be writing one file.
    part: str
    data: bytes
    is_last: bool


Chunk = list[Piece]


def blob_names(root: Path, blobs: Blobs, manifests: Iterable[Manifest]) -> set[str]:
    """Name stored contents from the project's root, which is the same on every machine."""
    return {str(blobs.path(name).relative_to(root)) for manifest in manifests for name in hashes(manifest)}


def pack(root: Path, names: Iterable[str]) -> Iterator[Chunk]:
    chunk: Chunk = []
    room = CHUNK_BYTES
    for name in names:
        part, is_last = f".{uuid.uuid4().hex}.tmp", False
        with (root / name).open("rb") as file:
            while not is_last:
                data = file.read(room)
                is_last = not file.peek(1)
                chunk.append(Piece(name, part, data, is_last))
                if not (room := room - len(data)):
                    yield chunk
                    chunk, room = [], CHUNK_BYTES
    if chunk:
        yield chunk


def unpack(root: Path, chunk: Chunk) -> None:
    for piece in chunk:
        part = (root / piece.name).with_name(piece.part)
        part.parent.mkdir(parents=True, exist_ok=True)
        with part.open("ab") as file:
            file.write(piece.data)
        if piece.is_last:
            part.replace(root / piece.name)
