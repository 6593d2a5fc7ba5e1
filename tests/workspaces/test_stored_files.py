"""What is copied, and what stays on disk."""

import json
import os

import pytest
from support import prompt_of

from runner.mock_model.messages import Reply

pytestmark = pytest.mark.slow
LEAVES = {"run": ["sh", "-c", "truncate -s 1G big; echo 1 > small; echo 2 > out"], "outputs": "out", "cache": True}


def stored_sizes(project):
    return sorted(path.stat().st_size for path in project.root.glob("outputs/.store/objects/*/*"))


def rescored(project, **scores):
    project.pipeline({"t": LEAVES | {"scores": scores}})
    return project.cli("rescore", "last", "--json").json


def test_scratch_files_are_kept_within_a_limit_and_a_score_never_guesses_at_the_rest(project):
    has_big = {"run": ["test", "-f", "big"]}
    project.pipeline(
        {"t": LEAVES | {"scores": {"live": has_big}}, "talk": {"prompt": "x", "plugins": "none", "needs": "t"}}
    )
    assert project.demo()["scores"] == {"live": 1} and stored_sizes(project) == [2, 2]

    scores = {
        "all": has_big,
        "small": {"run": ["test", "-f", "small"], "keep": "small"},
        "out": {"file": "out", "contains": "2"},
    }
    record = rescored(project, **scores)
    assert record["scores"] == {"all": None, "small": 1, "out": 1}
    assert "it may read big" in record["tasks"]["t"]["results"][0]["scores"]["all"]["reason"]

    for path in project.root.glob("outputs/.store/objects/*/*"):
        os.utime(path, (0, 0))
    project.cli("cache", "prune")
    assert stored_sizes(project) == [2, 2]
    project.cli("cache", "prune", "--scratch")
    assert stored_sizes(project) == [2]
    assert rescored(project, one={"file": "small"}, two={"file": "out"})["scores"] == {"one": None, "two": 1}


def test_work_is_done_again_only_for_a_new_task_that_needs_what_was_not_stored(project):
    leaves = LEAVES | {"run": ["sh", "-c", "truncate -s 101M big; echo 2 > out"]}
    project.pipeline({"t": leaves})
    first = project.run("cache=always")
    assert project.cli("resume", "last", "--json").json["id"] == first["id"]
    project.pipeline({"t": leaves, "size": {"run": ["stat", "-c", "%s", "big"], "needs": "t"}})
    assert project.cli("resume", "last", "--json").json["result"] == str(101 * 2**20)


@pytest.mark.parametrize(("sandbox", "copies"), [("read-only", 1), ("workspace-write", 4)])
def test_items_that_only_read_share_one_folder(project, model, sandbox, copies):
    model.reply = lambda request: Reply("ok", [] if request.tool_results else [("read", {"file_path": "a"})], delay=1)
    project.pipeline({"t": {"for_each": [1, 2, 3, 4], "prompt": "{{ item }}"}}, files={"a": {"text": "shared"}})
    results = project.run(f"sandbox={sandbox}")["tasks"]["t"]["results"]
    headers = [json.loads((project.root / each["sessions"]["agent"]).read_text().splitlines()[0]) for each in results]
    assert len({header["cwd"] for header in headers}) == copies
    assert sum("shared" in text for request in model.requests for text in request.tool_results) == 4


def test_runs_that_wait_for_their_folder_keep_no_other_from_starting(project, model):
    model.reply = lambda request: Reply("ok", delay=1)
    project.pipeline(
        {"t": {"prompt": "{{ inputs.at }}"}}, inputs={"at": "", "n": 0}, workspace={"path": "{{ inputs.at }}"}
    )
    project.run("-m", "inputs.at=a,b", "inputs.n=1,2", "concurrency=2")
    assert sorted(map(prompt_of, model.requests[:2])) == ["a", "b"]


def test_a_turn_stores_only_what_it_adds_and_the_next_has_it_all(project, model):
    for turn in range(4):
        project.cli("ask", f"turn {turn}", "--session-id", "s")
    assert model.requests[-1].texts_from("user") == [f"turn {turn}" for turn in range(4)]
    logs = [path.read_text() for path in sorted(project.root.glob("sessions/*/ask/1.jsonl"))]
    assert [[turn for turn in range(4) if f"turn {turn}" in log] for log in logs] == [[0], [1], [2], [3]]

    project.cli("ask", "aside", "--session-id", "last:ask")
    project.cli("sessions", "rm", "s")
    name = project.cli("sessions", "list", "--json").json[0]["name"]
    project.cli("ask", "more", "--session-id", name)
    assert model.requests[-1].texts_from("user")[2:] == ["turn 2", "turn 3", "aside", "more"]


def test_long_tool_output_is_stored_about_once(project):
    step = {"tool": "bash", "args": {"description": "Print", "command": "head -c 15000 /dev/urandom | base64"}}
    project.pipeline({"t": {"prompt": "go"}}, {"t": [*[step] * 40, {"text": "Done."}]})
    record = project.demo("mlflow.enabled=true")
    (log,), (transcript,) = (list(project.root.glob(f"mlartifacts/**/t/1.{ending}")) for ending in ("jsonl", "md"))
    assert log.samefile(project.root / record["tasks"]["t"]["results"][0]["sessions"]["agent"])
    assert transcript.stat().st_size < log.stat().st_size / 2 and "only in the session log" in transcript.read_text()
