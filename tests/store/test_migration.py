"""Projects as each format stored them. They must open in every later version, so never edit or remake a fixture."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from stored import scenario
from support import UserProject, artifact, prompt_of, statuses

STORED = Path(__file__).parent.parent / "stored"


@pytest.fixture
def small(tmp_path):
    return UserProject(shutil.copytree(STORED / "format1", tmp_path / "project"))


@pytest.fixture(params=[1, pytest.param(2, marks=pytest.mark.slow)])
def ids(request, project, model):
    """Unpacks what stored/scenario.py left into the project, and gives the ids of its runs."""
    with tarfile.open(STORED / f"format{request.param}.tar.xz") as archive:
        archive.extractall(project.root, filter="data")
    (project.root / "conf/config.yaml").unlink()
    model.reply = scenario.reply
    return json.loads((project.root / "ids.json").read_text())


def asked(model):
    """The agents' first requests, and the judges' criteria."""
    prompts = [prompt_of(request) for request in model.requests if not request.tool_results]
    return Counter(prompt.partition("Criterion: ")[2].partition("\n")[0] or prompt for prompt in prompts)


def test_a_stored_run_is_listed_and_goes_on(small):
    (record,) = small.cli("runs", "--json").json
    assert (record["format"], record["status"], record["calls"]) == (1, "waiting", 5)
    assert record["tasks"]["each"]["text"] == "一 done\n\n二 done"
    assert "completed" in small.cli("team", "status", "last").out

    record = small.cli("approve", "last", "ok", "--json").json
    assert set(statuses(record).values()) == {"succeeded"} and (record["format"], record["calls"]) == (2, 5)
    assert artifact(record, "note/note.md") == record["result"] == "kept"
    assert small.cli("resume", "last", "--json").json["calls"] == 5


def test_a_newer_format_is_refused_with_the_fix(small):
    for path in [*small.root.glob("outputs/*/*/events.jsonl"), *small.root.glob("outputs/*/*/run.json")]:
        path.write_text(path.read_text().replace('"format":1', '"format":99').replace('"format": 1', '"format": 99'))
    assert "Upgrade dsh-runner" in small.cli("resume", "last", code=2).err


def test_a_run_whose_journal_lost_its_end_is_listed_whole(small):
    (journal,) = small.root.glob("outputs/*/*/events.jsonl")
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:3]))
    (record,) = small.cli("runs", "--json").json
    assert record["status"] == "waiting" and record["tasks"]["each"]["results"][0]["unit"] == "each/一"


def test_a_sweep_compares_and_resumes_with_no_call(project, model, ids):
    before = project.cli("compare", ids["sweep"], "--json").json
    assert [arm["measures"]["score/good"]["mean"] for arm in before["arms"]] == [0.25, 0.25]
    records = project.cli("resume", ids["sweep"], "--json").json
    assert [record["scores"] for record in records] == [{"right": 1, "good": 0.25, "briefed": 1}] * 2
    assert not model.requests and project.cli("compare", ids["sweep"], "--json").json == before


@pytest.mark.parametrize("run", ["killed", pytest.param("refused", marks=pytest.mark.slow)])
def test_a_resume_does_only_what_was_left(project, model, ids, run):
    assert project.cli("resume", ids[run], "--json").json["scores"] == {"right": 1, "good": 0.25, "briefed": 1}
    summed = "Sum up ok\n\nok\n\nok\n\nok"
    assert asked(model) == {"Answer three": 1, "Answer four": 1, "Polite?": 2, "Good?": 2, summed: 1}


@pytest.mark.slow
def test_a_refused_key_does_not_count_against_the_agent(project, ids):
    refused, *_ = project.cli("compare", ids["refused"], ids["sweep"], "--json").json["arms"]
    right = refused["measures"]["score/right"]
    assert (refused["failed"], right["mean"], right["failed"], right["unscored"]) == ([], 1, 0, 2)


@pytest.mark.slow
def test_an_edited_rubric_judges_the_stored_work(project, model, ids):
    path = project.root / "pipelines/graded.yaml"
    path.write_text(path.read_text(encoding="utf-8").replace("Good?", "Great?"), encoding="utf-8")
    assert [record["scores"]["good"] for record in project.cli("resume", ids["sweep"], "--json").json] == [1, 1]
    assert asked(model) == {"Great?": 8}


@pytest.mark.slow
def test_a_result_from_before_an_edit_is_not_kept(project, model, ids):
    project.cli("resume", ids["edited"])
    assert asked(model)["New"] == 1


@pytest.mark.slow
def test_a_persona_that_was_edited_since_is_noticed(project, model, ids):
    project.write("conf/persona/critic.yaml", {"prompt": "Another critic"})
    project.cli("resume", ids["sweep"])
    assert asked(model)["Answer two"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("run", ["cloned", "in-place"])
def test_a_shared_workspace_goes_on_from_its_approval(project, model, ids, run):
    assert project.cli("approve", ids[run], "ok", "--json").json["result"] == "written" and not model.requests


@pytest.mark.slow
def test_a_team_goes_on_where_it_was(project, model, ids):
    assert "assigned" in project.cli("team", "status", ids["team"]).out
    project.cli("resume", ids["team"])
    assert "completed" in project.cli("team", "status", ids["team"]).out
    (leaders,) = [request for request in model.requests if "team_create_task" in request.tools]
    assert "Plan" in prompt_of(leaders) and "Created t1" in str(leaders.body["messages"])
    assert sum(event["type"] == "team" and "clear" in event["change"] for event in project.events()) == 1


@pytest.mark.slow
def test_a_shipped_pipeline_keeps_its_work_though_it_has_changed(project, ids):
    (before,) = project.cli("runs", "pipeline=report", "--json").json
    after = project.cli("resume", ids["report"], "--json").json  # a new run, if the pipeline has new scores
    assert after["status"] == "succeeded" and after["calls"] == (before["calls"] if after["id"] == before["id"] else 0)


@pytest.mark.slow
def test_stored_runs_replay(project, model, ids):
    assert project.cli("replay", ids["sweep"]).out.count("is byte-identical") == 2 and not model.requests


@pytest.mark.slow
def test_sessions_todos_and_schedules_go_on(project, model, ids):
    assert "小王" in project.cli("sessions", "show", "talk").out
    project.cli("ask", "--session-id", "talk", "Who am I?")
    assert "小王" in prompt_of(model.requests[0])
    assert [todo["text"] for todo in project.cli("todo", "--json").json] == ["Water the plants"]
    project.cli("schedule", "run", "nightly")
    assert [each["status"] for each in project.cli("schedule", "history", "--json").json] == ["succeeded"] * 2
    assert len(model.requests[1].texts_from("assistant")) == 1


@pytest.mark.slow
def test_the_mlflow_store_takes_a_resume_without_duplicates(project, ids):
    client, count = project.mlflow(), len(project.mlflow_runs())
    record = project.cli("resume", ids["refused"], "--json").json
    run = client.get_run(record["mlflow_run_id"])
    assert len(project.mlflow_runs()) == count and (run.info.status, run.data.metrics["score/good"]) == (
        "FINISHED",
        0.25,
    )
    assert len(client.search_traces(run_id=run.info.run_id, locations=[run.info.experiment_id])) == 6
    assert "run.json" in [each.path for each in client.list_artifacts(run.info.run_id)]
