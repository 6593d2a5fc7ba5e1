"""Stopping a run in every way, and going on from there."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import artifact, bash, is_alive, prompt_of, runtimes_of, statuses, wait_for, write

from runner.mock_model.messages import Reply

CHAIN = {
    "first": {"prompt": "first", "outputs": ["f"]},
    "second": {"prompt": "second", "needs": ["first"]},
    "third": {"run": ["cat", "f"], "needs": ["second"]},
}


def script_replies(model, second):
    """`first` writes a file. `second` gives this reply, and then says ok."""

    def reply(request):
        if request.tool_results:
            return Reply("ok")
        return second if prompt_of(request) == "second" else Reply(tools=[("write", write("f", "kept")["args"])])

    model.reply = reply


def test_resume_keeps_finished_tasks_and_their_files(project, model):
    project.pipeline(CHAIN)
    script_replies(model, Reply(fault=400))
    failed = project.run("mlflow.enabled=true", code=1)
    script_replies(model, Reply("ok"))
    record = project.cli("resume", failed["id"][:9], "--json").json

    assert (record["id"], record["result"], record["calls"]) == (failed["id"], "kept", 3) and len(
        model.asked("first")
    ) == 2
    (tracked,) = project.mlflow_runs()
    assert (
        tracked.info.run_id == failed["mlflow_run_id"] == record["mlflow_run_id"] and tracked.info.status == "FINISHED"
    )
    assert tracked.data.metrics["tokens/input"] == record["tokens"]["input"]


def test_resume_reruns_only_failed_items_and_what_a_change_invalidates(project, model):
    model.reply = lambda request: Reply(fault=400) if prompt_of(request) == "b" else Reply(prompt_of(request))
    tasks = {"each": {"for_each": ["a", "b", "c"], "prompt": "{{ item }}"}, "word": {"prompt": "{{ inputs.word }}"}}
    project.pipeline({**tasks, "after": {"prompt": "after {{ tasks.word.text }}"}}, inputs={"word": "old"})
    project.run(code=1)
    model.requests.clear()
    model.reply = lambda request: Reply(prompt_of(request))
    record = project.cli("resume", "last", "inputs.word=new", "--json").json
    assert (
        sorted(map(prompt_of, model.requests)) == ["after new", "b", "new"]
        and record["tasks"]["each"]["text"] == "a\n\nb\n\nc"
    )


@pytest.mark.parametrize(
    "how", [signal.SIGINT, *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGTERM, signal.SIGKILL))]
)
@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_resumes(project, model, how):
    project.pipeline(CHAIN)
    script_replies(model, Reply(tools=[("bash", bash("trap '' TERM; setsid sleep 601 & sleep 602")["args"])]))
    process = project.start("pipeline=p", "mlflow.enabled=true", start_new_session=True)

    def descendants():
        children = psutil.Process(process.pid).children(recursive=True)
        return children if sum(child.name() == "sleep" for child in children if is_alive(child)) == 2 else None

    children = wait_for(descendants)
    wait_for(lambda: any('run_id":"' in path.read_text() for path in project.root.glob("outputs/*/*/mlflow.json")))
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)  # Ctrl-C reaches the whole group
    _, err = process.communicate()
    wait_for(lambda: not any(map(is_alive, children)))

    if how != signal.SIGKILL:
        assert process.returncode == 130 and "resume" in err and project.mlflow_runs()[0].info.status == "KILLED"
    (record,) = project.cli("runs", "--json").json
    assert record["status"] == "interrupted" and record["calls"] == 3 and statuses(record)["second"] == "interrupted"
    assert project.mlflow_runs()[0].info.status == "KILLED"
    assert "sleep 602" in (project.root / "sessions" / record["id"] / "second/1.jsonl").read_text()
    script_replies(model, Reply("ok"))
    assert project.cli("resume", "last").out == "kept\n" and len(model.asked("first")) == 2


@pytest.mark.slow
def test_two_resumes_cannot_both_proceed(project, model):
    project.pipeline(CHAIN)
    script_replies(model, Reply(fault=400))
    project.run(code=1)
    script_replies(model, Reply("ok", delay=600))
    first = project.start("resume", "last")
    wait_for(lambda: len(model.asked("second")) == 2)
    assert "in progress" in project.cli("resume", "last", code=2).err
    assert project.cli("runs", "--json").json[0]["status"] == "running"
    first.terminate()
    first.communicate()
    assert len(model.asked("second")) == 2


@pytest.mark.parametrize(("deaths", "code"), [(1, 0), (99, 1)])
@pytest.mark.slow
def test_a_dead_runtime_is_replaced_a_bounded_number_of_times(project, model, deaths, code):
    killed = []

    def reply(request):
        if not request.tool_results:
            return Reply(tools=[("bash", bash("ls; touch litter")["args"])])
        if len(killed) < deaths:
            killed.append(runtimes_of(process)[0].kill())
        return Reply(f"saw {request.tool_results[0]}")

    model.reply = reply
    project.pipeline({"a": {"prompt": "go"}})
    process = project.start("pipeline=p", "--json")
    task = json.loads(process.communicate()[0])["tasks"]["a"]
    assert process.returncode == code and len(killed) == min(deaths, 4)
    assert "runtime died" in task["error"] if code else "litter" not in task["text"]


def test_a_full_disk_gives_a_clear_error_and_a_resumable_run(project):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    big = ["sh", "-c", "head -c 3000000 /dev/urandom > big"]
    project.pipeline({"small": {"run": ["echo", "1"]}, "big": {"run": big, "needs": ["small"], "outputs": ["big"]}})
    runner = f"{sys.executable} -m runner"
    script = f"""mkdir outputs && mount -t tmpfs -o size=1m none outputs || exit 9
        {runner} pipeline=p; echo $? >&2; mount -o remount,size=64m outputs; {runner} resume last --json"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=project.root, capture_output=True, text=True)
    assert "the disk is full" in done.stderr and "\n1\n" in done.stderr and "Traceback" not in done.stderr
    record = json.loads(done.stdout)
    assert record["status"] == "succeeded" and record["tasks"]["small"]["results"][0]["attempt"] == 1


def test_half_a_journal_line_is_dropped(project):
    project.pipeline(
        {"a": {"run": ["sh", "-c", "echo 1 > f"], "outputs": ["f"]}, "b": {"run": ["false"], "needs": ["a"]}}
    )
    record = project.run(code=1)
    with open(f"{record['dir']}/events.jsonl", "a") as journal:
        journal.write(f'{{"type":"started","time":{time.time()},"tas')
    assert artifact(project.cli("resume", "last", "pipeline.tasks.b.run=[true]", "--json").json, "a/f") == "1\n"


@pytest.mark.slow
def test_a_stop_while_its_files_are_being_stored_keeps_the_work(project):
    many = "seq 20000 | while read n; do echo $n > $n; done"
    project.pipeline({"a": {"run": ["sh", "-c", many], "scores": {"s": {"run": ["test", "-e", "20000"]}}}})
    process = project.start("pipeline=p")
    wait_for(lambda: any(project.root.glob("outputs/.store/objects/*/*")))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    record = project.cli("resume", "last", "--json").json
    assert record["scores"] == {"s": 1} and record["tasks"]["a"]["results"][0]["attempt"] == 1
