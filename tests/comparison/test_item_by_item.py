"""`results`, samples, and `compare` by group, by item and over repeats."""

import csv
import gzip
import io
import json
import os
from itertools import combinations
from statistics import fmean
from unittest.mock import patch
from xml.etree import ElementTree

import inprocess
import pytest
from support import UserProject, prompt_of

import runner

pytestmark = pytest.mark.slow

# The critic is right on all of maths. Of the prose, item n is right in its first n % 4 repeats, for both.
ITEMS = [{"id": f"q{n}", "n": n, "topic": "数学" if n < 12 else "prose"} for n in range(20)]
SCRIPT = [
    {"when": "item.n == 0 and persona == 'analyst'", "fault": 400},
    {"when": "persona == 'critic' and item.n < 12 or item.n >= 12 and repeat < item.n % 4", "text": "yes"},
    {"text": "=1+1 <b>no</b>"},
]


def write_pipeline(project, file="d.jsonl"):
    task = {"for_each": {"file": file}, "prompt": "{{ item.n }}", "plugins": "none", "max_failures": 1}
    project.pipeline({"a": {**task, "scores": {"right": {"match": "yes"}}}}, {"a": SCRIPT})
    project.write("d.jsonl", "\n".join(map(json.dumps, ITEMS)))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = UserProject(tmp_path_factory.mktemp("swept"))
    write_pipeline(project)
    project.demo("-m", "persona=analyst,critic", "repeats=3", "mlflow.enabled=false")
    return project


def compared(project, *args):
    return inprocess.cli(project, "compare", *args, "--json").json


def test_results_has_a_row_for_each_item_that_adds_up_to_the_runs_score(swept):
    rows = inprocess.cli(swept, "results", "last", "--json").json
    assert len(rows) == 120 and all((swept.root / row["transcript"]).is_file() for row in rows)
    for run in inprocess.cli(swept, "runs", "last", "--json").json:
        assert fmean(row["scores"]["right"] for row in rows if row["run"] == run["id"]) == run["scores"]["right"]

    failed = list(csv.DictReader(io.StringIO(inprocess.cli(swept, "results", "--failed", "--csv").out[1:])))
    assert len(failed) == sum(row["scores"]["right"] == 0 for row in rows)
    assert [failed[1][name] for name in ("arm.persona", "item.topic", "text")] == ["analyst", "数学", "'=1+1 <b>no</b>"]
    first, second = inprocess.cli(swept, "results", "last.0", "--failed").out.splitlines()[1:3]
    assert first.split()[:4] == ["analyst", "a/q0", "failed", "0"] and "expected 'yes'" in second


def test_groups_get_their_own_verdicts_with_wider_intervals(swept):
    parts = {part["label"]: part for part in compared(swept, "--by", "item.topic")["breakdown"]}
    found = {label: part["differences"]["critic"] for label, part in parts.items()}
    assert {label: (each["value"], each["items"], each["verdict"]) for label, each in found.items()} == {
        "item.topic=prose": (0, 8, "inconclusive"),
        "item.topic=数学": (1, 12, "better"),
    }
    assert {each["confidence"] for each in found.values()} == {0.975}
    assert "Did you mean 'topic'" in inprocess.cli(swept, "compare", "--by", "item.topc", code=2).err


def test_flips_are_the_items_that_differ(swept):
    assert [flip["unit"] for flip in compared(swept, "--flips")["flips"]] == [f"a/q{n}" for n in range(12)]
    (line,) = [line for line in inprocess.cli(swept, "compare", "--flips").out.splitlines() if "a/q11" in line]
    assert "expected 'yes'" in line


def test_pass_at_k_is_the_mean_over_every_choice_of_k_repeats(swept):
    found = {part["label"]: part["measures"]["analyst"]["mean"] for part in compared(swept, "--pass-at=2")["breakdown"]}
    pairs = [pair for n in range(20) for pair in combinations([n >= 12 and r < n % 4 for r in range(3)], 2)]
    assert found == pytest.approx({"pass@2": fmean(map(any, pairs)), "pass^2": fmean(map(all, pairs))})
    assert "takes 1 to 3" in inprocess.cli(swept, "compare", "--pass-at=4", code=2).err


def test_junit_has_what_the_gate_finds(swept, tmp_path):
    inprocess.cli(swept, "compare", "--baseline=critic", "--gate", f"--junit={tmp_path}/gate.xml", code=1)
    (case,) = ElementTree.parse(tmp_path / "gate.xml").getroot()
    assert (case.get("classname"), case.get("name")) == ("analyst", "right") and "is worse" in case[0].get("message")


def test_the_api_gives_data_frames_and_tables_in_which_a_reply_is_text(project):
    write_pipeline(project)
    with patch.dict(os.environ):
        runs = runner.run_many("persona=analyst,critic", pipeline="p", model="demo", project=project.root)
        comparison = runner.compare(by="item.topic", project=project.root)
    means = runs.to_pandas().groupby("arm.persona")["score/right"].mean().to_dict()
    assert means == {run.arm["persona"]: run.scores["right"] for run in runs} and len(runs[0].to_pandas()) == 20
    assert comparison.to_pandas().set_index(["arm", "measure"])["mean"]["critic", "score/right item.topic=数学"] == 1
    assert "&lt;b&gt;no" in runs[0]._repr_html_() and "<b>" not in runs[0]._repr_html_()
    assert "critic is better" in comparison._repr_html_() and runs[1].id in runs._repr_html_()
    assert dir(runner) == ["UserError", "compare", "run", "run_many"]


def test_a_sample_is_the_same_in_every_arm_and_the_full_run_reuses_it(project, model):
    write_pipeline(project, "D.JSONL.gz")
    project.write("D.JSONL.gz", gzip.compress((project.root / "d.jsonl").read_bytes()))

    def keys(*args):
        return [[each["key"] for each in run["tasks"]["a"]["results"]] for run in project.run("-m", *args)]

    first, second = keys("persona=analyst,critic", "limit=5", "cache=always")
    assert first == second != [f"q{n}" for n in range(5)] and len(first) == 5
    assert keys("persona=analyst", "limit=5", "seed=1", "model=demo") != [first]
    model.requests.clear()
    assert {*first} < {*keys("persona=analyst", "limit=8", "cache=always")[0]} and len(model.requests) == 3
    (full,) = project.cli("resume", "last", "limit=null", "--json").json
    assert (
        len(full["tasks"]["a"]["results"]) == 20 and len({*map(prompt_of, model.requests)}) == len(model.requests) == 15
    )


@pytest.mark.parametrize("content", [b'{"n": 1}\n', gzip.compress(b'{"n": 1}\n' * 999)[:-20]], ids=["plain", "cut"])
def test_a_file_that_is_not_whole_gzip_is_refused(project, content):
    write_pipeline(project, "d.jsonl.gz")
    project.write("d.jsonl.gz", content)
    assert "cannot unpack d.jsonl.gz" in inprocess.refusal(project, "model=demo")


def test_pass_at_k_has_no_value_where_only_a_failure_was_seen(project):
    task = {"for_each": "range(8) | list", "prompt": "{{ item }}", "scores": {"right": {"match": "yes"}}}
    project.pipeline({"a": task}, {"a": [{"fault": 400}]})
    project.demo("concurrency=1", code=1)
    (part,) = compared(project, "--pass-at=1")["breakdown"]
    assert [(each["mean"], each["unscored"]) for each in part["measures"].values()] == [(None, 7)]
