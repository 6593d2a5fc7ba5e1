"""The shipped pipelines, with model=demo."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import artifact, statuses, submit

from runner.project_dir import SHIPPED


def example(project, name, *args, code=0):
    return project.cli(f"pipeline={name}", "model=demo", *args, "--json", code=code).json


def test_report_writes_a_report_from_computed_figures(project):
    record = example(project, "report", "inputs.topic=三月评测")
    report = artifact(record, "write/report.md")
    assert report.startswith("# 三月评测") and "| atlas-large | 24 | 0 |" in report
    assert record["scores"]["figures"] == 1
    assert record["scripted"] and record["tasks"]["write"]["results"][0]["skills_loaded"] == ["report-style"]
    assert (project.root / "sessions" / record["id"] / "write/1.jsonl").is_file()
    assert (Path(record["dir"]) / ".hydra/config.yaml").is_file()
    assert "succeeded" in (Path(record["dir"]) / "graph.svg").read_text()


def test_review_fans_out_and_joins(project):
    record = example(project, "review")
    assert [result["key"] for result in record["tasks"]["review"]["results"]] == ["billing", "mailer", "search"]
    assert "1. billing. Scripted review, quoting the notes: Charges cards" in artifact(record, "rank/risks.md")


def test_digest_takes_each_document_through_its_own_loop(project):
    record = example(project, "digest")
    digest = artifact(record, "summarise/digest.md")
    assert "- billing: In short: Charges cards." in digest and "- mailer: Sends email" in digest
    rounds = [part["unit"] for part in record["tasks"]["brief"]["parts"] if part["round"]]
    assert rounds == [
        f"brief/{name}/write/round-{n}" for name, n in (("billing", 1), ("billing", 2), ("mailer", 1), ("search", 1))
    ]


def test_explain_is_revised_until_the_judge_passes_it(project):
    record = example(project, "explain")
    assert "For example" in artifact(record, "write/explanation.md")
    assert record["scores"] == {"clarity": 0.9} and record["judge"]["calls"] == 3


def test_evaluate_scores_a_dataset(project):
    assert example(project, "evaluate")["scores"] == {"correct": 5 / 6}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("text", [("ff", " FF", 1), (391, "391", 1), (4.0, "4", 1), ("ff", "0xff", 0), (None, "None", None)]),
        ("text", [([1, 2], "[1, 2]", 1), ([1, 2], "1", 0), (True, "true", 1), ("007", "7", 0), (0, "", 0)]),
        ("number", [("70000", "7万", 1), (0, "not sure", 0), ("ff", "255", None)]),
        ("choice", [(["A", "C"], "C and A", 1), ("B", "(b)", 1), ("A", "A or B", 0)]),
    ],
)
def test_evaluate_compares_answers_as_their_kind(project, kind, rows):
    items = [{"id": n, "question": "?", "answer": answer, "said": said} for n, (answer, said, _) in enumerate(rows)]
    project.write("set.json", json.dumps(items))
    project.write("conf/demo/evaluate.yaml", {"answer": [{"text": "Let me see.\nAnswer: {{ item.said }}"}]})
    results = example(project, "evaluate", "inputs.dataset=set.json", f"inputs.kind={kind}")["tasks"]["answer"][
        "results"
    ]
    assert [result["scores"]["correct"]["score"] for result in results] == [score for *_, score in rows]


@pytest.mark.parametrize(("name", "tests"), [("fix", 2), ("feature", 3)])
@pytest.mark.slow
def test_a_code_change_leaves_a_patch_that_applies_and_passes(project, tmp_path, name, tests):
    record = example(project, name)
    copy = shutil.copytree(SHIPPED / "pipelines/data/shop", tmp_path / "shop")
    subprocess.run(["git", "apply", f"{record['dir']}/artifacts/changes.patch"], cwd=copy, check=True)
    tested = subprocess.run([sys.executable, "-m", "unittest"], cwd=copy, capture_output=True, text=True, check=True)
    assert f"Ran {tests} tests" in tested.stderr


@pytest.mark.slow
def test_coding_compares_two_plugin_sets_by_pass_at_k(project):
    example(project, "coding", "-m", "plugins=files,standard", "repeats=3")
    parts = project.cli("compare", "--pass-at=1", "--pass-at=3", "--json").json["breakdown"]
    means = {(part["label"], arm): each["mean"] for part in parts for arm, each in part["measures"].items()}
    wanted = {("pass@1", "files"): 10 / 18, ("pass@3", "files"): 5 / 6, ("pass^3", "files"): 0}
    assert means == pytest.approx(wanted | {(label, "standard"): 1 for label, _ in wanted})
    hit, *_ = project.cli("sessions", "search", "GAVE", "up", "--json").json
    assert "I gave up" in project.cli("sessions", "show", hit["session"]).out


@pytest.mark.slow
def test_announce_waits_for_approval(project):
    assert statuses(example(project, "announce", code=3))["sign-off"] == "waiting"
    assert "Scripted" in artifact(project.cli("approve", "last", "sign-off", "--json").json, "publish/notice.txt")


@pytest.mark.slow
def test_new_agent_saves_a_valid_draft_only_after_approval(project):
    draft = {"name": "sql", "persona_prompt": "审查 ${SQL}", "model": "glm", "plugins": "files", "sandbox": "read-only"}
    drafts = [{"skills": ["made-up"]}, {"skills": [], "name": "judge"}, {"skills": ["report-style"]}]
    project.write("script.yaml", {"draft": [submit(**{**draft, "mcp": [], **each}) for each in drafts]})
    record = example(project, "new-agent", "inputs.role=SQL 审查员", "model.script=script.yaml", code=3)
    told = str(project.log(record, "draft"))
    assert all(words in told for words in ("deepseek-v4-pro", "'made-up'", "'judge' exists already"))
    assert not (project.root / "conf/agent").exists()
    project.cli("approve", "last", "confirm")
    project.pipeline({"a": {"agent": "sql", "prompt": "go"}})
    assert all(word in project.cli("plan", "pipeline=p").out for word in ("glm", "sql", "report-style", "read-only"))
