"""`stop=decided` and `stop=best` in real sweeps."""

import signal
import threading
import zlib
from collections import Counter
from pathlib import Path

import pytest
from inprocess import cli
from support import prompt_of, wait_for

from runner.mock_model.messages import Reply

slow = pytest.mark.slow
ITEMS = 80
SCORES = {"right": {"match": "yes"}}


def answer(request):
    """A prompt is an arm's pass rate in percent, with any letters after it, and an item."""
    arm, item = prompt_of(request).split()
    is_right = zlib.crc32(item.encode()) % 100 < int(arm.rstrip("abc"))
    return Reply("yes" if is_right else "no", usage={"input": 90, "output": 10})


@pytest.fixture
def sweep(project, model):
    model.reply = answer
    ask = {"for_each": f"range({ITEMS}) | list", "plugins": "none", "prompt": "{{ inputs.arm }} {{ item }}"}
    project.pipeline({"ask": ask | {"scores": SCORES}}, inputs={"arm": ""})
    return lambda arms, *args, **keys: project.run("-m", f"inputs.arm={arms}", "concurrency=4", *args, **keys)


def calls(model):
    return Counter(prompt_of(request).split()[0] for request in model.requests)


def compared(project, *args):
    return project.cli("compare", *args, "--json").json


def verdicts(found):
    return [arm["verdict"] for arm in found["arms"][1:]]


def test_arms_end_once_they_are_decided_and_a_resume_can_do_the_rest(project, model, sweep):
    runs = sweep("50,0,100", "stop=decided")
    found = compared(project)
    done = [arm["done"] for arm in found["arms"]]
    assert [run["status"] for run in runs] == ["succeeded"] * 3 and verdicts(found) == ["worse", "better"]
    assert done[0] == max(done[1:]) < ITEMS and not any(arm["unfinished"] or arm["failed"] for arm in found["arms"])
    # Each arm has the same items, in an order that is not the file's.
    items = [{each["item"] for each in run["tasks"]["ask"]["results"]} for run in runs]
    assert items[1] <= items[0] >= items[2] and items[0] != {*range(done[0])}
    assert [run["compared"]["tokens"]["input"] for run in runs] == [90 * ITEMS] * 3
    assert sum(run["calls"] for run in runs) == len(model.requests)
    assert found["early_stop"]["saved_tokens"] == 100 * (3 * ITEMS - len(model.requests))
    assert found["early_stop"]["uncounted"] == len(model.requests) - sum(done)
    assert "Stopped early" in project.cli("compare").out

    project.cli("resume", "last", "stop=never")
    assert calls(model) == {"50": ITEMS, "0": ITEMS, "100": ITEMS}
    found = compared(project)
    assert verdicts(found) == ["worse", "better"] and not found["early_stop"]


@slow
def test_the_best_arm_is_named_or_those_that_cannot_be_told_apart(project, model, sweep):
    sweep("10,95,40", "stop=best")
    assert compared(project)["best"] == ["95"] and max(calls(model).values()) < ITEMS
    assert "95 wins on right" in project.cli("compare").out
    sweep("5,90a,90b", "stop=best")
    assert [arm["done"] == ITEMS for arm in compared(project)["arms"]] == [False, True, True]
    assert "cannot tell 90a and 90b apart" in project.cli("compare").out


@slow
def test_a_dropped_arm_is_never_called_inconclusive_and_fails_the_gate(project, sweep):
    sweep("95,50,5", "stop=best")
    said = project.cli("compare").out
    assert "inconclusive" not in said.lower()
    assert "dropped (behind 95)" in said and "Dropped: 50 is surely behind 95 and 5 is" in said
    done = project.cli("compare", "--gate", code=1)
    assert "the arm is surely behind 95" in done.out + done.err


@slow
def test_leaders_that_are_equivalent_are_named_so(project, sweep):
    sweep("5,90a,90b", "stop=best", "tolerance=0.25")
    assert "90a and 90b lead on right, and are equivalent (within 0.25)" in project.cli("compare").out


