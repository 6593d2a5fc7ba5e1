"""The port in printed links, as UIs start and end."""

import re
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest
from support import UserProject, is_alive, wait_for

pytestmark = pytest.mark.slow


def printed(project):
    """The port of a new run's link, and the command that it says to run first."""
    project.pipeline({"a": {"run": ["true"]}})
    line = re.search(r"MLflow: +http://127.0.0.1:(\d+)/\S+(?:  \(after `.* (ui.*)`\))?", project.cli("pipeline=p").err)
    return int(line[1]), line[2]


@pytest.fixture
def start_ui():
    started = []

    def start(project, *args):
        """Start a UI, and return its port and its processes once it listens."""
        launcher = project.start("ui", *args, stdout=subprocess.DEVNULL)
        started.append(first := psutil.Process(launcher.pid))
        port = int(re.search(r"127.0.0.1:(\d+)", launcher.stderr.readline())[1])

        def listens():
            connections = []
            for child in first.children(recursive=True):
                with suppress(psutil.NoSuchProcess):  # MLflow starts helpers that end at once
                    connections += child.net_connections()
            return any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in connections)

        try:
            wait_for(listens, 240)
        finally:
            started.extend(children := first.children(recursive=True))
        return port, [first, *children]

    yield start
    kill(started)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(is_alive, processes)))


def test_links_follow_their_own_projects_ui(tmp_path, start_ui):
    one, other = UserProject(tmp_path / "one"), UserProject(tmp_path / "other")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    printed(one), printed(other)
    _, (launcher, *server) = start_ui(one, "--port", port)
    assert printed(one) == (port, None) and f"already running at http://127.0.0.1:{port}" in one.cli("ui").out

    kill([launcher])
    assert printed(one) == (port, None)  # its server lives on
    kill(server)
    assert printed(one) == (port, f"ui --port {port}")

    start_ui(other, "--port", port)
    promised, command = printed(one)
    assert promised != port and command in ("ui", f"ui --port {promised}") and printed(other) == (port, None)


def test_a_bare_ui_starts_where_the_links_point_and_leaves_other_projects_another_port(tmp_path, start_ui):
    one, other = UserProject(tmp_path / "one"), UserProject(tmp_path / "other")
    promised, _ = printed(one)
    assert start_ui(one)[0] == promised
    elsewhere, command = printed(other)
    assert elsewhere != promised and command == f"ui --port {elsewhere}"


@pytest.mark.parametrize("port", [0, 70000])
def test_a_port_that_cannot_be_linked_to_is_refused(project, port):
    project.write("mlflow.db", b"")
    assert "from 1 to 65535" in project.cli("ui", "--port", port, code=2).err
