"""What every executor must do. Each case runs through the command line, once for each executor.

A sweep's runs may go one after another or all at once, so a case that holds a run back holds a later one.
"""

import json
import os
import signal
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from support import artifact, bash, is_alive, prompt_of, statuses, wait_for, write

from runner.mock_model.messages import Reply

LAUNCHERS = {"basic": [], "joblib": ["hydra.launcher.n_jobs=2"], "submitit_local": []}
EXECUTORS = [
    "local",
    *(pytest.param(name, marks=pytest.mark.slow) for name in LAUNCHERS),
    pytest.param("ray", marks=pytest.mark.ray),
]
USAGE = {"input": 90, "output": 10}
WORD = {"word": ""}


@dataclass
class Executor:
    name: str

    def sweep(self, words):
        """The arguments for one run of the pipeline `p` with each of these words."""
        if self.name in LAUNCHERS:
            return ["-m", f"inputs.word={words}", f"hydra/launcher={self.name}", *LAUNCHERS[self.name]]
        return ["-m", f"inputs.word={words}", f"executor={self.name}"]


@pytest.fixture(params=EXECUTORS)
def executor(request, project):
    if request.param == "ray":
        request.getfixturevalue("cluster")
    yield Executor(request.param)
    # Every case would also pass if the work had quietly stayed in the command's own process.
    if attempts := [event for event in project.events() if event["type"] == "attempt"]:
        assert {"node" in event for event in attempts} == {request.param == "ray"}
        assert any(project.root.glob("outputs/*/*/launcher")) == (request.param in LAUNCHERS)


@pytest.fixture
def start(project):
    """Starts the pipeline `p` in a process group of its own, as a shell does. A case that fails leaves nothing."""
    processes = []

    def start(*args, **streams):
        processes.append(project.start("pipeline=p", *args, "--json", start_new_session=True, **streams))
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def is_judge(request):
    return "submit_result" in request.tools


def verdict(score, **reply):
    return Reply(tools=[("submit_result", {"reason": "Fine.", "passed": True, "score": score})], usage=USAGE, **reply)


def writes_its_prompt(request):
    if is_judge(request):
        return verdict(0.75)
    if request.tool_results:
        return Reply(f"did {prompt_of(request)}", usage=USAGE)
    return Reply(tools=[("write", write("out.md", prompt_of(request))["args"])], usage=USAGE)


def has_finished_a_run(project):
    return any(event["type"] == "finished" for event in project.events())


def test_a_sweep_gives_the_same_outputs_scores_files_and_session_logs(project, model, executor):
    model.reply = writes_its_prompt
    project.write("data/in.txt", "输入 ")
    project.write("steps.py", "def items(workspace):\n    return ['x', 'y']\n")
    scores = {"good": {"judge": "Good?"}, "first": {"contains": "x", "file": "out.md"}}
    tasks = {
        "list": {"call": "steps:items"},
        "each": {
            "for_each": "tasks.list.data",
            "prompt": "{{ inputs.word }}{{ item }}",
            "outputs": ["out.md"],
            "scores": scores,
        },
        "join": {"needs": ["each"], "run": ["sh", "-c", "cat data/* each/*/* | tee all.txt"], "outputs": ["all.txt"]},
    }
    project.pipeline(tasks, inputs=WORD, files={"data": "data"})
    records = project.run(*executor.sweep("a,b"))

    assert len(model.requests) == 12
    for word, record in zip("ab", records, strict=True):
        assert (record["arm"], record["status"]) == ({"inputs.word": word}, "succeeded")
        assert record["result"] == artifact(record, "join/all.txt") == f"输入 {word}x{word}y"
        assert record["scores"] == {"good": 0.75, "first": 0.5}
        assert (record["calls"], record["tokens"]["input"], record["judge"]["tokens"]["input"]) == (4, 360, 180)
        assert len([path for path in Path(record["dir"], "artifacts").rglob("*") if path.is_file()]) == 3
        for item, result in zip("xy", record["tasks"]["each"]["results"], strict=True):
            assert result["text"] == f"did {word}{item}"
            assert artifact(record, f"each/{result['key']}/out.md") == f"{word}{item}"
            (judges_log,) = result["scores"]["good"]["sessions"].values()
            for path, words in ((result["sessions"]["agent"], result["text"]), (judges_log, "Good?")):
                log = (project.root / path).read_text(encoding="utf-8")
                kinds = [json.loads(line).get("type") for line in log.splitlines()]
                assert words in log and (kinds.count("tool/result"), kinds.count("turn/end")) == (1, 1)


