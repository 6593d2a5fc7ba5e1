"""executor=ray. Ray probes public addresses, so ray_cases.py runs in namespaces that have only loopback."""

import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.executors.ray import transfer

# With a process namespace too, nothing that Ray starts outlives the test.
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux namespaces")
def test_on_two_ray_nodes(tmp_path):
    if (tried := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"this machine allows no namespaces: {tried.stderr}")
    script = '"$0" -c "$1" && "$0" -m pytest -q --tb=short -p no:cacheprovider --basetemp "$2" "$3"; exit $?'
    cases = Path(__file__).with_name("ray_cases.py")
    command = [*UNSHARE, "sh", "-c", script, sys.executable, LOOPBACK_UP, tmp_path / "inner", cases]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr


@given(st.lists(st.binary(max_size=40), max_size=6), st.integers(1, 16))
def test_files_arrive_whole_in_parcels_of_bounded_size(contents, size):
    with tempfile.TemporaryDirectory() as folder, patch.object(transfer, "CHUNK_BYTES", size):
        here, there = Path(folder), Path(folder, "there")
        files = {f"文件{number}": content for number, content in enumerate(contents)}
        for name, content in files.items():
            (here / name).write_bytes(content)
        for chunk in transfer.pack(here, files):
            assert sum(len(piece.data) for piece in chunk) <= size
            transfer.unpack(there, chunk)
            assert all((there / name).read_bytes() == files[name] for name in files if (there / name).exists())
        assert {path.name: path.read_bytes() for path in there.glob("*")} == files
