"""The wheel, installed into a clean environment and used from an empty folder. It needs a package index."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from support import UserProject, artifact

from runner.cli.main import VERBS

HAS_NETWORK = any(each.isup and "loopback" not in each.flags for each in psutil.net_if_stats().values())
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_NETWORK, reason="no package index can be reached")]
ROOT = Path(__file__).parent.parent


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=1800, **options)
    assert done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def test_the_wheel_runs_the_demo_and_a_sweep_from_an_empty_folder(tmp_path, host_variables):
    tools = tmp_path / "venv/bin"
    succeed(sys.executable, "-m", "venv", tools.parent)
    # The host's variables, since they may name the index or a proxy.
    pip = {"env": host_variables, "cwd": tmp_path}
    succeed(tools / "pip", "wheel", "--no-deps", ROOT, **pip)
    [wheel] = tmp_path.glob("dsh_runner-*.whl")
    succeed(tools / "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel, **pip)

    sources = {"src/runner": "runner", **{name: f"runner/shipped/{name}" for name in ("conf", "pipelines", ".dsh")}}
    expected = {
        f"{place}/{path.relative_to(ROOT / folder)}"
        for folder, place in sources.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("runner/")} == expected

    project = UserProject(tmp_path / "empty")
    # With --no-compile, only what is imported is compiled, which saves minutes.
    variables = project.environment({"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", "PATH": "/usr/bin:/bin"})

    def dsh_runner(*arguments):
        return succeed(tools / "dsh-runner", *arguments, cwd=project.root, env=variables)

    record = json.loads(dsh_runner("pipeline=report", "model=demo", "--json"))
    assert "## Summary" in artifact(record, "write/report.md")
    assert list(project.root.glob(f"sessions/{record['id']}/write/*.jsonl"))

    sweep = json.loads(dsh_runner("-m", "pipeline=report", "model=demo", "persona=analyst,critic,executive", "--json"))
    assert [run["status"] for run in sweep] == ["succeeded"] * 3
    tracked = {run.info.run_id: run for run in project.mlflow_runs()}
    assert tracked[record["mlflow_run_id"]].info.status == "FINISHED"
    assert len({tracked[run["mlflow_run_id"]].data.tags["mlflow.parentRunId"] for run in sweep}) == 1

    dsh_runner("init")
    assert "hello" in dsh_runner("plan")
    assert "FAIL" not in dsh_runner("doctor", "model=demo")
    for verb in VERBS:  # none needs an extra in order to start
        assert f"dsh-runner {verb}" in dsh_runner(verb, "--help")
