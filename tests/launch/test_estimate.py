"""What `plan` says that a command will spend."""

import random

import inprocess
import pytest

from runner.launch.estimate import _total

PRICE = "model.price={input:1,output:4}"


def plan(project, *args):
    return inprocess.cli(project, "plan", "pipeline=p", "model=demo", PRICE, *args, "--json").json


@pytest.mark.slow
def test_a_pilot_predicts_the_sweep_with_its_judges_and_shared_tasks(project):
    tasks = {
        "shared": {"prompt": "go", "persona": "coder", "plugins": "none"},
        "a": {"for_each": "range(60) | list", "prompt": "{{ item }}", "plugins": "none"},
        "never": {"when": "false", "prompt": "go"},
    }
    tasks["a"]["scores"] = {"good": {"judge": "It is good."}}
    project.pipeline(tasks, {"a": [{"text": "{{ 'word ' * (1 + item % 7 * 50) }}"}]})
    sweep = ["-m", "persona=analyst,critic"]
    assert plan(project, *sweep)["estimate"] is None
    assert "limit=20" in inprocess.cli(project, "plan", "pipeline=p").out

    project.demo(PRICE, "persona=analyst", "limit=20")
    assert "a" in plan(project, *sweep)["estimate"]["rough"]
    project.demo(PRICE, *sweep, "limit=20")
    found = plan(project, *sweep, "repeats=2")
    assert found["items"] == 240 and plan(project, "limit=5")["runs"][0]["items"] == {"a": 5}
    assert inprocess.cli(project, "plan", "pipeline=p", "--json").json["estimate"] is None  # scripted is not live

    spent = [each for run in project.demo(PRICE, *sweep, "repeats=2") for each in (run, run["judge"])]
    real = {"tokens": sum(sum(each["tokens"].values()) for each in spent)}
    real |= {"cost_usd": sum(each["list_usd"] for each in spent)}
    estimate = found["estimate"]
    assert estimate["calls"] == sum(each["calls"] for each in spent) and "a" not in estimate["rough"]
    for name, value in real.items():
        assert 0.7 * value < estimate["low"][name] < value < estimate["high"][name] < 1.4 * value
    assert plan(project, *sweep, "model.price={input:10,output:40}")["estimate"]["cost_usd"] > real["cost_usd"]


@pytest.mark.parametrize(("skew", "least"), [(0.3, 0.93), (1, 0.9)])
def test_the_range_from_20_items_holds_the_total_of_500(skew, least):
    draw, hits = random.Random(0), 0
    for _ in range(600):
        values = [draw.lognormvariate(6, skew) for _ in range(520)]
        low, _, high = _total(values[:20], 500, is_rough=False)
        hits += low <= sum(values[20:]) <= high
    assert hits / 600 >= least