@slow
def test_a_tolerance_as_wide_as_a_pass_rate_makes_nothing_equivalent(project, sweep):
    sweep("95,5", "stop=decided", "tolerance=5")
    assert verdicts(compared(project)) == ["worse"]


@slow
def test_an_unfinished_sweep_claims_no_saving_and_counts_what_was_done(project, model, sweep):
    sweep("90a,90b,0", "stop=best", "budget.sweep.tokens=8000", "model.max_tokens=10", code=1)
    found, said = compared(project), project.cli("compare").out
    assert [arm["has_stopped"] for arm in found["arms"]] == [False, False, True]
    assert all(0 < arm["done"] <= calls(model)[arm["name"]] for arm in found["arms"])
    assert "saved" not in said and "No winner on right yet: the sweep is unfinished" in said


@slow
def test_an_arm_within_the_tolerance_is_equivalent(project, model, sweep):
    sweep("60a,60b", "stop=decided", "tolerance=0.25")
    assert verdicts(compared(project)) == ["equivalent"] and max(calls(model).values()) < ITEMS
    assert "equivalent on right (within 0.25)" in project.cli("compare").out


@slow
def test_quick_answers_do_not_decide(project, model, sweep):
    def reply(request):
        # The arms are equal, but one gives its wrong answers late.
        own = answer(request)
        return Reply(own.text, delay=0.3 * (own.text == "no" and prompt_of(request).startswith("50b")))

    model.reply = reply
    sweep("50a,50b", "stop=decided", "concurrency=32")
    assert verdicts(compared(project)) == ["inconclusive"] and calls(model) == {"50a": ITEMS, "50b": ITEMS}


@slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_decisions_last_over_a_kill_and_a_resume(project, model, sweep, stop):
    release = threading.Event()

    def held_after_a_decision(request):
        if any(event["type"] == "stopped" for event in project.events()):
            release.wait(60)
        return answer(request)

    model.reply = held_after_a_decision
    process = project.start("pipeline=p", "-m", "inputs.arm=70a,0,70b", "stop=decided", "concurrency=4")
    (decision,) = wait_for(lambda: [event for event in project.events() if event["type"] == "stopped"])
    process.send_signal(stop)
    process.communicate(timeout=60)
    release.set()
    model.reply, before = answer, calls(model)["0"]
    project.cli("resume", "last")
    found = compared(project)
    assert [arm["done"] for arm in found["arms"]] == [ITEMS, decision["size"], ITEMS]
    assert verdicts(found) == ["worse", "inconclusive"] and calls(model)["0"] == before
    assert len(model.requests) <= 2 * ITEMS + before + 4


@slow
def test_a_budget_stop_is_unfinished_and_a_resume_reaches_the_same_verdict(project, model, sweep):
    sweep("50,100", "stop=decided", "budget.sweep.tokens=1500", "model.max_tokens=10", code=1)
    assert verdicts(compared(project)) == ["inconclusive"]
    project.cli("resume", "last", "budget.sweep.tokens=null")
    resumed = compared(project)
    sweep("50,100", "stop=decided")
    assert verdicts(resumed) == ["better"]
    assert [arm["done"] for arm in resumed["arms"]] == [arm["done"] for arm in compared(project)["arms"]]


@slow
def test_failed_items_count_as_the_worst_score(project, model, sweep):
    model.reply = lambda request: Reply(fault="empty") if prompt_of(request).startswith("90b") else answer(request)
    sweep("90a,90b", "stop=decided", "+pipeline.tasks.ask.max_failures=100%")
    found = compared(project)
    assert verdicts(found) == ["worse"] and found["arms"][1]["done"] < ITEMS


