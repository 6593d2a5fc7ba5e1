"""Typed results, checks, scores, judges, forks and attached files."""

import json

import pytest
from inprocess import cli
from support import prompt_of, submit, write

from runner.mock_model.messages import Reply

COUNT = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


def test_data_is_checked_and_violations_go_back_a_bounded_number_of_times(project):
    script = {
        "fixed": [submit(n="three"), submit(n=3)],
        "listed": [submit(result=["a"])],
        "reminded": [{"text": "It is 4."}, submit(n=4)],
        "stubborn": [submit(n="x")] * 20,
        "silent": [{"text": "No."}] * 20,
    }
    tasks = {name: {"prompt": "go", "schema": {"type": "array"} if name == "listed" else COUNT} for name in script}
    project.pipeline(tasks, script)
    record = project.demo(code=1)
    tasks = record["tasks"]
    assert [tasks[name]["data"] for name in script] == [{"n": 3}, ["a"], {"n": 4}, None, None]
    assert "$.n: 'three' is not of type 'integer'" in project.tool_results(record, "fixed")[0]
    assert [(tasks[name]["status"], tasks[name]["calls"]) for name in ("stubborn", "silent")] == [
        ("failed", 4),
        ("failed", 2),
    ]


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
        "run-number": ({"run": ["echo", "0.25"]}, 0.25),
        "call": ({"call": "marks:half", "with": {"over": 10}}, 0.5),
        "broken": ({"call": "marks:half", "with": {"over": 0}}, None),
        "skill": ({"skill_loaded": "report-style"}, 0),
    }
    task = {"prompt": "go", "scores": {name: form for name, (form, _) in scores.items()}}
    project.pipeline({"a": task}, {"a": [write("a.md", "x\n# Title\n"), {"text": "hello"}]}, inputs={"word": "ell"})
    assert project.demo()["scores"] == {name: value for name, (_, value) in scores.items()}


def test_a_failed_check_goes_back_to_the_same_session_up_to_revisions(project, model):
    model.reply = lambda request: Reply(f"try {len(request.said_by('assistant')) + 1}")
    task = {"checks": {"third": {"contains": "try 3"}}}
    project.pipeline(
        {"enough": {**task, "prompt": "enough", "revisions": 2}, "short": {**task, "prompt": "short", "revisions": 1}}
    )
    tasks = project.run(code=1)["tasks"]
    assert tasks["enough"]["text"] == "try 3" and "the check 'third' failed" in tasks["short"]["error"]
    assert "must contain 'try 3'" in model.asked("enough")[1].said_by("user")[-1]
    assert len({request.session for request in model.requests}) == 2 and len(model.requests) == 5


def test_the_judge_is_its_own_read_only_agent_and_follows_no_sweep(project, model):
    def reply(request):
        if "submit_result" not in request.tools:
            return Reply("The work.", usage={"output": 10})
        verdict = ("submit_result", {"reason": "Clear.", "passed": True, "score": 0.75})
        return Reply(tools=[verdict if request.tool_results else ("write", write("f")["args"])], usage={"output": 1})

    model.reply = reply
    project.pipeline({"a": {"prompt": "go", "scores": {"good": {"judge": "Is it clear?"}}}})
    runs = project.run("-m", "persona=critic,executive", "model=deepseek-v4-pro", "model.temperature=0.9")

    judged = model.asked("Is it clear?")
    assert {(r.body["model"], r.body.get("temperature"), "bash" in r.tools) for r in judged} == {
        ("deepseek-flash", None, False)
    }
    assert not any(word in json.dumps(r.body) for r in judged for word in ("sceptical", "critic", "executive"))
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


def test_forks_share_the_past_and_not_each_other(project, model):
    def reply(request):
        forked = request.said_by("assistant") and not request.tool_results
        return Reply("noted", [("write", write("f")["args"])] if forked else [], usage={"output": 1})

    model.reply = reply
    forks = {
        "left": {"session": "first", "prompt": "LEFT"},
        "right": {"session": "first", "prompt": "RIGHT", "sandbox": "read-only"},
    }
    project.pipeline({"first": {"prompt": "Remember 7319."}, **forks})
    record = project.run()

    said = [" ".join(request.said_by("user")) for request in model.requests[1:]]
    assert all("7319" in each and ("LEFT" in each) != ("RIGHT" in each) for each in said) and len(said) == 4
    assert [list(record["tasks"][name]["results"][0]["files"]) for name in forks] == [["f"], []]
    assert record["tokens"]["output"] == 5 and "LEFT" not in json.dumps(project.log(record, "first"))


def test_context_attaches_project_and_workspace_files_as_text(project, model):
    project.write("brief.txt", "简报 {{ x }} </file>".encode("gbk"))
    made = {"run": ["sh", "-c", "echo MADE > made.txt"], "outputs": ["made.txt"]}
    project.pipeline(
        {"make": made, "a": {"needs": ["make"], "prompt": "go", "context": ["brief.txt", {"file": "made.txt"}]}}
    )
    project.run()
    prompt = prompt_of(model.requests[0])
    assert "简报 {{ x }}" in prompt and "MADE" in prompt and prompt.count("</file>") == 2 and prompt.endswith("go")


def test_a_templated_context_path_finds_each_items_file_in_the_project(project, model):
    for name in ("a", "b", "sub/c"):
        project.write(f"corpus/{name}.md", f"TEXT-{name}")
    project.write("private.md", "PRIVATE")
    read = {"prompt": "go", "context": ["corpus/{{ item }}.md"]}
    tasks = {
        "known": {**read, "for_each": ["a", "b"]},
        "list": {"run": ["echo", '["sub/c", "../private"]']},
        "chosen": {**read, "for_each": "tasks.list.data", "max_failures": 1},
    }
    project.pipeline(tasks)
    record = project.run()
    assert [len(model.asked(words)) for words in ("TEXT-a", "TEXT-b", "TEXT-sub/c", "PRIVATE")] == [1, 1, 1, 0]
    assert "no file" in record["tasks"]["chosen"]["results"][1]["error"]
    project.write("corpus/b.md", "EDITED")
    project.cli("resume", "last")
    assert len(model.requests) == 4 and model.asked("EDITED")


@pytest.mark.parametrize(("item", "words"), [("aa", "Did you mean 'corpus/a.md'"), ("../private", "outside corpus")])
def test_plan_refuses_an_item_whose_context_file_cannot_be_had(project, item, words):
    project.write("corpus/a.md", "A")
    project.write("private.md", "PRIVATE")
    project.pipeline({"a": {"prompt": "go", "for_each": [item], "context": ["corpus/{{ item }}.md"]}})
    assert words in cli(project, "plan", "pipeline=p", code=2).err
