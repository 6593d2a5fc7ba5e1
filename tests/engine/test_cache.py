"""No task is paid for twice, and no samples that should be separate share an answer."""

import json
import os
import shutil

import pytest
from support import ModelServer, artifact, prompt_of, write

import runner
from runner.mock_model.messages import Reply

SKILL = "---\nname: mine\ndescription: Mine\n---\nBody"
TASK = {
    "prompt": "Say {{ inputs.word }}",
    "skills": ["mine"],
    "context": ["brief.txt"],
    "checks": {"gate": {"call": "gates:gate"}},
    "scores": {"s": {"call": "marks:mark"}},
}


def pipeline(project, name="a", **changes):
    project.pipeline({name: {**TASK, **changes}}, inputs={"word": "hi", "unread": ""}, files={"d": "data"})


# One thing that decides a task -> overrides, after any edit to the project.
CHANGES = {
    "id": lambda p: pipeline(p, "b"),
    "item": lambda p: pipeline(p, for_each=["x"]),
    "prompt": lambda p: pipeline(p, prompt="Shout {{ inputs.word }}"),
    "input": lambda p: ["inputs.word=ho"],
    "model": lambda p: ["model=deepseek-reasoner"],
    "temperature": lambda p: ["model.temperature=0.1"],
    "persona": lambda p: ["persona.prompt=Be brief."],
    "plugins": lambda p: ["plugins=files"],
    "sandbox": lambda p: ["sandbox=read-only"],
    "skill": lambda p: p.write(".dsh/skills/mine/SKILL.md", f"{SKILL} 2"),
    "skill's file": lambda p: p.write(".dsh/skills/mine/more.txt", "x"),
    "schema": lambda p: pipeline(p, schema={"type": "object"}),
    "checks": lambda p: pipeline(p, checks={"c": {"contains": "o"}}),
    "workspace file": lambda p: p.write("data/f.txt", "2"),
    "attached file": lambda p: p.write("brief.txt", "2"),
    "a check's imported code": lambda p: p.write("levels.py", "LEVEL = 2"),
}


@pytest.fixture
def cached(project, model):
    """Runs the pipeline in this process, and says how many model calls that took."""
    model.reply = lambda r: Reply("ok", [("submit_result", {})] if "submit_result" in r.tools else [])
    files = {".dsh/skills/mine/SKILL.md": SKILL, "data/f.txt": "1", "brief.txt": "1", "weights.py": "WEIGHT = 1"}
    files["marks.py"] = "from weights import WEIGHT\ndef mark(workspace):\n    return WEIGHT\n"
    files["gates.py"] = "from levels import LEVEL\ndef gate(workspace):\n    return LEVEL\n"
    files["levels.py"] = "LEVEL = 1"

    def calls(*overrides, edit=lambda project: None):
        shutil.rmtree(project.root / ".dsh", ignore_errors=True)
        for name, content in files.items():
            project.write(name, content)
        pipeline(project)
        extra = edit(project)
        records = runner.run_many(
            "pipeline=p", "cache=always", *overrides, *(extra if isinstance(extra, list) else []), project=project.root
        )
        assert {record.status for record in records} == {"succeeded"}
        return sum(record.calls for record in records)

    return calls


@pytest.mark.slow
def test_each_part_of_the_key_makes_a_miss(cached, monkeypatch):
    assert (cached(), cached()) == (1, 0)
    assert {name: cached(edit=edit) for name, edit in CHANGES.items()} == dict.fromkeys(CHANGES, 1)
    assert cached("inputs.unread=x", "pipeline.tasks.a.timeout=99", "model.price.input=9") == 0
    assert cached("repeats=2") == 1
    other = ModelServer()
    assert cached(edit=lambda p: p.write(".env", f"DEEPSEEK_API_KEY={other.key}\nDEEPSEEK_BASE_URL={other.url}\n")) == 1
    monkeypatch.setattr("runner.engine.fingerprint.runtime_version", lambda: "9.9")
    assert cached() == 1
    other.close()


