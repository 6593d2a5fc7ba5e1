import pytest
from support import prompt_of, statuses, wait_for

from runner.standin.wire import Reply


@pytest.mark.parametrize(("limit", "higher"), [("tokens=250", "tokens=1000"), ("usd=250", "usd=1000")])
def test_a_budget_stops_work_in_flight_and_a_higher_one_resumes(project, model, limit, higher):
    def reply(request):
        if prompt_of(request) == "slow":
            return Reply("ok", delay=600, usage={})
        wait_for(lambda: model.asked("slow"))
        return Reply("ok", [("glob", {"pattern": "*"})] if prompt_of(request) == "loop" else [], usage={"output": 100})

    model.reply = reply
    project.pipeline(
        {"done": {"prompt": "done"}, "slow": {"prompt": "slow"}, "loop": {"prompt": "loop", "needs": ["done"]}}
    )
    record = project.run(f"budget.{limit}", "model.price.output=1000000", "model.price.off_peak=null", code=1)
    assert statuses(record) == {"done": "succeeded", "slow": "interrupted", "loop": "interrupted"}
    assert record["tokens"]["output"] == 300 and f"budget.{limit}" in record["error"]

    model.reply = lambda request: Reply("ok", usage={"output": 100})
    assert project.cli("resume", "last", "--json", code=1).json["calls"] == 3
    assert project.cli("resume", "last", f"budget.{higher}", "--json").json["tokens"]["output"] == 500


def test_a_time_budget_stops_a_run(project):
    project.pipeline({"slow": {"run": ["sleep", "600"]}, "next": {"needs": ["slow"], "run": ["true"]}})
    record = project.run("budget.time=1s", code=1)
    assert statuses(record) == {"slow": "interrupted", "next": "pending"} and "budget.time" in record["error"]


def test_a_sweep_has_one_budget_and_resumes_as_a_whole(project, model):
    model.reply = lambda request: Reply("ok", usage={"output": 100})
    project.pipeline({"a": {"prompt": "go"}})
    runs = project.run("repeats=5", "concurrency=1", "budget.sweep.tokens=200", code=1)
    assert [run["status"] == "succeeded" for run in runs] == [True, True, False, False, False]
    runs = project.cli("resume", "last", "budget.sweep.tokens=600", "--json").json
    assert len(model.requests) == 5 and [run["tokens"]["output"] for run in runs] == [100] * 5
    assert "sweep of 5" in (listed := project.cli("runs").out) and "500" in listed
