"""What only executor=ray does, on two nodes. Run it with `make test-ray`."""

import json
import random
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from ray_support import ADDRESS
from support import prompt_of, statuses, wait_for

from runner.mock_model.messages import Reply

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]

SWEEP = ["-m", "persona=analyst,critic,executive"]
USAGE = {"input": 90, "output": 10}


def writes_a_file(request):
    """Writes the file that the prompt names, with the persona and all that the conversation has been asked."""
    asked = [text.splitlines()[0] for text in request.texts_from("user") if text.startswith("Write")]
    if len(request.tool_results) == len(asked):
        return Reply(f"done: {asked}", usage=USAGE)
    persona = next((word for word in ("sceptical", "decision maker") if word in request.texts_from("system")[0]), "")
    file = asked[-1].split()[1]
    return Reply(tools=[("write", {"file_path": file, "content": f"{persona} {asked}"})], usage=USAGE)


def full_pipeline(project, model):
    """A pipeline that uses each thing that has to travel."""
    model.reply = writes_a_file
    project.write(".env", (project.root / ".env").read_text() + "REGION=华东\n")
    project.write("data/big.bin", random.Random(0).randbytes(20_000_000))
    project.write("tables/rates.txt", "7%")
    project.write("tools/words.py", "ITEMS = ['甲', 'b', 'c']")
    project.write(
        "tools/prepare.py",
        """
        import os
        from pathlib import Path
        from tools.words import ITEMS

        def items(workspace):
            rates = Path(os.environ["RUNNER_PROJECT_ROOT"], "tables/rates.txt").read_text()
            (workspace / "reversed.bin").write_bytes((workspace / "data/big.bin").read_bytes()[::-1])
            return {"names": ITEMS, "about": os.environ["REGION"] + rates}
        """,
    )
    project.write(".dsh/skills/tone/SKILL.md", "---\nname: tone\ndescription: How to write\n---\nBe plain.")
    tasks = {
        "list": {"call": "tools.prepare:items", "outputs": ["reversed.bin"]},
        "shared": {"prompt": "Write shared.md for all", "persona": "assistant", "outputs": ["shared.md"]},
        "each": {
            "for_each": "tasks.list.data.names",
            "prompt": "Write item.md on {{ item }} {{ tasks.list.data.about }}",
            "skills": ["tone"],
            "outputs": ["item.md"],
        },
        "draft": {"needs": ["each", "shared"], "prompt": "Write draft.md now", "outputs": ["draft.md"]},
        "again": {"session": "draft", "prompt": "Write final.md too", "scores": {"long": {"contains": "draft"}}},
        "sum": {"needs": ["again"], "run": ["sh", "-c", "sha256sum *.md *.bin data/* each/*/*"]},
    }
    project.pipeline(tasks, files={"data": "data"})


def outcome(project, records):
    """What must not depend on where a sweep ran."""
    same = ("status", "text", "data", "files", "outputs", "scores", "prompt")
    found = []
    for record in records:
        results = [result for task in record["tasks"].values() for result in task["results"]]
        for log in (log for result in results for log in result["sessions"].values()):
            assert "turn/end" in (project.root / log).read_text()
        artifacts = Path(record["dir"], "artifacts")
        files = {str(path.relative_to(artifacts)): hash(path.read_bytes()) for path in artifacts.rglob("*.*")}
        found.append([record["arm"], record["status"], files, [[r[key] for key in same] for r in results]])
    return found


def nodes_used(project):
    return {event["node"].partition("/")[0] for event in project.events() if "node" in event}


def finish(process, code=0):
    out, err = process.communicate(timeout=300)
    assert (process.returncode, "Traceback" in err, "SIGTERM" in err) == (code, False, False), err
    return json.loads(out), err


def hold(model, words):
    """Keep the calls whose prompt has these words waiting, until the event is set."""
    go, reply = threading.Event(), model.reply
    model.reply = lambda request: (words in prompt_of(request) and go.wait(300), reply(request))[1]
    return go


