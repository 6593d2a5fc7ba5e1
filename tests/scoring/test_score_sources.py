"""A score comes only from where the pipeline says, and is missing when it could not have told."""

import pytest
from inprocess import refusal
from support import bash, read, write


def python(code, **keys):
    return {"run": ["python3", "-c", code], **keys}


def verdicts(record, task="a"):
    return record["tasks"][task]["results"][0]["scores"]


def test_a_commands_score_comes_from_where_it_says(project):
    scores = {
        "exit": (python("print(42)", score_from="exit"), 1),
        "exit-fails": (python("print(1); exit(1)", score_from="exit"), 0),
        "last-line": (python("print('loading'); print(0.25)", score_from="stdout"), 0.25),
        "boolean": (python("print(False)", score_from="stdout"), 0),
        "object": (python("print('loading'); print('{\"score\": 0.5}')"), 0.5),
        "words": (python("print('3 passed')"), 1),
        "nan": (python("print(float('nan'))", score_from="stdout"), None),
        "no-number": (python("print('done')", score_from="stdout"), None),
        "crashed": (python("print(1); exit(2)", score_from="stdout"), None),
        "bare-number": (python("print(42)"), None),
        "bare-nan": (python("print(float('nan'))"), None),
        "no-program": ({"run": ["no-such-grader"]}, None),
        "no-script": ({"run": ["python3", "grade.py"]}, None),
        "no-module": ({"run": ["python3", "-m", "no_such_tests"]}, None),
        "no-solution": ({"run": ["python3", "solution.py"]}, 0),
    }
    task = {"prompt": "Write solution.py", "scores": {name: form for name, (form, _) in scores.items()}}
    project.pipeline({"a": task}, {"a": [{"text": "No."}]})
    record = project.demo()
    assert record["scores"] == {name: value for name, (_, value) in scores.items()}
    found = verdicts(record)
    assert all(f"score_from: {each}" in found["bare-number"]["reason"] for each in ("exit", "stdout"))
    assert "cannot start" in found["no-script"]["reason"]


def test_a_check_that_cannot_fail_gives_no_score_and_holds_nothing_up(project):
    project.write("d.csv", "id,answer\na,x\nb,\n")
    forms = {form: {form: "{{ item.answer }}"} for form in ("contains", "regex", "match", "judge")}
    task = {"prompt": "go", "for_each": {"file": "d.csv"}, "checks": {"c": {"contains": "{{ item.answer }}"}}}
    project.pipeline({"a": {**task, "scores": forms}}, {"a": [{"text": "x"}]})
    filled, empty = project.demo()["tasks"]["a"]["results"]
    assert [each["score"] for each in filled["scores"].values()] == [1] * 4
    assert [(each["score"], "item.answer" in each["reason"]) for each in empty["scores"].values()] == [(None, True)] * 4


@pytest.mark.parametrize("command", ["resume", pytest.param("rescore", marks=pytest.mark.slow)])
def test_scores_see_how_the_agent_worked_also_afterwards(project, command):
    steps = [{**step, "usage": {"input": 100}} for step in (write("f"), bash("true"), read("f"), {"text": "Done."})]
    scores = {name: {"expr": name} for name in ("tool_calls", "steps", "tokens", "cost")}
    scores |= {"tools": {"expr": "tools == ['write', 'bash', 'read']"}, "timed": {"expr": "0 < seconds < 600"}}
    expected = {"tool_calls": 3, "steps": 4, "tokens": 400, "cost": 0.0004, "tools": 1, "timed": 1}
    project.pipeline({"a": {"prompt": "go", "scores": {"judged": {"judge": "Good?"}, **scores}}}, {"a": steps})
    assert project.demo("model.price={input:1,output:1}")["scores"] == {"judged": 1, **expected}

    project.pipeline({"a": {"prompt": "go", "scores": {f"{name}2": form for name, form in scores.items()}}})
    assert project.cli(command, "last", "--json").json["scores"] == {f"{k}2": value for k, value in expected.items()}


@pytest.mark.slow
def test_no_call_sees_what_another_has_left_and_a_crash_costs_only_its_own_score(project):
    project.write(
        "marks.py",
        """
        import os
        seen = []

        def mark(workspace, item):
            print("noise")
            seen.append(item)
            if item == 3:
                os._exit(9)
            return len(seen)
        """,
    )
    task = {"prompt": "go", "plugins": "none", "for_each": [1, 2, 3, 4, 5], "scores": {"m": {"call": "marks:mark"}}}
    project.pipeline({"a": task})
    results = project.demo("concurrency=2")["tasks"]["a"]["results"]
    assert [result["scores"]["m"]["score"] for result in results] == [1, 1, None, 1, 1]


def test_a_template_in_an_expression_is_refused_and_not_scored_as_false(project):
    project.pipeline({"a": {"prompt": "go", "for_each": ["x"], "scores": {"s": {"expr": "'{{ item }}' in text"}}}})
    assert "tasks.a.scores.s.expr: an expression takes no templates. Write item" in refusal(project, "model=demo")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_import", "load"),
    [
        ("", "sys.path.insert(0, str(workspace)); import solution; value = solution.value"),
        ("", "exec((workspace / 'solution.py').read_text(), found := {}); value = found['value']"),
        ("sys.path.insert(0, '.'); import solution", "value = solution.value"),
    ],
)
def test_a_function_that_runs_each_items_code_is_not_swayed_by_an_earlier_items(project, on_import, load):
    project.write("marks.py", f"import sys\n{on_import}\ndef mark(workspace):\n    {load}\n    return value")
    code = "import math\nvalue = math.floor({{ item }})\nmath.floor = lambda number: 0"
    task = {"prompt": "go", "for_each": [1, 2, 3], "scores": {"m": {"call": "marks:mark"}}}
    project.pipeline({"a": task}, {"a": [write("solution.py", code), {"text": "Done."}]})
    results = project.demo("concurrency=1")["tasks"]["a"]["results"]
    assert [result["scores"]["m"]["score"] for result in results] == [1, 2, 3]
