"""A prompt task's typed result, forks and attached files."""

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


def test_forks_share_the_past_and_not_each_other(project, model):
    def reply(request):
        forked = request.texts_from("assistant") and not request.tool_results
        return Reply("noted", [("write", write("f")["args"])] if forked else [], usage={"output": 1})

    model.reply = reply
    forks = {
        "left": {"session": "first", "prompt": "LEFT"},
        "right": {"session": "first", "prompt": "RIGHT", "sandbox": "read-only"},
    }
    project.pipeline({"first": {"prompt": "Remember 7319."}, **forks})
    record = project.run()

    said = [" ".join(request.texts_from("user")) for request in model.requests[1:]]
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