@pytest.mark.slow
def test_nested_work_stops_at_its_budget_and_goes_on_from_the_last_step(project, model, executor):
    def reply(request):
        done, asked = len(request.tool_results), request.texts_from("user")
        command = bash(f"echo {asked[-1]} >> log")["args"]
        return Reply(f"did {asked}", [] if done == 2 * len(asked) else [("bash", command)], usage=USAGE)

    model.reply = reply
    inner = {
        "inputs": {"name": "???"},
        "files": {"name.txt": {"text": "{{ inputs.name }}"}},
        "tasks": {
            "first": {"prompt": "{{ inputs.name }}"},
            "then": {"prompt": "again{{ tasks.first.text | length }}", "session": "first", "outputs": "log"},
        },
    }
    each = {"for_each": ["x"], "pipeline": inner, "with": {"name": "{{ inputs.word }}{{ item }}{{ round }}"}}
    each |= {"until": "round == 2", "checks": {"named": {"run": ["grep", "-f", "name.txt", "log"]}}}
    each["scores"] = {"lines": {"run": ["sh", "-c", "wc -l < log"], "score_from": "stdout"}, "steps": {"expr": "steps"}}
    project.pipeline({"each": each}, inputs=WORD)
    project.run(*executor.sweep("a,b"), "budget.tokens=800", code=1)
    records = project.cli("resume", "last", "budget.tokens=9000", "--json").json

    assert len(model.requests) == 24
    for word, record in zip("ab", records, strict=True):
        lines = [line for n in "12" for line in (f"{word}x{n}", "again11") for _ in range(2)]
        assert artifact(record, "each/x/log").split() == lines
        assert (record["scores"], record["compared"]["calls"]) == ({"lines": 8, "steps": 12}, 12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["model=deepseek-chat"], "DEEPSEEK_API_KEY is not set"), (["model=demo", "inputs.wrod=c"], "Did you mean")],
    ids=["api-key", "config-key"],
)
def test_a_bad_key_is_refused_before_a_run_exists(project, executor, arguments, message):
    project.pipeline({"say": {"prompt": "{{ inputs.word }}"}}, inputs=WORD)
    assert message in project.cli("pipeline=p", *executor.sweep("a,b"), *arguments, code=2).err
    assert not list(project.root.glob("outputs/*/*/run.json")) and not project.events()


def test_one_failed_run_stops_no_other_and_gives_exit_code_1(project, executor):
    project.pipeline({"try": {"run": ["test", "{{ inputs.word }}", "!=", "a"]}}, inputs=WORD)
    records = project.run(*executor.sweep("a,b,c"), "concurrency=1", code=1)
    assert [record["status"] for record in records] == ["failed", "succeeded", "succeeded"]
    assert "exit code 1" in records[0]["error"]


def test_progress_reaches_the_terminal_while_the_sweep_goes_on(project, model, executor, start, tmp_path):
    seen, screen = threading.Event(), tmp_path / "stderr"
    model.reply = lambda request: Reply(fault=400) if prompt_of(request) == "a" else (seen.wait(300), Reply("ok"))[1]
    project.pipeline({"say": {"prompt": "{{ inputs.word }}"}}, inputs=WORD)
    with screen.open("w") as stderr:
        process = start(*executor.sweep("a,b"), stderr=stderr)
    try:
        wait_for(lambda: "] say failed: " in screen.read_text() and "] failed in " in screen.read_text())
    finally:
        seen.set()
    first, second = json.loads(process.communicate(timeout=120)[0])
    lines = [f"sweep {first['sweep']} of 2 runs", f"{first['id']}] failed in ", f"{second['id']}] succeeded in "]
    assert [screen.read_text().count(line) for line in lines] == [1, 1, 1]


