"""What only Hydra's launchers do."""

import signal

import psutil
import pytest
from support import is_alive, wait_for

# Highest at x = 3.
HILL = {"a": {"run": ["echo", "{{ inputs.x }}"], "scores": {"height": {"expr": "9 - (data - 3) ** 2"}}}}
CALLBACK = """
from hydra.experimental.callback import Callback

class Recorder(Callback):
    def on_job_end(self, config, job_return, **_):
        open(f"returned {job_return.return_value}", "w").close()
"""
LAUNCHERS = ["basic", *(pytest.param(name, marks=pytest.mark.slow) for name in ("joblib", "submitit_local"))]


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.slow
def test_a_stock_launcher_runs_the_jobs_and_gets_their_objective(project, launcher):
    project.pipeline({**HILL, "b": {"prompt": "x", "plugins": "none"}}, inputs={"x": 0})
    project.write("recorder.py", CALLBACK)
    callback = "+hydra.callbacks.recorder._target_=recorder.Recorder"
    project.write("conf/experiment/grid.yaml", "# @package _global_\nhydra: {sweeper: {params: {inputs.x: '1,3'}}}")
    records = project.demo("-m", "+experiment=grid", f"hydra/launcher={launcher}", "objective=score/height", callback)
    assert [(record["status"], record["scores"]) for record in records] == [
        ("succeeded", {"height": 5}),
        ("succeeded", {"height": 9}),
    ]
    assert sorted(path.name for path in project.root.glob("returned *")) == ["returned 5.0", "returned 9.0"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_tasks_command_can_be_interrupted_though_the_launcher_ignores_ctrl_c(project, launcher):
    script = "import os, time\ntry: os.kill(os.getpid(), 2); time.sleep(5)\nexcept KeyboardInterrupt: print('got it')"
    project.pipeline({"a": {"run": ["python", "-c", script], "sandbox": "danger-full-access"}})
    assert [record["result"] for record in project.run("repeats=2", f"hydra/launcher={launcher}")] == ["got it"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("how", ["terminate", "ctrl-c", "kill a worker"])
def test_a_launchers_jobs_stop_with_the_command_and_resume(project, how):
    wait = f"test -e {project.root}/go || sleep 300"
    project.pipeline({"a": {"run": ["sh", "-c", wait], "sandbox": "danger-full-access"}})
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    process = project.start("pipeline=p", "repeats=3", *launcher, start_new_session=True)

    def sleepers():
        found = [each for each in psutil.Process(process.pid).children(recursive=True) if is_alive(each)]
        return [each for each in found if each.name() == "sleep"]

    asleep = wait_for(lambda: len(found := sleepers()) == 2 and found)
    if how == "kill a worker":
        next(each for each in asleep[0].parents() if each.ppid() == process.pid).kill()
    else:
        workers = psutil.Process(process.pid).children() if how == "ctrl-c" else []
        for each in (process, *workers):
            each.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGTERM)
    _, err = process.communicate(timeout=120)
    assert process.returncode == (1 if how == "kill a worker" else 130) and "Traceback" not in err, err
    wait_for(lambda: not any(map(is_alive, asleep)))
    project.write("go", "")
    assert [record["status"] for record in project.cli("resume", "last", "--json").json] == ["succeeded"] * 3
