"""Checks, scores and judges."""

import json

from support import prompt_of, write

from runner.mock_model.messages import Reply


def test_every_form_measures_without_gating(project):
    project.write(
        "marks.py", "def half(workspace, text, over):\n    return {'score': len(text) / over, 'reason': 'why'}\n"
    )
    scores = {
        "contains": ({"contains": "{{ inputs.word }}"}, 1),
        "lacks": ({"contains": "absent"}, 0),
        "regex": ({"regex": r"^# \w+$", "file": "a.md"}, 1),
        "file": ({"file": "a.md"}, 1),
        "no-file": ({"file": "b.md", "contains": "x"}, 0),
        "expr": ({"expr": "text | length"}, 5),
        "run": ({"run": ["grep", "-q", "Title", "a.md"]}, 1),
        "run-fails": ({"run": ["false"]}, 0),
        "run-number": ({"run": ["echo", "0.25"], "score_from": "stdout"}, 0.25),
        "call": ({"call": "marks:half", "with": {"over": 10}}, 0.5),
        "broken": ({"call": "marks:half", "with": {"over": 0}}, None),
        "skill": ({"skill_loaded": "report-style"}, 0),
    }
    task = {"prompt": "go", "skills": ["report-style"], "scores": {name: form for name, (form, _) in scores.items()}}
    project.pipeline({"a": task}, {"a": [write("a.md", "x\n# Title\n"), {"text": "hello"}]}, inputs={"word": "ell"})
    assert project.demo()["scores"] == {name: value for name, (_, value) in scores.items()}


def test_a_failed_check_goes_back_to_the_same_session_up_to_revisions(project, model):
    model.reply = lambda request: Reply(f"try {len(request.texts_from('assistant')) + 1}")
    task = {"checks": {"third": {"contains": "try 3"}}}
    project.pipeline(
        {"enough": {**task, "prompt": "enough", "revisions": 2}, "short": {**task, "prompt": "short", "revisions": 1}}
    )
    tasks = project.run(code=1)["tasks"]
    assert tasks["enough"]["text"] == "try 3" and "the check 'third' failed" in tasks["short"]["error"]
    assert "must contain 'try 3'" in model.asked("enough")[1].texts_from("user")[-1]
    assert len({request.session for request in model.requests}) == 2 and len(model.requests) == 5


def test_the_judge_is_its_own_read_only_agent_and_follows_no_sweep(project, model):
    def reply(request):
        if "submit_result" not in request.tools:
            return Reply("The work.", usage={"output": 10})
        verdict = ("submit_result", {"reason": "Clear.", "passed": True, "score": 0.75})
        return Reply(tools=[verdict if request.tool_results else ("write", write("f")["args"])], usage={"output": 1})

    model.reply = reply
    project.pipeline({"a": {"prompt": "go", "scores": {"good": {"judge": "Is it clear?"}}}}, files={"n": "n"})
    project.write("n", "A note")
    runs = project.run("-m", "persona=critic,executive", "model.id=other", "model.temperature=0.9")

    judged = model.asked("Is it clear?")
    assert {(r.body["model"], r.body.get("temperature"), "bash" in r.tools) for r in judged} == {
        ("deepseek-flash", None, False)
    }
    assert not any(word in json.dumps(r.body) for r in judged for word in ("sceptical", "critic", "executive"))
    assert judged[0].tools.keys() == {"read", "glob", "grep", "submit_result"}
    assert "cannot write" in judged[-1].tool_results[0] and "The work." in prompt_of(judged[0])
    for run in runs:
        assert (run["scores"], run["tokens"]["output"], run["judge"]["tokens"]["output"]) == ({"good": 0.75}, 10, 2)


def test_a_judge_that_fails_gives_no_score_and_never_a_pass(project):
    judge = {"j": {"judge": "Good?"}}
    project.pipeline(
        {"gated": {"prompt": "go", "checks": judge, "revisions": 3}, "scored": {"prompt": "go", "scores": judge}},
        {"gated.judge": [{"text": "PASS 10/10"}] * 9, "scored.judge": [{"fault": 400}]},
    )
    record = project.demo(code=1)
    assert "could not be carried out" in record["tasks"]["gated"]["error"] and record["tasks"]["gated"]["calls"] == 1
    assert record["tasks"]["scored"]["status"] == "succeeded" and record["scores"] == {"j": None}