def test_ctrl_c_leaves_nothing_running_and_a_resume_repays_no_finished_task(project, model, executor, start):
    seconds = f"600.{uuid.uuid4().int % 10**9}"

    def at_once(request):
        return writes_its_prompt(request) if "first" in prompt_of(request) else Reply("ok")

    def reply(request):
        if prompt_of(request) == "second b":
            return Reply(tools=[("bash", bash(f"trap '' TERM; sleep {seconds}")["args"])])
        return Reply("ok", delay=600) if prompt_of(request) == "first c" else at_once(request)

    def sleeping():
        found = psutil.process_iter(["cmdline"])
        return [each for each in found if each.info["cmdline"] == ["sleep", seconds]]

    model.reply = reply
    tasks = {
        "first": {"prompt": "first {{ inputs.word }}", "outputs": ["out.md"]},
        "second": {"needs": ["first"], "prompt": "second {{ inputs.word }}"},
        "third": {"needs": ["second"], "run": ["cat", "out.md"]},
    }
    project.pipeline(tasks, inputs=WORD)
    process = start(*executor.sweep("a,b,c"))
    wait_for(lambda: has_finished_a_run(project))
    (sleep,) = wait_for(sleeping)
    # On a Ray node, the runtime is no child of the command.
    runtimes = [each for each in sleep.parents() if "deepseek-harness" in " ".join(each.cmdline())]
    started = [sleep, *runtimes, *psutil.Process(process.pid).children(recursive=True)]
    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate(timeout=120)

    assert process.returncode == 130 and "resume" in err and "Traceback" not in err, err
    records = json.loads(out)
    assert [record["status"] for record in records] == ["succeeded", "interrupted", "interrupted"]
    assert [statuses(records[1])[name] for name in ("first", "second")] == ["succeeded", "interrupted"]
    assert runtimes and wait_for(lambda: not any(map(is_alive, started)))

    model.requests.clear()
    model.reply = at_once
    resumed = project.cli("resume", "last", "--json").json
    assert [record["result"] for record in resumed] == ["first a", "first b", "first c"]
    assert sorted(map(prompt_of, model.requests)) == ["first c", "first c", "second b", "second c"]


def test_a_refused_account_stops_the_work(project, model, executor):
    model.reply = lambda _: Reply(fault=402)
    each = {"for_each": list(range(20)), "prompt": "{{ inputs.word }}{{ item }}", "max_failures": 20, "retries": 2}
    project.pipeline({"each": each}, inputs=WORD)
    records = project.run(*executor.sweep("a,b,c"), "concurrency=4", code=1)
    # Under a launcher, each run has its own `concurrency`.
    assert 1 <= len(model.requests) <= (12 if executor.name in LAUNCHERS else 4)
    assert ["Top up" in record["error"] for record in records] == [True] * 3


def test_each_run_gets_no_call_past_its_budget(project, model, executor):
    model.reply = lambda _: Reply(tools=[("glob", {"pattern": "*"})], usage=USAGE)
    project.pipeline({"loop": {"prompt": "Go on, {{ inputs.word }}"}}, inputs=WORD)
    records = project.run(*executor.sweep("a,b"), "budget.tokens=300", code=1)
    assert [len(model.asked(f"Go on, {word}")) for word in "ab"] == [record["calls"] for record in records] == [3, 3]
    assert all("budget.tokens=300" in record["error"] for record in records)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.slow
def test_work_is_journalled_before_it_is_scored(project, model, executor, start, number):
    def is_slow_judge(request):
        return is_judge(request) and "work-b" in prompt_of(request)

    model.reply = lambda request: verdict(0, delay=600) if is_slow_judge(request) else writes_its_prompt(request)
    task = {"prompt": "work-{{ inputs.word }}", "scores": {"good": {"judge": "Good?", "file": "out.md"}}}
    project.pipeline({"work": task}, inputs=WORD)
    process = start(*executor.sweep("a,b"))
    wait_for(lambda: has_finished_a_run(project) and any(map(is_slow_judge, model.requests)))
    started = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number)
    process.communicate(timeout=120)
    wait_for(lambda: not any(map(is_alive, started)))

    model.requests.clear()
    model.reply = lambda _: verdict(0.5)
    records = project.cli("resume", "last", "--json").json
    assert [(each["result"], each["scores"]) for each in records] == [
        ("did work-a", {"good": 0.75}),
        ("did work-b", {"good": 0.5}),
    ]
    assert [is_slow_judge(request) for request in model.requests] == [True]


