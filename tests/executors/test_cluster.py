"""executor=ray. Ray probes public addresses, so ray_cases.py runs in namespaces that have only loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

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
