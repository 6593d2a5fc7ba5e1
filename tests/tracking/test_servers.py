"""What reaches a real MLflow server that is old, far away or failing."""

import socket
import subprocess
import sys
import uuid

import pytest
from mlflow import MlflowClient
from support import UserProject, wait_for
from tracking.mlflow_proxy import Proxy, as_version

from runner.cli.verbs.sync import TIMEOUT_SECONDS

pytestmark = pytest.mark.slow

TASKS = {
    "ask": {"prompt": "go", "scores": {"fine": {"contains": "S"}}},
    "make": {"run": ["sh", "-c", "echo 1 > one; echo 2 > two"], "outputs": ["one", "two"]},
}
LARGE_BYTES = 6_000_000
LARGE = {"run": ["sh", "-c", f"head -c {LARGE_BYTES} /dev/zero > big; echo 1 > one"], "outputs": ["big", "one"]}
NO_TRACES = "traces need an MLflow server of version 3.3"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    home = UserProject(tmp_path_factory.mktemp("server"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [f"--port={port}", "--workers=1", "--backend-store-uri=sqlite:///server.db"]
    variables = home.environment({"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    server = subprocess.Popen([sys.executable, "-m", "mlflow", "server", *options], cwd=home.root, env=variables)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(is_listening, 240)
        MlflowClient(f"http://127.0.0.1:{port}").search_experiments()
        yield port
    finally:
        server.terminate()
        server.wait()


class Remote:
    """An experiment of the test's own, which the project reaches through the proxy and the test reads directly."""

    def __init__(self, project, port):
        self.proxy, self.client, self.name = Proxy(port), MlflowClient(f"http://127.0.0.1:{port}"), uuid.uuid4().hex
        self.id = self.client.create_experiment(self.name)
        project.write("conf/config.yaml", {"mlflow": {"uri": self.proxy.url, "experiment": self.name}})

    def runs(self):
        return self.client.search_runs([self.id])

    def outputs(self, run, task="make"):
        found = self.client.list_artifacts(run.info.run_id, f"outputs/{task}")
        return {each.path.rpartition("/")[2]: each.file_size for each in found}

    def traces(self):
        """Each trace's name, whether it has spans, and its feedback."""
        found = self.client.search_traces(locations=[self.id])
        return sorted(
            (each.info.tags["mlflow.traceName"], bool(each.data.spans), [a.name for a in each.info.assessments])
            for each in found
        )


@pytest.fixture
def remote(project, port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")  # for the spans that are artifacts
    remote = Remote(project, port)
    yield remote
    remote.proxy.close()


ALL_TRACES = [("ask", True, ["fine"]), ("make", True, [])]


def untracked(project, tasks, *args):
    """Make a run for `sync` to upload, which waits for the server however busy this machine is."""
    project.pipeline(tasks)
    project.demo("mlflow.enabled=false", *args)


@pytest.mark.parametrize("version", ["2.22.0", "3.3.2"])
def test_an_old_server_gets_all_that_it_can_hold(project, remote, version):
    remote.proxy.answer = as_version(version)
    untracked(project, TASKS, "-m", "persona=analyst,critic")
    for _ in range(2):
        done = project.cli("sync", "last")
        assert done.err.count(NO_TRACES) == (version == "2.22.0")
    assert "every run" in project.cli("sync").out
    runs = remote.runs()
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    jobs = {run.data.params["persona"]: run for run in runs if "mlflow.parentRunId" in run.data.tags}
    assert jobs.keys() == {"analyst", "critic"}
    for run in jobs.values():
        assert "score/fine" in run.data.metrics and remote.outputs(run) == {"one": 2, "two": 2}
    if version == "2.22.0":
        assert not remote.client.search_traces(locations=[remote.id], include_spans=False)
        remote.proxy.answer = lambda path, body: None  # it has been upgraded
        project.cli("sync", "last")
    assert remote.traces() == sorted(ALL_TRACES * 2)


def test_a_file_and_a_trace_that_fail_keep_nothing_else_out_and_go_up_later(project, remote):
    def answer(path, body):
        is_bad = path.endswith("/make/one") or (path == "/v1/traces" and b"CHAT_MODEL" in body)
        return (503, b"Busy") if is_bad else None

    remote.proxy.answer = answer
    untracked(project, TASKS)
    assert "2 parts failed, first outputs/make/one" in project.cli("sync", "last", code=1).err
    (run,) = remote.runs()
    assert run.info.status == "FINISHED" and remote.outputs(run) == {"two": 2} and ALL_TRACES[1] in remote.traces()

    remote.proxy.answer, remote.proxy.stored = lambda path, body: None, []
    assert "Uploaded 1 of 1" in project.cli("sync").out
    assert remote.proxy.stored == ["outputs/make/one"] and remote.traces() == ALL_TRACES
    assert "every run" in project.cli("sync").out


def test_a_file_that_is_refused_is_named_and_leaves_no_run_pending(project, remote):
    remote.proxy.answer = lambda path, body: (413, b"<h1>Too large</h1>") if len(body) > 1e6 else None
    untracked(project, {"make": LARGE})
    assert "refused outputs/make/big (HTTP 413" in project.cli("sync", "last").err
    assert "every run" in project.cli("sync").out
    remote.proxy.answer = lambda path, body: None
    project.cli("sync", "last")
    assert remote.outputs(remote.runs()[0]) == {"one": 2, "big": LARGE_BYTES}


def test_a_run_leaves_a_large_file_to_sync_which_outlasts_its_own_timeout(project, remote):
    remote.proxy.bytes_per_second = LARGE_BYTES / (TIMEOUT_SECONDS + 10)
    project.pipeline({"make": LARGE})
    done = project.cli("pipeline=p")
    assert "outputs/make/big" not in remote.proxy.stored and "sync" in done.err
    # On a busy machine the run gives up before it gets to the files.
    assert "outputs/make/big" in done.err or not remote.proxy.stored

    before = list(remote.proxy.stored)
    assert "Uploaded 1 of 1" in project.cli("sync").out
    assert remote.outputs(remote.runs()[0]) == {"one": 2, "big": LARGE_BYTES}
    # The last one may have arrived as the run ended.
    assert not set(before[:-1]) & set(remote.proxy.stored[len(before) :])


def test_sync_gives_up_on_a_server_that_hangs_in_a_large_file_once_all_else_is_up(project, remote):
    remote.proxy.hangs_after = 1e6
    untracked(project, {"make": LARGE}, "-m", "persona=analyst,critic")
    done = project.cli("sync", "last", code=1)
    assert done.err.count("did not answer in time; left: outputs/make/big of 6.0 MB") == 2
    jobs = [run for run in remote.runs() if "mlflow.parentRunId" in run.data.tags]
    assert [(run.info.status, remote.outputs(run)) for run in jobs] == [("FINISHED", {"one": 2})] * 2
    assert len(remote.traces()) == 2

    remote.proxy.hangs_after, remote.proxy.stored = float("inf"), []
    assert "Uploaded 2 of 2" in project.cli("sync").out
    assert remote.proxy.stored == ["outputs/make/big"] * 2
