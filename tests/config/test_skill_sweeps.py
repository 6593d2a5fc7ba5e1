"""The top-level `skills` and `preload_skills`."""

import inprocess
import pytest


@pytest.fixture
def skilled(project):
    for name in ("brief", "careful"):
        project.write(f".dsh/skills/{name}/SKILL.md", f"Be {name}.")
    scores = {"used": {"skill_loaded": "brief"}, "good": {"judge": "It is good."}}
    tasks = {"a": {"prompt": "go", "scores": scores}, "bare": {"prompt": "go", "plugins": "none"}}
    project.pipeline({**tasks, "own": {"prompt": "go", "skills": ["careful"], "preload_skills": []}})
    return project


def test_skills_reach_the_tasks_that_name_none_and_can_load_them(skilled):
    specs = inprocess.specs(skilled, "skills=none,brief,[brief,careful],[]", sweep=True)
    assert [spec.arm["skills"] for spec in specs] == ["none", "brief", "brief+careful", "none"]
    assert [[*spec.agent("a").skills] for spec in specs] == [[], ["brief"], ["brief", "careful"], []]
    assert {tuple(spec.agent(name).skills) for spec in specs for name in ("bare", "judge:judge")} == {()}
    assert {tuple(spec.agent("own").skills) for spec in specs} == {("careful",)}


@pytest.mark.slow
def test_a_sweep_preloads_a_skill_for_one_arm(skilled, model):
    skilled.pipeline({"a": {"prompt": "go", "scores": {"used": {"skill_loaded": "brief"}}}})
    runs = skilled.run("-m", "preload_skills=none,brief")
    assert {run["name"]: run["scores"]["used"] for run in runs} == {"none": 0, "brief": 1}
    assert sorted("Be brief." in str(request.body) for request in model.requests) == [False, True]


def test_a_judge_gets_no_preloaded_skill(skilled):
    (spec,) = inprocess.specs(skilled, "preload_skills=brief")
    assert spec.agent("bare").preload_skills == ("brief",) and not spec.agent("judge:judge").skills


def test_a_skill_that_is_unknown_or_reaches_no_task_is_refused(skilled):
    assert "Did you mean 'brief'" in inprocess.refusal(skilled, "skills=breif")
    skilled.pipeline({"a": {"prompt": "go"}})
    assert "needs preload_skills" in inprocess.refusal(skilled, "skills=brief", "plugins=none")
