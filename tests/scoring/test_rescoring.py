"""A score is worked out apart from the work, so changing one never pays for the agent again."""

import math

import pytest
from stored.scenario import is_judge
from support import prompt_of

from runner.mock_model.messages import Reply


@pytest.fixture(autouse=True)
def replies(model):
    def reply(request):
        if is_judge(request):
            score = 1 if "Kind?" in prompt_of(request) else 0.5
            return Reply(tools=[("submit_result", {"reason": "So.", "passed": True, "score": score})])
        if "write" in request.tools and not request.tool_results:
            return Reply(tools=[("write", {"file_path": "out.md", "content": prompt_of(request)})])
        return Reply("ok", usage={"input": 100})

    model.reply = reply


def calls(model):
    """How many calls the agents and the judges have made since the last look."""
    judged = [is_judge(request) for request in model.requests]
    model.requests.clear()
    return judged.count(False), judged.count(True)


def scored(project, **scores):
    project.pipeline({"a": {"prompt": "q{{ item }}", "for_each": [1, 2], "plugins": "none", "scores": scores}})


def test_a_resume_works_out_only_the_scores_that_changed(project, model):
    scored(project, good={"judge": "Good?"}, kind={"judge": "Nice?"}, gone={"judge": "Gone?"})
    project.run()
    assert calls(model) == (2, 6)
    scored(project, good={"judge": "Good?"}, kind={"judge": "Kind?"}, new={"contains": "no"})
    record = project.cli("resume", "last", "--json").json
    assert calls(model) == (0, 2) and record["scores"] == {"good": 0.5, "kind": 1, "new": 0}
    assert record["tasks"]["a"]["results"][0]["sessions"].keys() == {"agent", "judge.good", "judge.kind"}
    assert "is byte-identical" in project.cli("replay", "last").out


@pytest.mark.slow
def test_work_and_scores_are_cached_apart(project, model):
    scored(project, good={"judge": "Good?"})
    project.run("cache=always")
    scored(project, good={"judge": "Kind?"})
    assert project.run("cache=always")["scores"] == {"good": 1} and calls(model) == (2, 4)
    scored(project, good={"judge": "Good?"})
    assert project.run("cache=always")["scores"] == {"good": 0.5} and calls(model) == (0, 0)


def test_a_sweep_over_judges_pays_for_the_work_once(project, model):
    scored(project, good={"judge": "{{ inputs.criterion }}"})
    records = project.run("-m", "+pipeline.inputs={criterion:x}", "inputs.criterion=Good?,Kind?", "repeats=2")
    assert calls(model) == (4, 8) and sorted(record["scores"]["good"] for record in records) == [0.5, 0.5, 1, 1]


@pytest.mark.slow
def test_an_edited_check_does_repeat_the_work(project, model):
    task = {"prompt": "q", "plugins": "none", "checks": {"c": {"contains": "o"}}}
    project.pipeline({"a": task})
    project.run()
    project.cli("resume", "last", "pipeline.tasks.a.checks.c.contains=ok")
    assert calls(model) == (2, 0)


@pytest.mark.slow
def test_an_edited_function_scores_the_stored_files_and_later_tasks_follow(project, model):
    project.write("marks.py", "def mark(workspace): return 1")
    scores = {"mark": {"call": "marks:mark"}}
    tasks = {"a": {"prompt": "four", "scores": scores}, "b": {"run": ["echo", "{{ tasks.a.scores.mark }}"]}}
    project.pipeline(tasks)
    assert project.run()["result"] == "1.0" and calls(model) == (2, 0)
    project.write("marks.py", "def mark(workspace): return len((workspace / 'out.md').read_text())")
    assert project.cli("resume", "last").out == "4.0\n" and calls(model) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("workspace", "expected"), [({"git": "site"}, 1), ({"path": "site"}, None)])
def test_a_shared_workspace_is_scored_as_the_task_left_it_or_not_at_all(project, model, workspace, expected):
    project.write("site/README.md", "Site")
    tasks = {"a": {"prompt": "first"}, "b": {"prompt": "second", "needs": "a"}}
    project.pipeline(tasks, workspace=workspace)
    project.run()
    model.requests.clear()
    tasks["a"]["scores"] = {"own": {"file": "out.md", "contains": "first"}, "said": {"contains": "ok"}}
    project.pipeline(tasks, workspace=workspace)
    record = project.cli("resume", "last", "--json").json
    assert record["scores"] == {"own": expected, "said": 1} and not model.requests


@pytest.mark.slow
def test_mlflow_has_only_the_current_scores(project):
    scored(project, good={"judge": "Good?"}, gone={"contains": "ok"})
    project.write("pipelines/q.yaml", {"defaults": ["p", "_self_"], "tasks": {"b": {"run": ["false"]}}})
    project.cli("pipeline=q", "mlflow.enabled=true", code=1)
    scored(project, good={"judge": "Kind?"})
    record = project.cli("resume", "last", "--json", code=1).json
    traces = project.mlflow().search_traces(locations=[record["mlflow_experiment_id"]])
    assert sorted([each.value for each in trace.info.assessments] for trace in traces) == [[], [1], [1]]
    metrics = project.mlflow().get_run(record["mlflow_run_id"]).data.metrics
    assert metrics["score/good"] == 1 and math.isnan(metrics["score/gone"]) and math.isnan(metrics["task/a/score/gone"])
