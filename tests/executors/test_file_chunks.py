"""Files on their way to a Ray node. No Ray is started here."""

import tempfile
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from runner.executors.ray import file_chunks


@given(st.lists(st.binary(max_size=40), max_size=6), st.integers(1, 16))
def test_files_arrive_whole_in_chunks_of_bounded_size(contents, size):
    with tempfile.TemporaryDirectory() as folder, patch.object(file_chunks, "CHUNK_BYTES", size):
        here, there = Path(folder), Path(folder, "there")
        files = {f"文件{number}": content for number, content in enumerate(contents)}
        for name, content in files.items():
            (here / name).write_bytes(content)
        for chunk in file_chunks.pack(here, files):
            assert sum(len(piece.data) for piece in chunk) <= size
            file_chunks.unpack(there, chunk)
            assert all((there / name).read_bytes() == files[name] for name in files if (there / name).exists())
        assert {path.name: path.read_bytes() for path in there.glob("*")} == files
