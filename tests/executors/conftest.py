import tempfile

import pytest
from ray_support import Cluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    # Not under tmp_path, which is hidden from the nodes and too long for the name of a socket.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(folder, tmp_path_factory.getbasetemp())
        cluster.worker = cluster.join()
        yield cluster
        for machine in cluster.machines:
            if machine.process.poll() is None:
                machine.kill()


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    """Two Ray nodes, even if an earlier test has killed one."""
    if shared_cluster.worker.process.poll() is not None:
        shared_cluster.worker = shared_cluster.join()
    for name, value in shared_cluster.variables.items():
        monkeypatch.setenv(name, value)
    return shared_cluster
