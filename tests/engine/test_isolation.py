"""One bad item, run or process never takes the rest down."""

import json
import os

import psutil
import pytest
from support import bash

from runner.mock_model.messages import Reply


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.slow
def test_odd_results_fail_only_their_own_item(project, model):
    def reply(request):
        prompt = request.texts_from("user")[0]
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
        assert [result["scores"]["n"]["score"] for result in results.pop("number")] == [None, None, 1]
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
