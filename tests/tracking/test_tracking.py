"""What reaches a real MLflow store."""

import re
import shutil
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support import UserProject, write

from runner.mock_model.messages import Reply
from runner.project_dir import ProjectDir
from runner.store.index import find
from runner.tracking.client import ClientDestination, connect
from runner.tracking.embedded import SqliteDestination
from runner.tracking.run_reader import RunReader
from runner.tracking.target import Target
from runner.tracking.tracker import SERVER_TIMEOUT
from runner.tracking.upload import Upload

TASKS = {
    "写": {"prompt": "go", "outputs": ["out.md"], "scores": {"clear": {"judge": "Clear?"}}},
    "sum": {"run": ["echo", "3"], "needs": ["写"]},
}
SCRIPT = {
    "写": [write("out.md"), {"text": "Done."}],
    "写.judge": [{"tool": "submit_result", "args": {"reason": "Short.", "passed": True, "score": 0.5}}],
}


PRICE = "model.price={input:1,output:4}"


def traces_of(project, run):
    return project.mlflow().search_traces(locations=[run.info.experiment_id], run_id=run.info.run_id)


@pytest.mark.slow
def test_a_sweep_is_a_parent_with_a_full_run_for_each_job(project):
    project.pipeline(TASKS, SCRIPT, inputs={"topic": "x" * 7000})
    records = project.demo("-m", "persona=analyst,critic", "mlflow.enabled=true")
    project.cli("sync", "last")  # a second upload adds nothing
    runs = {run.info.run_id: run for run in project.mlflow_runs()}

    assert len(runs) == 3 and {run.info.status for run in runs.values()} == {"FINISHED"}
    for record, persona in zip(records, ("analyst", "critic"), strict=True):
        run = runs[record["mlflow_run_id"]]
        assert runs[run.data.tags["mlflow.parentRunId"]].data.tags["runner.id"] == record["sweep"]
        assert (run.info.run_name, run.data.params["persona"], run.data.tags["runner.scripted"]) == (
            f"persona={persona}",
            persona,
            "true",
        )
        assert {bucket: run.data.metrics[f"tokens/{bucket}"] for bucket in record["tokens"]} == record["tokens"]
        assert (
            run.data.metrics["score/clear"] == 0.5
            and {"cost/usd", "time/seconds", "task/写/tokens"} <= run.data.metrics.keys()
        )
        assert len(project.mlflow().get_metric_history(run.info.run_id, "tokens/input")) == 1
        folder = Path(project.mlflow().download_artifacts(run.info.run_id, "", str(project.root / persona)))
        expected = [
            "config/config.yaml",
            "sessions/写/1.jsonl",
            "transcripts/写/1.md",
            "outputs/写/out.md",
            "graph.svg",
            "run.json",
        ]
        assert [name for name in expected if not (folder / name).is_file()] == []

        traces = {trace.info.tags["mlflow.traceName"]: trace for trace in traces_of(project, run)}
        assert traces.keys() == TASKS.keys()
        kinds = [span.span_type for span in traces["写"].data.spans]
        assert (kinds.count("CHAT_MODEL"), kinds.count("TOOL")) == (3, 2)
        assert traces["写"].info.token_usage["total_tokens"] == sum(
            [*record["tokens"].values(), *record["judge"]["tokens"].values()]
        )
        assert [(each.name, each.value, each.rationale) for each in traces["写"].info.assessments] == [
            ("clear", 0.5, "Short.")
        ]


@pytest.mark.parametrize("hung", [False, True])
@pytest.mark.slow
def test_a_server_that_is_down_or_hung_loses_nothing(project, hung):
    project.pipeline({"a": {"run": ["echo", "1"]}})
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hung:
            server.listen()
        done = project.cli(
            "pipeline=p", "mlflow.enabled=true", f"mlflow.uri=http://127.0.0.1:{server.getsockname()[1]}"
        )
    assert done.out == "1\n" and "sync" in done.err
    assert "Uploaded 1 of 1" in project.cli("sync", "mlflow.uri=sqlite:///mlflow.db").out
    assert "every run" in project.cli("sync").out
    (run,) = project.mlflow_runs()
    assert (
        run.info.run_id == project.cli("runs", "--json").json[0]["mlflow_run_id"] and len(traces_of(project, run)) == 1
    )


