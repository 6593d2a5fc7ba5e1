"""The Python API."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
from support import ModelServer, UserProject

import runner
from runner.mock_model.messages import Reply


@pytest.fixture
def notebook(project):
    task = {"run": ["sh", "-c", 'printf %s "$1"; exit $2', "sh", "{{ inputs | tojson }}", "{{ inputs.code }}"]}
    project.pipeline({"echo": task}, inputs={"text": "", "names": [], "code": 0})
    with patch.dict(os.environ):
        yield {"project": project.root, "pipeline": "p"}


def test_the_api_runs_inside_a_notebooks_event_loop_and_returns_typed_results(notebook):
    inputs = {"text": "it's 1.10, ${x}", "names": ["甲", {"b c": None}], "code": 0}

    async def cell():
        return runner.run(inputs=inputs, **notebook)

    record = asyncio.run(cell())
    assert (record.status, record.tasks["echo"].data, record.tokens.total) == ("succeeded", inputs, 0)


def test_the_api_returns_a_failed_run_and_raises_on_bad_config(notebook):
    records = runner.run_many("inputs.code=0,3", **notebook)
    assert [(record.arm["inputs.code"], record.status) for record in records] == [("0", "succeeded"), ("3", "failed")]
    with pytest.raises(runner.UserError, match="Did you mean 'text'"):
        runner.run(inputs={"txet": "x"}, **notebook)
    with pytest.raises(runner.UserError, match="run_many"):
        runner.run(repeats=2, **notebook)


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
        assert (
            request.headers["x-api-key"] == f"sk-key-{number}0000" and request.texts_from("user")[0][:2] == f"w{number}"
        )
        server.close()


def test_the_python_api_gives_typed_results_inside_an_event_loop(project):
    project.pipeline({"a": {"run": ["echo", "{{ inputs.values }}"]}}, inputs={"values": [1]})

    async def notebook_cell():
        return runner.run(pipeline="p", inputs={"values": ["a, b", "三", 1.5]}, project=project.root)

    record = asyncio.run(notebook_cell())
    assert record.status == "succeeded" and record.tasks["a"].data == ["a, b", "三", 1.5] and record.tokens.total == 0
    with pytest.raises(runner.UserError, match="Did you mean 'report'"):
        runner.run(pipeline="reprot", project=project.root)
