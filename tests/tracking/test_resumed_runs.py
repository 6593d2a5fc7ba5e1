"""What MLflow has of a run that was retried, edited, resumed or rescored."""

import json
import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest
from support import submit

from runner.project_dir import ProjectDir
from runner.store.index import find
from runner.tracking.client import ClientDestination
from runner.tracking.embedded import SqliteDestination
from runner.tracking.run_reader import RunReader
from runner.tracking.target import Target
from runner.tracking.upload import Upload

pytestmark = pytest.mark.slow

TRACKED = ["mlflow.enabled=true", "model.price={input:1,output:4}"]
JUDGED = {"scores": {"clear": {"judge": "Clear?"}}}
VERDICT = submit(reason="Yes.", passed=True, score=1)
NOTE = "mlflow.note.content"


def rows(project, query):
    with closing(sqlite3.connect(project.root / "mlflow.db")) as store:
        return store.execute(query).fetchall()


def trace_names(project):
    return sorted(name for (name,) in rows(project, "select trace_name from trace_info"))


def failing(project, items=("x", "y"), command="false", **keys):
    project.pipeline({"a": {"for_each": list(items), "prompt": "go"}, "b": {"run": [command], "needs": ["a"]}}, **keys)


def test_spans_and_traces_add_up_to_the_bill_over_retries_failing_judges_and_resumes(project):
    tasks = {"judged": {"prompt": "go", **JUDGED}, "fails": {"prompt": "go", "retries": 1, "outputs": ["none"]}}
    project.pipeline(tasks, {"judged.judge": [{"text": "No verdict."}], "fails": [{"text": "No file."}]})
    bills = []
    for command in (["pipeline=p", "model=demo", *TRACKED], ["resume", "last"]):
        record = project.cli(*command, "--json", code=1).json
        by_model = dict(rows(project, "select model_name, sum(total_cost) from spans where model_name > '' group by 1"))
        assert by_model == pytest.approx({"demo": record["cost_usd"], "demo (judge)": record["judge"]["cost_usd"]})
        tokens = sum([*record["tokens"].values(), *record["judge"]["tokens"].values()])
        totals = rows(project, "select count(*), sum(total_tokens), sum(total_cost) from trace_info")
        assert totals == [(2, tokens, pytest.approx(sum(by_model.values())))]
        bills.append(by_model)
    assert all(bills[1][model] > cost > 0 for model, cost in bills[0].items())


@pytest.mark.parametrize("loses_state", [False, True])
def test_only_the_traces_of_todays_items_stay(project, loses_state):
    failing(project)
    first = project.demo(*TRACKED, code=1)
    if loses_state:
        Path(first["dir"], "mlflow.json").unlink()
    failing(project, items=["y", "z"], command="true")
    assert project.cli("resume", "last", "--json").json["mlflow_run_id"] == first["mlflow_run_id"]
    assert trace_names(project) == ["a/y", "a/z", "b"]


def test_a_changed_param_makes_a_new_mlflow_run_and_a_changed_setting_does_not(project):
    failing(project, inputs={"old": 1})
    first = project.demo(*TRACKED, "persona=analyst", "budget.usd=5", code=1)["mlflow_run_id"]
    client = project.mlflow()
    for tag, value in ((NOTE, "Mine"), ("team", "red"), ("mlflow.runName", "Renamed")):
        client.set_tag(first, tag, value)
    assert project.cli("resume", "last", "budget.usd=6", "--json", code=1).json["mlflow_run_id"] == first
    assert client.get_run(first).data.tags["resumed.budget.usd"] == "6"

    second = project.cli("resume", "last", "persona=critic", "--json", code=1).json["mlflow_run_id"]
    (run,) = project.mlflow_runs()
    assert (run.info.run_id, run.info.run_name, run.info.status) == (second, "Renamed", "FAILED")
    assert (run.data.params["persona"], run.data.params["budget.usd"]) == ("critic", "6")
    assert (run.data.tags[NOTE], run.data.tags["team"], run.data.tags["runner.replaces"]) == ("Mine", "red", first)
    assert "resumed.budget.usd" not in run.data.tags and client.get_run(first).info.lifecycle_stage == "deleted"
    assert trace_names(project) == ["a/x", "a/y", "b"] and client.list_artifacts(second, "transcripts")

    failing(project)
    project.cli("resume", "last", code=1)
    assert [run.data.params.get("inputs.old") for run in project.mlflow_runs()] == [None]