@pytest.mark.parametrize("state", ["hung", pytest.param("dead", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_hung_or_dead_server_delays_a_run_no_longer_than_the_manual_says(project, model, state):
    manual = (Path(__file__).parents[2] / "docs/runs.md").read_text(encoding="utf-8")
    promised = int(re.search(r"delays\s+a\s+run\s+by\s+at\s+most\s+(\d+)\s+s", manual)[1])
    assert promised > SERVER_TIMEOUT
    connections, answered = [], []

    def reply(_):
        # The run ends only once MLflow's client is loaded, which takes as long as the machine is slow.
        connections.append(server.accept()[0])
        if state == "dead":
            connections[0].close()
            server.close()
        answered.append(time.monotonic())
        return Reply("ok")

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}})
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        uri = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = project.cli("pipeline=p", "mlflow.enabled=true", f"mlflow.uri={uri}")
        delay = time.monotonic() - answered[0]
    connections[0].close()
    assert done.out == "ok\n" and "sync" in done.err
    assert delay < promised + 3  # for a busy machine to end the run and the process


@pytest.mark.slow
def test_eight_commands_at_once_in_an_empty_project_all_reach_mlflow(project):
    (project.root / "conf/config.yaml").unlink()
    processes = [project.start("pipeline=report", "model=demo") for _ in range(8)]
    assert [(process.communicate()[1].count("MLflow:   http"), process.returncode) for process in processes] == [
        (1, 0)
    ] * 8
    assert [run.info.status for run in project.mlflow_runs()] == ["FINISHED"] * 8


class BothWays:
    """Two stores, of which one is written through MLflow's client and the other directly."""

    def __init__(self, project, root):
        self.project = ProjectDir.open(project.root)
        self.targets = {way: Target(f"sqlite:///{root}/{way}/mlflow.db") for way in ("client", "embedded")}
        self.states = {way: {} for way in self.targets}

    def upload(self, *run_ids):
        """Upload twice to each, require the same contents, and return them."""
        folders, found = [find(self.project, run_id) for run_id in run_ids], []
        for way, target in self.targets.items():
            connect(target.uri)
            store = ClientDestination(target.uri, int) if way == "client" else SqliteDestination.at(target.database)
            assert store, "MLflow's schema has changed. Compare the rows, then update embedded.SCHEMA."
            for folder in folders:
                folder.tracking.write_bytes(self.states[way].get(folder.id, b""))
            for folder in folders * 2:
                Upload(RunReader(folder), target, store, int).run()
                self.states[way][folder.id] = folder.tracking.read_bytes()
            found.append(contents_of(target.database))
        assert found[0] == found[1]
        return found[0]


def test_the_embedded_store_gets_the_rows_and_files_that_mlflows_client_writes(project, tmp_path):
    failing = {"prompt": "{{ item }}", "for_each": [{"n": "二\0"}], "checks": {"never": {"contains": "?"}}}
    tasks = {
        **TASKS,
        "fails": {**failing, "retries": 1},
        "odd": {"run": ["true"], "scores": {"none": {"run": ["echo", '{"score": []}']}}},
    }
    project.pipeline(tasks, SCRIPT | {"fails": [{"tool": "read", "args": {"file_path": "no"}}, {"text": "a\0b"}]})
    found = BothWays(project, tmp_path).upload(project.demo(PRICE, code=1)["id"])
    assert len(found["assessments"]) == 3 and len(found["spans"]) > 10
    assert {"demo (judge)", "other calls (agent)"} <= {value for row in found["spans"] for value in row}


@pytest.mark.slow
def test_both_ways_also_agree_on_sweeps_sessions_unknown_prices_and_replaced_runs(project, model, tmp_path):
    stores = BothWays(project, tmp_path)
    project.pipeline({"a": {"prompt": "go"}, "b": {"run": ["false"], "needs": ["a"]}})
    sweep = project.demo("-m", PRICE, "persona=analyst,critic", "repeats=2", code=1)
    found = stores.upload(sweep[0]["sweep"], *(run["id"] for run in sweep))
    assert len(found["experiment_tags"]) == 2 and any("p sweep: " in value for row in found["runs"] for value in row)

    # MLflow has a price of its own for this name.
    unpriced = ["model=local", "model.id=gpt-4o", f"model.base_url={model.url}", "model.price=null"]
    turn = project.cli("ask", *unpriced, "--session-id", "会话", "Hello", "--json").json
    assert turn["cost_usd"] is None and any("会话" in row for row in stores.upload(turn["id"])["trace_info"])

    failed = project.demo(PRICE, "persona=analyst", code=1)["id"]
    stores.upload(failed)
    project.cli("resume", failed, "persona=critic", code=1)
    assert sum("deleted" in row for row in stores.upload(failed)["runs"]) == 1