def test_a_sweep_gives_what_a_local_one_does(project, model, cluster):
    full_pipeline(project, model)
    local = project.run(*SWEEP)
    calls = len(model.requests)
    remote = project.run(*SWEEP, "executor=ray", "executor.files=[tables]", "mlflow.enabled=true")

    assert outcome(project, remote) == outcome(project, local)
    assert len({record["tasks"]["sum"]["text"] for record in remote}) == 3
    assert nodes_used(project) == {cluster.head.name, cluster.worker.name}
    assert sum(record["calls"] for record in remote) == len(model.requests) - calls == calls
    assert len(model.asked("shared.md")) == 2 * 2  # once a sweep, whichever nodes its runs are on
    tracked = {run.info.run_id: run for run in project.mlflow_runs()}
    for record in remote:
        assert tracked[record["mlflow_run_id"]].data.metrics["billed/tokens/input"] == record["tokens"]["input"]
        assert project.mlflow().list_artifacts(record["mlflow_run_id"], "sessions")

    assert {request.headers["x-api-key"] for request in model.requests} == {model.key}
    stored = cluster.control_store()
    assert "executor=ray" in stored and "set_variables" in stored and model.key not in stored
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any(path.name.startswith("worker-") for path in files)
    assert not [path for path in files if model.key.encode() in path.read_bytes()]


def test_nodes_cannot_see_the_project(project):
    project.pipeline({"look": {"run": ["test", "-e", str(project.root)], "sandbox": "danger-full-access"}})
    project.demo()
    assert "exit code 1" in project.demo("executor=ray", code=1)["error"]


def test_a_sweep_survives_a_lost_node(project, model, cluster):
    full_pipeline(project, model)
    local = project.run(*SWEEP)
    model.requests.clear()
    go = hold(model, "item.md")
    sweep = project.start("pipeline=p", *SWEEP, "executor=ray", "executor.files=[tables]", "--json")
    wait_for(lambda: len(model.asked("item.md")) == 9)
    assert [len(machine.running("deepseek-harness")) for machine in (cluster.head, cluster.worker)] == [1, 1]
    cluster.worker.kill()
    go.set()
    remote, err = finish(sweep)

    assert outcome(project, remote) == outcome(project, local)
    assert f"node {cluster.worker.name}/" in err and "was lost" in err
    assert len(model.asked("shared.md")) <= 4
    assert {result["attempt"] for record in remote for result in record["tasks"]["each"]["results"]} == {1, 2}


def test_concurrency_and_budget_span_the_nodes(project, model):
    together, peaks, full = [], [], threading.Event()

    def reply(request):
        together.append(request)
        peaks.append(len(together))
        if len(together) == 3:
            threading.Timer(1, full.set).start()  # time for a fourth to come, if one could
        full.wait(120)
        together.pop()
        return Reply("ok", usage=USAGE)

    model.reply = reply
    project.pipeline({"each": {"for_each": list(range(6)), "prompt": "Say {{ item }}"}})
    project.run(*SWEEP, "executor=ray", "concurrency=3", "budget.sweep.tokens=10000000")
    assert max(peaks) == 3 and len(nodes_used(project)) == 2

    model.requests.clear()
    stopped = project.run(*SWEEP, "executor=ray", "concurrency=3", "budget.sweep.tokens=700", code=1)
    assert sum(record["calls"] for record in stopped) == len(model.requests) == 7
    assert all("budget.sweep.tokens=700" in record["error"] for record in stopped)

    resumed = project.cli("resume", "last", "budget.sweep.tokens=5000", "--json").json
    assert [record["status"] for record in resumed] == ["succeeded"] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_nothing_on_the_nodes_and_resumes(project, model, cluster, number):
    model.reply = writes_a_file
    go = hold(model, "second.md")
    tasks = {
        "first": {"prompt": "Write first.md now"},
        "second": {"needs": ["first"], "prompt": "Write second.md now", "outputs": ["first.md", "second.md"]},
        "wait": {"when": "inputs.wait", "run": ["sleep", "987"], "sandbox": "danger-full-access"},
    }
    project.pipeline(tasks, inputs={"wait": True})
    machines = (cluster.head, cluster.worker)
    run = project.start("pipeline=p", "executor=ray", "--json")
    wait_for(lambda: model.asked("second.md") and any(machine.running("sleep 987") for machine in machines))
    run.send_signal(number)
    if number == signal.SIGKILL:
        run.communicate()
    else:
        record, _ = finish(run, 130)
        assert statuses(record) == {"first": "succeeded", "second": "interrupted", "wait": "interrupted"}
        assert project.log(record, "second")
    for machine in machines:
        wait_for(lambda: not machine.running("sleep 987") and not machine.running("deepseek-harness"))  # noqa: B023
        wait_for(lambda: not list(machine.temp.glob("dsh-runner-*")))  # noqa: B023

    go.set()
    record = project.cli("resume", "last", "inputs.wait=false", "--json").json
    assert list(record["tasks"]["second"]["results"][0]["outputs"]) == ["first.md", "second.md"]
    assert len(model.asked("first.md")) == 2
    assert all("node" in event for event in project.events() if event["type"] == "attempt")


