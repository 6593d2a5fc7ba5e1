"""`compare` in CI: against a saved baseline, or a run in MLflow, from a fresh checkout."""

import json
import shutil
from pathlib import Path

import inprocess
import pytest
from support import UserProject

pytestmark = pytest.mark.slow

# They have no id, and are too long to be saved as they are.
ITEMS = [{"q": f"{'问' * 70} {n}", "n": n, "topic": "ab"[n % 2]} for n in range(24)]
SCRIPT = [
    {"when": "item.n == 23", "fault": 400},
    {"when": "item.n >= inputs.wrong + (persona == 'analyst') + repeat", "text": "yes, PRIVATE"},
    {"text": "no"},
]


def checkout(root, **score):
    project = UserProject(root)
    project.write("d.jsonl", "\n".join(map(json.dumps, ITEMS)))
    task = {"for_each": {"file": "d.jsonl"}, "prompt": "{{ item.q }}", "plugins": "none", "max_failures": 1}
    task["scores"] = {"right": {"contains": "yes", **score}}
    project.pipeline({"a": task}, {"a": SCRIPT}, inputs={"wrong": 0})
    return project


def sweep(project, *args):
    return project.demo("-m", "persona=analyst,critic", "repeats=2", *args)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    project = checkout(tmp_path_factory.mktemp("old"))
    project.runs = sweep(project)
    inprocess.cli(project, "compare", "--save", "base.json")
    return project


@pytest.fixture(scope="module")
def new(old, tmp_path_factory):
    project = checkout(tmp_path_factory.mktemp("new"))
    shutil.copy(old.root / "base.json", project.root)
    sweep(project, "inputs.wrong=12", "mlflow.enabled=false")
    return project


def figures(project, *args):
    found = project.cli("compare", *args, "--by=item.topic", "--pass-at=2", "--flips", "--json").json
    parts = [[*part["measures"].values(), *part["differences"].values()] for part in found["breakdown"]]
    flips = [(flip["unit"], flip["value"]) for flip in found["flips"]]
    return [(arm["measures"], arm["differences"], arm["billed_usd"]) for arm in found["arms"]], parts, flips


def test_a_baseline_and_an_mlflow_id_give_the_figures_of_the_runs_themselves(old, new, tmp_path):
    both = UserProject(shutil.copytree(new.root, tmp_path / "both"))
    shutil.copytree(old.root / "outputs", both.root / "outputs", dirs_exist_ok=True)
    top = json.loads((Path(old.runs[0]["dir"]).with_name(old.runs[0]["sweep"]) / "run.json").read_text())
    wanted = figures(both, top["id"], "last")
    assert wanted[0][2][1]["score/right"]["items"] == 24 and wanted[0][2][1]["score/right"]["verdict"] == "worse"
    assert figures(new, "base.json", "last") == wanted
    store = f"mlflow.uri=sqlite:///{old.root}/mlflow.db"
    assert figures(new, top["mlflow_run_id"], "last", store) == wanted
    one = json.loads((Path(old.runs[1]["dir"]) / "run.json").read_text())
    assert "is worse" in new.cli("compare", one["mlflow_run_id"], "last.1", store, "--gate", code=1).err
    assert "cannot get run" in new.cli("compare", "0" * 32, store, code=2).err


def test_the_gate_holds_each_arm_against_its_saved_self_and_saves_no_loss(old, new):
    before = (new.root / "base.json").read_bytes()
    args = ["compare", "base.json", "last", "--gate", "--save=base.json", "--html=page.html"]
    assert inprocess.cli(new, *args, code=1).err.count("is worse than in") == 2
    assert (new.root / "base.json").read_bytes() == before and ITEMS[0]["q"] in (new.root / "page.html").read_text()
    assert "The gate passes" in inprocess.cli(old, *args).err and (old.root / "base.json").read_bytes() == before


def test_it_is_small_and_holds_no_reply_long_text_or_path(old):
    text = (old.root / "base.json").read_text()
    assert len(text) < 96 * 220 and not any(each in text for each in ("PRIVATE", "问" * 30, str(old.root)))


def test_the_file_that_this_format_wrote_still_pairs(new):
    shutil.copy(Path(__file__).parent.parent / "stored/baseline2.json", new.root)
    found = inprocess.cli(new, "compare", "baseline2.json", "last", "--json").json["arms"][2]["differences"]
    assert (found["score/right"]["items"], found["score/right"]["verdict"]) == (24, "worse")


def test_what_cannot_be_compared_or_saved_is_refused(old, tmp_path):
    project = checkout(tmp_path, contains="no")
    text = (old.root / "base.json").read_text()
    project.write("base.json", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    project.write("merged.json", f"<<<<<<< HEAD\n{text}")
    run = project.demo("mlflow.enabled=false")
    for args, message in [
        (["base.json", "last"], "save a new baseline"),
        (["merged.json", "last"], "no saved baseline"),
        ([f"{run['dir']}/run.json", "last"], "no saved baseline"),
        (["gone.json", "last"], "cannot read gone.json"),
        (["--save=base.txt"], "ends in .json"),
    ]:
        assert message in inprocess.cli(project, "compare", *args, code=2).err
    project.demo("mlflow.enabled=false", "budget.tokens=300", code=1)
    assert "is unfinished" in inprocess.cli(project, "compare", "--save=base.json", code=2).err


def test_a_gate_that_could_not_have_told_fails_and_says_so_in_junit(old, tmp_path):
    project = checkout(tmp_path)
    project.demo("limit=4", "inputs.wrong=99", "mlflow.enabled=false")
    for baseline, code, message in ((old.root / "base.json", 1, "only 4 items"), ("gone.json", 2, "cannot read")):
        inprocess.cli(project, "compare", str(baseline), "last", "--gate", "--junit=gate.xml", code=code)
        assert message in (project.root / "gate.xml").read_text()