def contents_of(database):
    """Every row and file, without the ids and times that differ between any two stores."""

    def comparable(value):
        text = str(value).replace(str(database.parent), "")
        return re.sub(
            r'\b[0-9a-f]{32}|\b(?!\d+\b)[0-9a-f]{16}\b|\b\d{16}\b|"[\w+/]{11,22}==?"',
            "ID",
            text,
            flags=re.ASCII,
        )

    with closing(sqlite3.connect(database)) as store:
        store.execute("update experiments set creation_time = 0, last_update_time = 0")
        store.execute("update runs set deleted_time = deleted_time > 0")
        tables = [name for (name,) in store.execute("select name from sqlite_master where type = 'table'")]
        rows = {name: store.execute(f"select * from {name}").fetchall() for name in tables}
    rows["files"] = [(path, path.read_text()) for path in database.parent.glob("*/*/**/*") if path.is_file()]
    return {name: sorted([comparable(value) for value in row] for row in found) for name, found in rows.items()}


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.slow
def test_a_project_that_was_moved_or_copied_keeps_its_artifacts(project, tmp_path, is_copy):
    project.pipeline({"a": {"run": ["sh", "-c", "echo hi > out"], "outputs": ["out"]}})
    first = project.run("mlflow.enabled=true")
    moved = UserProject((shutil.copytree if is_copy else shutil.move)(project.root, tmp_path / "新 位置"))
    second = moved.run("mlflow.enabled=true")
    assert not list(project.root.glob(f"mlartifacts/{second['mlflow_run_id']}"))
    shutil.rmtree(project.root, ignore_errors=True)
    for record in (first, second):
        assert [each.path for each in moved.mlflow().list_artifacts(record["mlflow_run_id"], "outputs/a")] == [
            "outputs/a/out"
        ]


@pytest.mark.parametrize("through_client", [False, True])
@pytest.mark.slow
def test_what_the_user_deleted_or_wrote_in_mlflow_stays_so(project, through_client):
    project.pipeline({"a": {"prompt": "go"}, "b": {"run": ["false"]}})
    tracked = ["mlflow.enabled=true", "-m", "persona=analyst,critic"]
    kept, deleted = (record["mlflow_run_id"] for record in project.demo(*tracked, code=1))
    client = project.mlflow()
    if through_client:  # the store is written directly only while all its artifacts are local
        client.create_experiment("other", "s3://bucket")
    parent = client.get_run(kept).data.tags["mlflow.parentRunId"]
    verdict = client.get_run(parent).data.tags["mlflow.note.content"]
    client.set_tag(kept, "mlflow.note.content", "Mine")
    client.set_tag(parent, "mlflow.note.content", f"{verdict}\n\nMy remark")
    client.delete_run(deleted)
    project.pipeline({"a": {"prompt": "go", "scores": {"fine": {"contains": "S"}}}})
    project.cli("resume", "last")
    notes = {run.info.run_id: run.data.tags["mlflow.note.content"] for run in project.mlflow_runs()}
    assert notes.keys() == {kept, parent} and notes[kept] == "Mine"
    assert notes[parent].endswith("My remark") and "| fine |" in notes[parent] and notes[parent].count("| arm |") == 1

    client.delete_experiment(client.get_run(kept).info.experiment_id)
    newest = project.demo("mlflow.enabled=true")
    assert [run.info.run_id for run in project.mlflow_runs()] == [newest["mlflow_run_id"]]
    client.delete_run(newest["mlflow_run_id"])
    assert "deleted there" in project.cli("resume", "last").err and not project.mlflow_runs()
    project.cli("sync", "last")
    assert len(project.mlflow_runs()) == 1


@pytest.mark.slow
def test_an_upload_process_that_dies_is_replaced(project, model):
    def reply(request):
        children = psutil.Process(process.pid).children()
        for child in children:
            if "runner.tracking.worker" in child.cmdline():
                child.kill()
        return Reply("ok", delay=0.5)

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}})
    process = project.start("pipeline=p", "mlflow.enabled=true")
    try:
        assert "MLflow:   http" in process.communicate(timeout=90)[1]
    finally:
        process.kill()
    assert [run.info.status for run in project.mlflow_runs()] == ["FINISHED"]
