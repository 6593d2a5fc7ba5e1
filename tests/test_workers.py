"""Templates, regexes and schemas run in worker processes, within limits of time and memory."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
from support import command_of, is_alive, statuses, submit, wait_for

SENTENCE = "The quick brown fox jumps over the lazy dog and then it runs far away from us!"
ENDLESS = r"^(\w+\s?)+$"
LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "runner.workers" in command_of(child)]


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
@pytest.mark.slow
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
