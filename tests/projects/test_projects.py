"""`project=NAME`, and the `runs` verb."""

import pytest
from inprocess import cli
from support import prompt_of

from runner.mock_model.messages import Reply


def listed(project, *args):
    return [run["id"] for run in cli(project, "runs", "--json", *args).json]


@pytest.mark.slow
def test_runs_are_listed_by_project_and_a_damaged_one_hides_no_other(project):
    project.write("conf/project/评测.yaml", "")
    project.write("conf/project/idle.yaml", "")
    project.pipeline({"t": {"run": ["true"]}})
    loose, inside = project.run(), project.run("project=评测")
    sweep = project.run("project=评测", "repeats=2")[0]["sweep"]
    assert listed(project) == [sweep, inside["id"], loose["id"]]
    assert listed(project, "project=评测") == [sweep, inside["id"]]
    assert listed(project, "project=评测", "pipeline=p", "-n", "1") == [sweep]
    assert listed(project, sweep, "project=评测") == [f"{sweep}.0", f"{sweep}.1"]
    assert listed(project, "project=null") == [loose["id"]] and listed(project, "project=idle") == []
    assert [line.split()[6] for line in cli(project, "runs").out.splitlines()[1:]] == ["评测", "评测", "-"]
    assert "Did you mean 'idle'" in cli(project, "runs", "project=idel", code=2).err
    for name in ("run.json", "events.jsonl"):
        project.write(f"{inside['dir']}/{name}", "{\n")
    assert listed(project) == [sweep, loose["id"]] and listed(project, "project=评测") == [sweep]
    assert inside["id"] in cli(project, "runs").err


def test_an_unknown_time_zone_is_refused(project):
    project.write("conf/project/lab.yaml", {"timezone": "UTC+8"})
    assert "project.timezone: 'UTC+8' is not a time zone" in cli(project, "project=lab", code=2).err


@pytest.mark.slow
def test_a_project_gives_its_workspace_and_knowledge_and_groups_its_work(project, model):
    project.write("conf/config.yaml", {})
    project.write("conf/project/lab.yaml", {"workspace": "desk", "knowledge": ["notes"]})
    project.write("conf/knowledge/notes.yaml", {"sources": ["notes/*.md"]})
    project.write("notes/a.md", "The launch is on the ninth.")
    writing = Reply(tools=[("write", {"file_path": "made.txt", "content": "x"})])
    model.reply = lambda request: Reply("ok") if request.tool_results else writing
    asked = project.cli("ask", "When is the launch?", "project=lab", "--session-id", "in", "--json").json
    assert "on the ninth" in prompt_of(model.requests[0]) and (project.root / "desk/made.txt").exists()
    project.pipeline({"t": {"prompt": "Go"}})
    piped = project.run("project=lab")
    assert "knowledge_search" in model.requests[-1].tools
    project.cli("ask", "When is the launch?", "--session-id", "out", "mlflow.enabled=false")
    assert "on the ninth" not in prompt_of(model.requests[-1]) and (project.root / "workspace/made.txt").exists()

    assert [each["name"] for each in cli(project, "sessions", "list", "project=lab", "--json").json] == ["in"]
    client = project.mlflow()
    tracked = client.search_runs([client.get_experiment_by_name("lab").experiment_id], "tags.`runner.project` = 'lab'")
    assert {run.data.tags["runner.id"] for run in tracked} == {asked["id"], piped["id"]}