def test_a_change_to_a_scores_imported_code_keeps_the_work_and_scores_it_again(project, cached):
    assert (cached(), cached(edit=lambda p: p.write("weights.py", "WEIGHT = 0.5"))) == (1, 0)
    assert [record["scores"] for record in project.cli("runs", "last", "--json").json] == [{"s": 0.5}]


def test_a_sweep_runs_identical_tasks_once_even_in_flight(project, model):
    model.reply = lambda r: Reply("ok", [] if r.tool_results else [("write", write("f", "made")["args"])], delay=0.2)
    project.pipeline(
        {
            "pinned": {"prompt": "pinned", "persona": "assistant", "outputs": ["f"]},
            "own": {"prompt": "own", "needs": ["pinned"]},
        }
    )
    runs = project.run("-m", "persona=analyst,critic,executive")

    assert (len(model.asked("pinned")), len(model.asked("own"))) == (2, 6)
    payer, *hits = sorted((run["tasks"]["pinned"] for run in runs), key=lambda task: -task["calls"])
    for hit in (task["results"][0] for task in hits):
        assert hit["usage"]["cost_usd"] == 0 and hit["cached"]["usage"]["cost_usd"] == payer["cost_usd"] > 0
        assert hit["cached"]["seconds"] >= 0.4 and hit["sessions"] == payer["results"][0]["sessions"]
    assert [artifact(run, "pinned/f") for run in runs] == ["made"] * 3


@pytest.mark.parametrize(
    ("arguments", "calls"),
    [
        (["repeats=3"], 3),
        (["inputs.seed=1,2,3"], 3),
        (["persona=critic,critic"], 2),
        (["persona=critic,analyst", "inputs.seed=1,2"], 4),
    ],
)
@pytest.mark.slow
def test_separate_samples_never_share_an_answer(project, model, arguments, calls):
    project.pipeline({"a": {"prompt": "go"}}, inputs={"seed": 0})
    project.run("-m", *arguments)
    assert len(model.requests) == calls


@pytest.mark.slow
def test_always_reruns_only_what_was_edited_or_is_not_cacheable(project, model):
    model.reply = lambda request: Reply(fault=400) if prompt_of(request) == "fails" else Reply("ok")
    tasks = {
        "first": {"prompt": "first"},
        "fresh": {"prompt": "fresh", "cache": False},
        "fails": {"prompt": "fails"},
        "command": {"run": ["true"]},
        "pure": {"run": ["true"], "cache": True},
        "last": {"prompt": "last", "needs": ["first"]},
    }
    project.pipeline(tasks)
    project.run(code=1)

    def hits(*overrides):
        return [name for name, task in project.run(*overrides, code=1)["tasks"].items() if task["results"][0]["cached"]]

    assert hits("cache=always", "pipeline.tasks.last.prompt=edited") == ["first", "pure"]
    assert hits() == hits("cache=never") == hits("cache=always", "cache_ttl=1ms") == []


def test_a_damaged_entry_is_a_miss_and_prune_removes_what_is_unused(project):
    project.pipeline({"a": {"run": ["sh", "-c", "echo good > f"], "outputs": ["f"], "cache": True}})
    project.run()
    (entry,), (blob,) = (list(project.root.glob(f"outputs/.store/{kind}/*/*")) for kind in ("cache", "objects"))
    stored = json.loads(entry.read_text())
    tampered = json.dumps({**stored, "value": {**stored["value"], "text": "wrong"}})
    for path, damage in ((blob, "evil\n"), (entry, "{"), (entry, tampered)):
        path.write_text(damage)
        record = project.run("cache=always")
        assert artifact(record, "a/f") == "good\n" and not record["tasks"]["a"]["results"][0]["cached"]

    os.utime(blob, (0, 0))
    assert "Removed 1 cache entries" in project.cli("cache", "prune", "--all").out and blob.exists()
    shutil.rmtree(next(project.root.glob("outputs/2*")))
    project.cli("cache", "prune")
    assert not blob.exists() and not entry.exists()