@slow
def test_a_stopped_sweep_is_replayed_rescored_saved_and_gated_with_its_own_intervals(project, model, sweep):
    top = sweep("80,10", "stop=decided")[0]["id"].partition(".")[0]
    found, paid = compared(project), len(model.requests)
    gap = found["arms"][1]["differences"]["score/right"]
    assert project.cli("replay", top).out.count("is byte-identical") == 2
    assert [run["id"][: len(top)] for run in project.cli("resume", top, "--json").json] == [top] * 2
    project.cli("compare", top, "--save", "saved.json")
    assert compared(project, "saved.json")["arms"][1]["differences"]["score/right"] == gap
    project.cli("compare", top, "--gate", code=1)
    project.cli("compare", top, "--gate", "--baseline", "10")

    project.write("pipelines/p.yaml", (project.root / "pipelines/p.yaml").read_text().replace("match", "contains"))
    project.cli("rescore", top)
    assert compared(project)["arms"][1]["differences"]["score/right"] == gap and len(model.requests) == paid

    # The same answers from a sweep of that fixed size are surer.
    sweep("80,10", f"limit={found['arms'][1]['done']}")
    fixed = compared(project)["arms"][1]["differences"]["score/right"]
    assert fixed["value"] == gap["value"] and fixed["high"] < gap["high"] < 0


@slow
def test_the_cache_serves_a_second_stopped_sweep(project, model, sweep):
    sweep("50,100", "stop=decided", "cache=always", "concurrency=1")
    first, paid = compared(project), len(model.requests)
    sweep("50,100", "stop=decided", "cache=always", "concurrency=1")
    assert [arm["done"] for arm in compared(project)["arms"]] == [arm["done"] for arm in first["arms"]]
    assert len(model.requests) == paid


@slow
def test_arms_without_items_end_between_repeats(project, model):
    model.reply = answer
    project.pipeline({"ask": {"prompt": "{{ inputs.arm }} x", "scores": SCORES}}, inputs={"arm": ""})
    project.run("-m", "inputs.arm=0,100", "repeats=30", "stop=decided", "concurrency=2", "mlflow.enabled=true")
    found = compared(project)
    assert verdicts(found) == ["better"] and len(model.requests) < 40
    assert not any(arm["unfinished"] or arm["failed"] for arm in found["arms"])
    assert [run.info.status for run in project.mlflow_runs()] == ["FINISHED"] * (len(model.requests) + 1)
    assert "succeeded" in project.cli("runs").out
    project.cli("results")
    project.cli("resume", "last", "stop=never")
    assert calls(model) == {"0": 30, "100": 30}


@slow
def test_mlflow_and_the_page_show_the_stopped_sweeps_figures(project, sweep):
    runs = sweep("50,100", "stop=decided", "mlflow.enabled=true")
    logged = {run.info.run_id: run for run in project.mlflow_runs()}
    for run in runs:
        metrics = logged.pop(run["mlflow_run_id"]).data.metrics
        assert (metrics["score/right"], metrics["tokens/total"]) == (run["scores"]["right"], 100 * ITEMS)
        assert metrics["billed/tokens/total"] == 100 * run["calls"]
    (parent,) = logged.values()
    assert "Stopped early" in parent.data.tags["mlflow.note.content"] and parent.info.status == "FINISHED"
    (page,) = Path(project.root).glob("outputs/*/*/comparison.html")
    assert "Stopped early" in page.read_text()


@pytest.mark.parametrize(
    ("ask", "args", "message"),
    [
        ({}, ["inputs.arm=1,2"], "there is no score to decide on"),
        ({"scores": SCORES}, ["inputs.arm=1,2"], "Set repeats=10 or more"),
        ({"scores": SCORES}, ["repeats=20"], "only one arm"),
        ({"scores": SCORES, "for_each": [1, 2]}, ["inputs.arm=1,2"], "too few to stop early"),
        ({"scores": SCORES | {"b": {"expr": "1"}}}, ["inputs.arm=1,2", "repeats=20"], "objective=score/right"),
        ({"scores": SCORES}, ["inputs.arm=1,2", "repeats=20", "hydra/launcher=joblib"], "one process"),
    ],
)
def test_plan_refuses_a_sweep_with_nothing_to_stop_on(project, ask, args, message):
    project.pipeline({"ask": {"prompt": "{{ inputs.arm }}", **ask}}, inputs={"arm": ""})
    assert message in cli(project, "plan", "pipeline=p", "model=demo", "-m", "stop=best", *args, code=2).err
