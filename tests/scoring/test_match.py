"""`match` in a pipeline."""

import pytest
from inprocess import cli, refusal
from support import submit, write

from runner.mock_model.messages import Reply

SCHEMA = {"type": "object", "properties": {"city": {}, "count": {}, "tags": {}, "nothing": {}, "absent": {}}}
ITEM = {"id": "a", "worked": "2 * 35000\n#### 70,000", "names": ["Lyon", "Paris"], "null": None, "blank": " "}


def test_match_scores_replies_data_and_files(project):
    scores = {
        "reply": ({"match": "{{ item.worked.split('####')[-1] }}", "as": "number"}, 1, ""),
        "dollars": ({"match": "${{ 70000 }}", "as": "{{ inputs.kind }}"}, 1, ""),
        "wrong": ({"match": 7, "as": "number"}, 0, "the reply gives '7万'; expected '7'"),
        "no-choice": ({"match": "A", "as": "choice"}, 0, "the reply gives no choice; expected 'A'"),
        "file": ({"match": "B", "as": "choice", "file": "a.txt"}, 1, ""),
        "file-value": ({"match": "(b)", "value": "text.split()[-1]", "file": "a.txt"}, 1, ""),
        "no-file": ({"match": "B", "file": "b.txt"}, 0, "b.txt does not exist"),
        "list": ({"match": ["Nice", "{{ item.names[1] }}"], "value": "data.city"}, 1, ""),
        "typed-list": ({"match": "{{ item.names }}", "value": "data.city"}, 1, ""),
        "zero": ({"match": 0, "as": "number", "value": "data.count"}, 1, ""),
        "false": ({"match": False, "value": "data.count > 0"}, 1, ""),
        "null": ({"match": 0, "as": "number", "value": "data.nothing"}, 0, "data.nothing gives no number"),
        "absent": ({"match": "null", "value": "data.absent"}, 0, "data.absent gives no answer"),
        "sum-of-null": ({"match": 1, "value": "data.nothing + 1"}, 0, "gives no answer"),
        "no-element": ({"match": "x", "value": "data.tags[-1].lower()"}, 0, "gives no answer"),
        "no-number": ({"match": 0, "value": "data.city | int"}, 0, "gives no answer"),
        "misspelled": ({"match": "Paris", "value": "data.cty"}, None, "Did you mean 'city'?"),
        "misspelled-item": ({"match": "Paris", "value": "item.nams"}, None, "Did you mean 'names'?"),
        "null-cell": ({"match": "{{ item.null }}\n"}, None, "no answer to expect"),
        "blank-cell": ({"match": "{{ item.blank }}", "as": "number"}, None, "no answer to expect"),
        "other-kind": ({"match": "{{ item.names[0] }}", "as": "number"}, None, "'Lyon' is not a number"),
        "no-kind": ({"match": "1", "as": "{{ item.id }}"}, None, "unknown kind 'a'"),
    }
    task = {"for_each": [ITEM], "prompt": "go", "schema": SCHEMA, "scores": {k: v[0] for k, v in scores.items()}}
    data = submit(city="paris.", count=0, tags=[], nothing=None)
    script = [write("a.txt", "I choose (B)"), {**data, "text": "算了3遍，答案是7万元。"}]
    project.pipeline({"a": task}, {"a": script}, inputs={"kind": "number"})
    verdicts = project.demo()["tasks"]["a"]["results"][0]["scores"]
    assert {name: each["score"] for name, each in verdicts.items()} == {k: v[1] for k, v in scores.items()}
    assert [(name, each) for name, each in verdicts.items() if scores[name][2] not in each["reason"]] == []


def test_a_revising_agent_is_not_told_the_expected_answer(project, model):
    model.reply = lambda request: Reply("It is 86,417." if request.texts_from("assistant") else "It is 25.")
    project.pipeline({"a": {"prompt": "go", "revisions": 1, "checks": {"right": {"match": 86417, "as": "number"}}}})
    assert project.run()["tasks"]["a"]["text"] == "It is 86,417."
    feedback = model.requests[-1].texts_from("user")[-1]
    assert "the reply gives '25', which is not the expected answer" in feedback and "417" not in feedback


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"match": "1", "as": "numbr"}, "Did you mean 'number'?"),
        ({"match": ["1", "ff"], "as": "number"}, "'ff' is not a number"),
        ({"match": {"a": 1}}, "write the expected answer"),
        ({"match": "1", "value": "dta.city"}, "Did you mean 'data'?"),
    ],
)
def test_a_mistake_in_match_is_refused_before_any_call(project, check, message):
    project.pipeline({"a": {"prompt": "go", "scores": {"s": check}}})
    assert message in refusal(project, "model=demo")


def test_evaluate_refuses_an_unknown_kind_before_any_call(project):
    assert "Did you mean 'number'?" in cli(project, "plan", "pipeline=evaluate", "inputs.kind=numbers", code=2).err