def test_a_sweeps_replaced_runs_keep_their_parent_and_the_sweep_a_name_that_the_user_gave_it(project):
    failing(project, inputs={"n": 1})
    project.demo("-m", *TRACKED, "persona=analyst,critic", code=1)
    (parent,) = (run.info.run_id for run in project.mlflow_runs() if run.info.run_name.startswith("p sweep: "))
    project.mlflow().update_run(parent, name="Mine")
    project.cli("resume", "last", "inputs.n=2", code=1)
    found = {
        run.info.run_name: (run.data.params.get("inputs.n"), run.data.tags.get("mlflow.parentRunId"))
        for run in project.mlflow_runs()
    }
    assert found == {"Mine": (None, None), "persona=analyst": ("2", parent), "persona=critic": ("2", parent)}
    assert len(project.mlflow_runs()) == 3


class Cut(Exception):
    pass


class CutShort:
    """A store whose upload ends after a number of steps. A step is a call of the store, or a sign of progress."""

    def __init__(self, connect_with, steps):
        self._left, self._store = steps, connect_with(self.step)

    def step(self):
        self._left -= 1
        if self._left < 0:
            raise Cut

    def __getattr__(self, name):
        def call(*args, **options):
            answer = found(*args, **options)
            self.step()
            return answer

        return call if callable(found := getattr(self._store, name)) else found


@pytest.mark.parametrize("way", ["client", "embedded"])
def test_replacing_a_run_can_be_cut_short_at_any_step(project, way):
    failing(project)
    record = project.demo(*TRACKED, "persona=analyst", code=1)
    project.mlflow().set_tag(record["mlflow_run_id"], NOTE, "Mine")
    project.cli("resume", "last", "persona=critic", "mlflow.enabled=false", code=1)
    folder, target = find(ProjectDir.open(project.root), "last"), Target(f"sqlite:///{project.root}/mlflow.db")
    state, before = folder.tracking.read_bytes(), sqlite3.connect(":memory:")
    with closing(sqlite3.connect(target.database)) as store:
        store.backup(before)

    def open_store(progress):
        return ClientDestination(target.uri, progress) if way == "client" else SqliteDestination.at(target.database)

    for steps in count():
        folder.tracking.write_bytes(state)
        with closing(sqlite3.connect(target.database)) as store:
            before.backup(store)
        was_cut, cut = True, CutShort(open_store, steps)
        with suppress(Cut):
            Upload(RunReader(folder), target, cut, cut.step).run()
            was_cut = False
        Upload(RunReader(folder), target, open_store(int), int).run()
        (run,) = project.mlflow_runs()
        assert (run.data.params["persona"], run.data.tags[NOTE], run.info.status) == ("critic", "Mine", "FAILED"), steps
        owners = rows(project, "select value from trace_request_metadata where key = 'mlflow.sourceRun'")
        assert owners == [(run.info.run_id,)] * 3 and rows(project, "select count(*) from runs") == [(2,)], steps
        if not was_cut:
            break
    assert steps > 15


def test_a_rescored_run_names_its_source_and_uploads_only_its_own_logs(project):
    project.pipeline({"a": {"prompt": "go"}})
    source = project.demo("cache=always")["id"]
    project.pipeline({"a": {"prompt": "go", **JUDGED}}, {"a.judge": [VERDICT]})
    record = project.demo("cache=always")
    assert record["tasks"]["a"]["results"][0]["cached"]["run"] == source
    record["manifest"]["rescore_of"] = source
    Path(record["dir"], "run.json").write_text(json.dumps(record))
    project.cli("sync", "last")
    (run,) = project.mlflow_runs()
    assert run.data.tags["runner.rescore_of"] == source
    for folder in ("sessions/a", "transcripts/a"):
        assert ["judge" in each.path for each in project.mlflow().list_artifacts(run.info.run_id, folder)] == [True]
