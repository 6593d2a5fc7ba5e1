"""The text that people read in MLflow."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runner.comparison.arms import arm_name as values_of
from runner.comparison.exports import as_markdown
from runner.comparison.records import ArmFigures, Comparison, Difference, Estimate
from runner.store.records import RunRecord
from runner.store.sessionlog import verbatim
from runner.tracking.names import arm_name, keys_fit_first, sweep_name

MARKUP = [
    "`",
    "```",
    "\n",
    "\r",
    " ",
    "    ",
    "\t",
    "<b>",
    "# ",
    "*",
    "![a](b)",
    "|",
    "---",
    "\\",
    "&amp;",
    "字",
    "~~~",
]


@given(st.lists(st.sampled_from(MARKUP)).map("".join))
def test_any_text_is_rendered_as_its_own_lines_and_nothing_else(text):
    blocks = MarkdownIt("commonmark").enable("table").parse(verbatim(text))
    parts = [part for block in blocks for part in block.children or []]
    assert {block.type for block in blocks} <= {"paragraph_open", "inline", "paragraph_close"}
    assert all(
        part.type in ("code_inline", "hardbreak") or part.content.isspace() or not part.content for part in parts
    )
    assert {part.type for part in parts} <= {"code_inline", "hardbreak", "text"}
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    assert [part.content for part in parts if part.type == "code_inline"] == lines


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        ([{"persona": "analyst"}, {"persona": "critic"}], ["persona=analyst #2", "persona=critic #2"]),
        (
            [{"model": "deepseek-chat"}, {"model": "deepseek-reasoner"}],
            ["deepseek-chat #2 (model)", "deepseek-reasoner #2 (model)"],
        ),
        ([{"model.temperature": "0.123456789012"}], ["0.123 #2 (model.temperature)"]),
        ([{"a": "1", "b": "1"}, {"a": "1", "b": "2"}], ["a=1 b=1 #2", "a=1 b=2 #2"]),
        (
            [{"persona": "critic", "b": "1"}, {"persona": "critic", "b": "2"}],
            ["critic 1 #2 (persona, b)", "critic 2 #2 (persona, b)"],
        ),
    ],
)
def test_an_arms_name_has_its_key_first_unless_that_hides_what_differs(arms, expected):
    runs = [RunRecord(id="", dir="", arm=arm, repeat=1, name=f"{values_of(arm)} #2") for arm in arms]
    assert [arm_name(run, keys_first=keys_fit_first(runs)) for run in runs] == expected


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ({"<b>*": ["better"], "c": ["inconclusive"]}, "<b>* is better than a"),
        ({"b": ["better"], "c": ["worse"], "d": ["worse"]}, "b is better, c and d are worse than a"),
        (dict.fromkeys("bcd", ("worse",)), "3 arms are worse than a"),
        ({"b": ["better", "worse"]}, "better than a on some scores, worse on others"),
        ({"b": ["inconclusive"]}, "inconclusive"),
        ({"b": []}, "no scores, so no verdict"),
        ({}, "one arm, so no verdict"),
    ],
)
def test_a_sweeps_name_ends_with_its_verdict(findings, expected):
    scores = [f"score/s{n}" for n in range(max(map(len, findings.values()), default=0))]
    measures = {name: Estimate(mean=1) for name in (*scores, "cost", "tokens", "time")}
    arms = [ArmFigures(name="a", runs=[], measures=measures)]
    for name, found in findings.items():
        differences = {s: Difference(value=1, confidence=0.95, verdict=v) for s, v in zip(scores, found, strict=True)}
        verdict = found[0] if len(found) == 1 else "inconclusive"
        arms.append(ArmFigures(name=name, runs=[], measures=measures, differences=differences, verdict=verdict))
    description = as_markdown(Comparison(baseline="a", arms=arms, judged=scores))
    assert sweep_name(RunRecord(id="", dir="", name="p sweep"), description) == f"p sweep: {expected}"
