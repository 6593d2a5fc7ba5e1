"""One bad item, run or process never takes the rest down."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from inprocess import cli
from support import ModelServer, UserProject, artifact, bash, is_alive, statuses, submit, wait_for

import runner
from runner.mock_model.messages import Reply

SENTENCE = "The quick brown fox jumps over the lazy dog and then it runs far away from us!"
ENDLESS = r"^(\w+\s?)+$"
LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if is_alive(child) and "runner.workers" in child.cmdline()]


def test_endless_regexes_schemas_and_templates_meet_the_timeout(project):
    schema = {"type": "object", "properties": {"s": {"type": "string", "pattern": ENDLESS}}}
    tasks = {
        "regex": {"run": ["echo", SENTENCE], "checks": {"words": {"regex": ENDLESS}}},
        "schema": {"prompt": "go", "schema": schema},
        "loops": {"run": ["echo", LOOPS]},
    }
    tasks = {name: {**task, "timeout": 4} for name, task in tasks.items()}
    project.pipeline(
        {**tasks, "fine": {"run": ["echo", "a b"], "checks": {"words": {"regex": ENDLESS}}}},
        {"schema": [submit(s=SENTENCE)]},
    )
    process = project.start("pipeline=p", "model=demo", "--json")
    try:
        found = json.loads(process.communicate(timeout=60)[0])["tasks"]
    finally:
        process.kill()
    assert all("timed out" in found[name]["error"] for name in tasks) and found["fine"]["status"] == "succeeded"
    assert found["regex"]["failure"] == "check"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_endless_regex_and_keeps_the_work(project, number):
    project.pipeline({"a": {"run": ["echo", SENTENCE], "scores": {"words": {"regex": ENDLESS}}}})
    process = project.start("pipeline=p", "--json")
    try:
        (worker,) = wait_for(lambda: [each for each in workers_of(process) if each.cpu_times().user > 1], 30)
        process.send_signal(number)
        record = json.loads(process.communicate(timeout=30)[0])
    finally:
        process.kill()
    assert (process.returncode, record["status"], is_alive(worker)) == (130, "interrupted", False)
    assert record["tasks"]["a"]["results"][0]["status"] == "succeeded"


@pytest.mark.slow
def test_an_endless_condition_has_a_limit_of_its_own(project):
    project.pipeline({"a": {"run": ["true"], "when": "9 ** (9 ** 9) > 1"}, "b": {"run": ["true"]}})
    record = project.run(code=1)
    assert statuses(record) == {"a": "failed", "b": "succeeded"} and "took over 10 s" in record["error"]


@pytest.mark.parametrize(
    "template", ["{{ ('x' * 10**9) | length }}", "{{ 'x' | center(10**9) | length }}", "{{ 'x'.zfill(10**9)[:1] }}"]
)
def test_a_template_cannot_take_gigabytes(project, template):
    project.pipeline({"a": {"run": ["echo", template]}})
    # Through a small process, because a child begins with the peak memory of its parent.
    measure = (
        "import os, sys; print(os.wait4(os.posix_spawn(sys.executable, sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, "-m", "runner", "pipeline=p"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert "needs over 256 MB" in done.stderr and int(done.stdout) < 300_000


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.slow
def test_odd_results_fail_only_their_own_item(project, model):
    def reply(request):
        prompt = request.said_by("user")[0]
        if "submit_result" in request.tools:
            return Reply(tools=[("submit_result", {"a": json.loads(nested(300 if "deep" in prompt else 3))})])
        return Reply("9" * 400 if "huge" in prompt else "a\ud83d" if "half" in prompt else "1")

    model.reply = reply
    deep_folder = "import os\nfor _ in range({{ item }}): os.mkdir('d'); os.chdir('d')\nopen('x.md', 'w')"
    tasks = {
        "number": {
            "for_each": ["huge", "half", "one"],
            "prompt": "{{ item }}",
            "scores": {"n": {"expr": "text | int"}},
        },
        "data": {"for_each": ["deep", "flat"], "prompt": "{{ item }}", "schema": {"type": "object"}},
        "printed": {"for_each": [nested(300), nested(3)], "run": ["echo", "{{ item }}"]},
        "folder": {"for_each": [1500, 2], "run": ["python", "-c", deep_folder]},
        "pattern": {"for_each": [1500, 2], "run": ["python", "-c", deep_folder], "outputs": ["**/*.md"]},
    }
    project.pipeline({name: {**task, "max_failures": 1} for name, task in tasks.items()})
    for record in project.run("repeats=2", "mlflow.enabled=true"):
        results = {name: task["results"] for name, task in record["tasks"].items()}
        assert [result["scores"]["n"]["score"] for result in results.pop("number")] == [None, 0, 1]
        for name, (bad, good) in results.items():
            assert "deeper than the limit of 100" in bad["error"] and good["status"] == "succeeded", name
    assert {run.info.status for run in project.mlflow_runs()} == {"FINISHED"}


def test_what_a_failed_task_left_in_a_git_workspace_does_not_fail_the_next(project):
    project.write("repo/a.txt", "start")
    deep = ["python", "-c", "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"]
    project.pipeline(
        {"a": {"for_each": [1], "run": deep, "max_failures": 1}, "b": {"run": ["ls"], "needs": ["a"]}},
        workspace={"git": "repo"},
    )
    assert project.run()["result"] == "a.txt"


@pytest.mark.slow
def test_an_upload_process_that_dies_is_replaced(project, model):
    def reply(request):
        children = psutil.Process(process.pid).children()
        for child in children:
            if "runner.tracking.worker" in child.cmdline():
                child.kill()
        return Reply("ok", delay=0.5)

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}})
    process = project.start("pipeline=p", "mlflow.enabled=true")
    try:
        assert "MLflow:   http" in process.communicate(timeout=90)[1]
    finally:
        process.kill()
    assert [run.info.status for run in project.mlflow_runs()] == ["FINISHED"]


@pytest.mark.slow
def test_a_journal_that_lost_its_last_lines_can_be_resumed_synced_and_replayed(project):
    project.pipeline({"a": {"prompt": "go"}, "b": {"prompt": "go", "needs": ["a"], "outputs": ["b.txt"]}})
    project.demo()
    (journal,) = project.root.glob("outputs/*/*/events.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    last_attempt = max(index for index, line in enumerate(lines) if b'"type":"attempt"' in line)
    journal.write_bytes(b"".join(lines[:last_attempt]) + b"\0" * 100)
    assert artifact(project.cli("resume", "last", "--json").json, "b/b.txt")
    assert "Uploaded 1 of 1" in project.cli("sync", "last").out
    assert "byte-identical" in project.cli("replay", "last").out


DAMAGE = {
    "journal": lambda run: (run / "events.jsonl").write_text('{"type": "task", "time": 1}\n[]\n'),
    "garbage": lambda run: [(run / name).write_bytes(b"\xff\0{\n") for name in ("events.jsonl", "run.json")],
    "spec": lambda run: (run / "spec.json").write_text("{}"),
    "no-spec": lambda run: (run / "spec.json").unlink(),
    "no-journal": lambda run: [(run / "events.jsonl").unlink(), (run / "run.json").write_text("")],
    "upload": lambda run: (run / "mlflow.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_breaks_neither_runs_nor_prune(project, damage):
    project.pipeline({"a": {"run": ["sh", "-c", "echo $$ > out"], "outputs": ["out"]}})
    bad, good = (runner.run(pipeline="p", project=project.root) for _ in range(2))
    folder = project.root / bad.dir
    project.write(f"outputs/.store/unsynced/{folder.parent.name}_{bad.id}", '{"uri": "sqlite:///mlflow.db"}')
    project.write(f"outputs/.store/unsynced/{folder.parent.name}_{good.id}", "{")
    DAMAGE[damage](folder)
    for blob in project.root.glob("outputs/.store/objects/*/*"):
        os.utime(blob, (0, 0))
    assert good.id in cli(project, "runs").out and good.id in cli(project, "runs", "pipeline=p").out
    cli(project, "cache", "prune")
    kept = {blob.name for blob in project.root.glob("outputs/.store/objects/*/*")}
    is_lost = damage in ("garbage", "no-journal")
    assert kept == {run.tasks["a"].results[0].outputs["out"] for run in ([good] if is_lost else [good, bad])}


def test_threads_run_at_once_each_with_its_own_projects_keys(tmp_path):
    together, servers = threading.Barrier(4, timeout=60), [ModelServer() for _ in range(4)]

    def run(number):
        project, server = UserProject(tmp_path / str(number)), servers[number]
        server.reply = lambda request: [together.wait(), Reply("ok")][1]
        project.write(".env", f"DEEPSEEK_API_KEY=sk-key-{number}0000\nDEEPSEEK_BASE_URL={server.url}\nWHO=w{number}\n")
        project.pipeline({"a": {"prompt": "{{ inputs.who }}"}}, inputs={"who": "${oc.env:WHO}"})
        together.wait()
        return runner.run("mlflow.enabled=false", "+x={a:[1,2]}", pipeline="p", persona="critic", project=project.root)

    with ThreadPoolExecutor(4) as threads:
        assert [record.status for record in threads.map(run, range(4))] == ["succeeded"] * 4
    for number, server in enumerate(servers):
        (request,) = server.requests
        assert request.headers["x-api-key"] == f"sk-key-{number}0000" and request.said_by("user")[0][:2] == f"w{number}"
        server.close()


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
def test_a_command_that_drops_its_environment_and_session_ends_with_the_run(project, sandbox):
    seconds = f"600.{os.getpid()}"
    command = f"env -i /usr/bin/setsid /bin/sleep {seconds} > /dev/null 2>&1 < /dev/null & sleep 0.3"
    project.write("stray.py", f"import os\ndef start(_): os.system({command!r})")
    tasks = {"agent": {"prompt": "go"}, "run": {"run": ["sh", "-c", command]}, "call": {"call": "stray:start"}}
    project.pipeline(tasks, {"agent": [bash(command), {"text": "ok"}]})
    project.demo(f"sandbox={sandbox}")
    left = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["/bin/sleep", seconds]]
    for process in left:
        process.kill()
    assert left == []