@pytest.mark.parametrize(
    "workspace", [pytest.param(None, id="separate"), pytest.param({"git": "repo"}, id="git", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_an_edited_score_is_given_anew_with_no_agent_call(project, model, executor, workspace):
    def pipeline(**scores):
        tasks = {
            "before": {"run": ["sh", "-c", "printf 123 > before.txt"], "outputs": ["before.txt"]},
            "work": {"needs": ["before"], "prompt": "work-{{ inputs.word }}", "scores": scores},
        }
        project.pipeline(tasks, inputs=WORD, workspace=workspace)

    def resumed_scores():
        model.requests.clear()
        return [record["scores"] for record in project.cli("resume", "last", "--json").json]

    project.write("repo/README", "x")
    model.reply = lambda r: verdict(0.25) if "Short?" in prompt_of(r) else writes_its_prompt(r)
    scores = {
        "judge": {"judge": "Good?"},
        "run": {"run": ["echo", "2"], "score_from": "stdout"},
        "file": {"file": "absent.md"},
    }
    pipeline(**scores)
    first = project.run(*executor.sweep("a,b"))
    assert [record["scores"] for record in first] == [{"judge": 0.75, "run": 2, "file": 0}] * 2

    scores["judge"] = {"judge": "Short?"}
    pipeline(**scores)
    assert resumed_scores() == [{"judge": 0.25, "run": 2, "file": 0}] * 2
    assert [is_judge(request) for request in model.requests] == [True, True]

    # These two need the workspace back: what the task wrote, and what it inherited.
    scores["run"] = {"run": ["sh", "-c", "cat before.txt out.md | wc -c"], "score_from": "stdout"}
    scores["file"] = {"file": "out.md", "contains": "work-b"}
    pipeline(**scores)
    assert resumed_scores() == [{"judge": 0.25, "run": 9, "file": 0}, {"judge": 0.25, "run": 9, "file": 1}]
    assert not model.requests


@pytest.mark.slow
def test_mlflow_gets_each_run_once_also_over_a_resume(project, model, executor):
    model.reply = lambda request: Reply(fault=400) if prompt_of(request) == "b" else Reply("ok", usage=USAGE)
    project.pipeline({"say": {"prompt": "{{ inputs.word }}"}}, inputs=WORD)
    first = project.run(*executor.sweep("a,b"), "mlflow.enabled=true", code=1)
    client, ids = project.mlflow(), [record["mlflow_run_id"] for record in first]
    assert [client.get_run(each).info.status for each in ids] == ["FINISHED", "FAILED"]

    model.reply = lambda _: Reply("ok", usage=USAGE)
    assert [record["mlflow_run_id"] for record in project.cli("resume", "last", "--json").json] == ids
    runs = {run.info.run_id: run for run in project.mlflow_runs()}
    (parent,) = runs.keys() - set(ids)
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 3
    for run in map(runs.get, ids):
        assert (run.data.tags["mlflow.parentRunId"], run.data.metrics["tokens/input"]) == (parent, 90)
        assert len(client.search_traces(locations=[run.info.experiment_id], run_id=run.info.run_id)) == 1
        assert client.list_artifacts(run.info.run_id, "sessions")


@pytest.mark.slow
def test_each_item_has_its_own_files_and_hidden_tests(project, model, executor):
    for name, wanted in (("a", "start a"), ("b", "other")):
        project.write(f"ex/{name}/start/in.txt", f"start {name}")
        project.write(f"ex/{name}/wanted.txt", wanted)
    hidden = {"wanted.txt": "{{ item.path }}/wanted.txt", "test.sh": {"text": "cmp out.txt wanted.txt"}}
    task = {"for_each": {"glob": "ex/*"}, "files": {".": "{{ item.path }}/start"}, "run": ["cp", "in.txt", "out.txt"]}
    task["scores"] = {"same": {"run": ["sh", "test.sh"], "keep": "out.txt", "files": hidden}}
    project.pipeline({"copy": task}, inputs=WORD)
    assert [record["scores"] for record in project.run(*executor.sweep("a,b"))] == [{"same": 0.5}] * 2


@pytest.mark.slow
def test_a_sweep_stops_early_unless_a_launcher_has_its_runs(project, model, executor):
    model.reply = lambda request: Reply(prompt_of(request).split()[0])
    say = {"for_each": "range(60) | list", "prompt": "{{ inputs.word }} {{ item }}", "scores": {"a": {"match": "a"}}}
    project.pipeline({"say": say}, inputs=WORD)
    args = [*executor.sweep("a,b"), "stop=decided", "concurrency=2"]
    if executor.name in LAUNCHERS:
        assert "needs all runs in one process" in project.cli("pipeline=p", *args, code=2).err
        return
    assert [record["scores"] for record in project.run(*args)] == [{"a": 1}, {"a": 0}]
    assert project.cli("compare", "--json").json["arms"][1]["verdict"] == "worse" and len(model.requests) < 60