def test_a_git_workspace_keeps_its_history_and_moves_when_its_node_is_lost(project, model, cluster):
    project.write("repo/a.txt", "one\n")
    git = ["git", "-C", project.root / "repo", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "The first commit"]):
        subprocess.run([*git, *words], check=True)
    model.reply = writes_a_file
    tasks = {
        "edit": {"run": ["sh", "-c", "echo two >> a.txt"]},
        "add": {"needs": ["edit"], "prompt": "Write b.txt now"},
        "log": {"needs": ["add"], "run": ["sh", "-c", "git log --format=%s; git status --short"]},
    }
    project.pipeline(tasks, workspace={"git": "repo"})
    local = project.run(*SWEEP)
    model.requests.clear()
    go = hold(model, "b.txt")
    sweep = project.start("pipeline=p", *SWEEP, "executor=ray", "--json")
    wait_for(lambda: len(model.requests) == 3)
    cluster.worker.kill()
    go.set()
    remote, err = finish(sweep)
    assert "was lost" in err
    assert outcome(project, remote) == outcome(project, local)
    assert remote[0]["tasks"]["log"]["text"] == "The first commit\n M a.txt\n?? b.txt"


def test_a_node_that_joins_gets_work_and_an_unfit_one_is_named(project, model, cluster):
    broken = cluster.folder / "broken/runner/__init__.py"
    broken.parent.mkdir(parents=True)
    broken.write_text("raise ModuleNotFoundError(\"No module named 'runner'\")")
    unfit = cluster.join(PYTHONPATH=str(broken.parent.parent))
    late = []
    # Empty replies keep the items trying until the late node has had one.
    model.reply = lambda _: Reply("ok") if late and late[0].name in nodes_used(project) else Reply(" ", delay=3)
    project.pipeline({"each": {"for_each": [1, 2, 3], "prompt": "Say {{ item }}", "retries": 90}})
    run = project.start("pipeline=p", "executor=ray", "--json")
    try:
        wait_for(lambda: model.requests)
        late.append(cluster.join())
        _, err = finish(run)
    finally:
        for machine in (unfit, *late):
            machine.kill()
    assert nodes_used(project) == {cluster.head.name, cluster.worker.name, late[0].name}
    assert err.count(f"node {unfit.name}/") == 1 and "dsh-runner[ray]" in err


def test_a_run_waits_for_a_node_only_so_long(project, model, cluster):
    go = hold(model, "Hello")
    project.pipeline({"say": {"prompt": "Hello"}})
    run = project.start("pipeline=p", "executor=ray", "executor.wait=1ms", "--json")
    wait_for(lambda: model.requests)
    for actor in (*cluster.head.running("ray::Node"), *cluster.worker.running("ray::Node")):
        actor.kill()
    record, _ = finish(run, 1)
    go.set()
    assert "has had no node for 0.001 s" in record["error"]


def test_a_run_that_works_in_place_stays_here(project):
    project.write("work/a.txt", "a")
    project.pipeline({"edit": {"run": ["touch", "b.txt"]}}, workspace={"path": "work"})
    assert "works in place stays on this machine" in project.cli("pipeline=p", "model=demo", "executor=ray").err
    assert (project.root / "work/b.txt").exists()


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["executor.address=127.0.0.1:9"], {}, "cannot reach a Ray cluster at 127.0.0.1:9"),
        ([], {"RAY_ADDRESS": "ray://127.0.0.1:10001"}, "HOST:PORT"),
        ([f"executor.address={ADDRESS}"], {"RAY_AUTH_TOKEN": "0" * 64}, "RAY_AUTH_TOKEN"),
        (["executor.files=[../elsewhere]"], {}, "inside the project"),
        (["executor.files=[tabels]"], {}, "unknown file or folder 'tabels'"),
    ],
)
def test_mistakes_are_refused_before_a_run_exists(project, words, variables, message):
    project.pipeline({"say": {"prompt": "Hello"}})
    assert message in project.cli("pipeline=p", "executor=ray", "model=demo", *words, code=2, env=variables).err
    assert not list(project.root.glob("outputs/*/*/run.json"))
