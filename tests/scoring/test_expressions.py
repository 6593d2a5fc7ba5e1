"""Numbers in expressions, and mistakes in them."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import refusal

from runner.errors import TaskError
from runner.graph.templates import evaluate, render


def value_of(expression, text):
    return asyncio.run(evaluate(expression, {"text": text}))


@pytest.mark.slow
def test_a_reply_that_is_no_number_is_wrong_and_never_zero(project):
    said = [(0, "I am not sure."), (0, "0"), (300, "90,000"), (300, "９００００"), (2, "It is not 4")]
    scores = {"correct": {"expr": "text | int == item[0] * item[0]"}, "points": {"expr": "text | float"}}
    project.pipeline(
        {"a": {"for_each": [list(each) for each in said], "run": ["echo", "{{ item[1] }}"], "scores": scores}}
    )
    verdicts = [result["scores"] for result in project.demo()["tasks"]["a"]["results"]]
    assert [each["correct"]["score"] for each in verdicts] == [0, 1, 1, 1, 0]
    assert [each["points"]["score"] for each in verdicts] == [None, 0, 90000, 90000, None]
    assert "'I am not sure.' is not a number" in verdicts[0]["points"]["reason"]


@pytest.mark.parametrize("text", ["unsure", "", None, "nan", "0 or 1", "25%", "1/0", [0]])
def test_what_is_no_number_fails_each_comparison_and_cannot_be_printed(text):
    for condition in ("text | int == 0", "text | float <= 0", "0 <= text | int", "(1 - text | float) | abs | int < 9"):
        assert value_of(condition, text) is False
    assert value_of("[text | int(7), text | float(default=0), 'a' if text | int else 'b']", text) == [7, 0, "b"]
    for template in ("{{ text | int }}", "{{ [text | float + 1] }}", "{{ 'n=' ~ text | int }}"):
        with pytest.raises(TaskError, match="is not a number"):
            asyncio.run(render(template, {"text": text}))


def test_it_stays_no_number_in_a_worker():
    assert value_of("(text | float * 2) | round(1) == 0 or [1, text | int] | sum == 1", "unsure") is False
    for expression in ("text | float | round(1, 'floor')", "'%.2f' | format(text | float)", "range(text | int) | list"):
        with pytest.raises(TaskError, match="'unsure' is not a number"):
            value_of(expression, "unsure")


def test_what_jinja_reads_is_still_read():
    assert value_of("[text | int, text | float, 2.9 | int, true | int]", " -42.7\n") == [-42, -42.7, 2, 1]
    assert value_of("[text | int(base=16), '1_000' | int, '1e3' | int, 'inf' | float > 9]", "ff") == [
        255,
        1000,
        1000,
        True,
    ]


@given(st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_a_printed_number_is_read_back(number):
    name = type(number).__name__
    assert value_of(f"text | {name}", str(number)) == value_of(f"text | {name}", f"{number:,}") == number


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("text | lenght > 1", "unknown filter 'lenght'. Did you mean 'length'?"),
        ("1 if data else text | flaot", "Did you mean 'float'?"),
        ("data is nubmer", "unknown test 'nubmer'. Did you mean 'number'?"),
        ("data | map('uper') | list", "Did you mean 'upper'?"),
        ("{{ text }} == 1", "scores.s.expr: an expression is written without braces"),
        ("{{ text }} == {{ data }}", "without braces"),
    ],
)
def test_a_mistake_in_an_expression_is_a_config_error(project, expression, message):
    project.pipeline({"a": {"prompt": "go", "scores": {"s": {"expr": expression}}}})
    assert message in refusal(project, "model=demo")
