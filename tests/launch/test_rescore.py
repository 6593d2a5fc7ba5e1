"""`rescore` and `resume` give new verdicts on stored work, and leave a succeeded run as it is."""

import json
from pathlib import Path

import inprocess
import pytest
from stored.scenario import is_judge
from support import prompt_of

from runner.mock_model.messages import Reply

ARMS = ["-m", "persona=analyst,critic"]


@pytest.fixture(autouse=True)
def replies(project, model):
    def reply(request):
        if is_judge(request):
            return Reply(tools=[("submit_result", {"reason": "So.", "passed": True, "score": 0.5})])
        return Reply(f"It is {prompt_of(request).removeprefix('q')}.", usage={"input": 100})

    model.reply = reply
    project.write("conf/persona/critic.yaml", {"prompt": "CRITIC"})
    dataset(project, 1, 2, 30, 40)


def dataset(project, *answers):
    rows = [json.dumps({"id": f"n{n}", "n": n, "answer": answer}) for n, answer in enumerate(answers, 1)]
    project.write("d.jsonl", "\n".join(rows))


def pipeline(project, prompt="q{{ item.n }}", keys=None, **scores):
    task = {"prompt": prompt, "for_each": {"file": "d.jsonl"}, "plugins": "none", "scores": scores, **(keys or {})}
    project.pipeline({"a": task})


RIGHT = {"match": "{{ item.answer }}", "as": "number"}


def stored(record):
    return {name: Path(record["dir"], name).read_bytes() for name in ("run.json", "events.jsonl", "spec.json")}


def test_a_rescore_is_a_new_run_that_calls_only_the_judges_that_changed(project, model):
    pipeline(project, right={"contains": "is"}, same={"judge": "Good?"}, edited={"judge": "Old?"})
    first = project.run()
    before = stored(first)
    model.requests.clear()
    pipeline(project, right=RIGHT, same={"judge": "Good?"}, edited={"judge": "New?"})
    second = project.cli("rescore", first["id"], "--json").json

    assert len(model.asked("New?")) == len(model.requests) == 4
    assert second["scores"] == {"right": 0.5, "same": 0.5, "edited": 0.5} and first["scores"]["right"] == 1
    assert second["id"] != first["id"] == second["manifest"]["rescore_of"] and stored(first) == before
    assert (second["calls"], second["cost_usd"], second["compared"]) == (0, 0, first["compared"])


@pytest.mark.slow
def test_a_rescore_needs_no_key_and_passes_over_edits_to_the_work(project, model):
    pipeline(project, right=RIGHT)
    project.run(*ARMS)
    model.requests.clear()
    (project.root / ".env").unlink()
    pipeline(project, "other {{ item.n }}", right=RIGHT)
    dataset(project, 1, 2, 3, 40)
    done = project.cli("rescore", "last", "--json")
    assert [(run["arm"]["persona"], run["scores"]["right"]) for run in done.json] == [
        ("analyst", 0.75),
        ("critic", 0.75),
    ]
    assert "the work of 'a' has changed" in done.err and not model.requests
    assert "would change the work" in inprocess.cli(project, "rescore", "last", "model.temperature=1", code=2).err


@pytest.mark.slow
def test_a_rescore_uses_the_grader_as_it_is_now(project, model):
    project.write("grade.py", "print(0.25)")
    scores = {"graded": {"run": ["python3", "grade.py"], "score_from": "stdout"}}
    project.pipeline({"a": {"prompt": "q1", "scores": scores}}, files={"grade.py": "grade.py"})
    assert project.run()["scores"] == {"graded": 0.25}
    project.write("grade.py", "print(0.75)")
    assert project.cli("rescore", "last", "--json").json["scores"] == {"graded": 0.75} and len(model.requests) == 1


@pytest.mark.slow
def test_a_rescore_keeps_failures_and_leaves_unfinished_work_undone(project, model):
    faults = {"q1": 400, "q2": 401}
    model.reply = lambda request: Reply("It is 30.", fault=faults.get(prompt_of(request)))
    pipeline(project, keys={"max_failures": 1}, right={"contains": "x"})
    project.run("concurrency=1", code=1)
    pipeline(project, keys={"max_failures": 1}, right=RIGHT)
    record = project.cli("rescore", "last", "--json", code=1).json
    assert len(model.requests) == 2 and record["scores"] == {"right": None}
    figures = inprocess.cli(project, "compare", "last", "--json").json["arms"][0]["measures"]["score/right"]
    assert (figures["mean"], figures["failed"], figures["unscored"]) == (None, 1, 3)

    faults.clear()
    assert project.cli("resume", "last", "--json").json["scores"] == {"right": 0.25} and len(model.requests) == 5


@pytest.mark.slow
def test_a_resume_of_a_rescored_run_applies_edits_to_the_work(project, model):
    pipeline(project)
    project.run()
    pipeline(project, right=RIGHT)
    rescored = project.cli("rescore", "last", "--json").json
    assert project.cli("resume", "last", "--json").json["id"] == rescored["id"] and len(model.requests) == 4
    pipeline(project, "q{{ item.answer }}", right=RIGHT)
    record = project.cli("resume", "last", "--json").json
    assert (record["scores"], record["manifest"]["resume_of"]) == ({"right": 1}, rescored["id"])


@pytest.mark.slow
def test_a_new_score_or_row_gives_failed_items_no_second_try_and_a_plain_resume_says_that_it_does(project, model):
    answer = model.reply
    model.reply = lambda request: Reply(fault=400) if prompt_of(request) == "q1" else answer(request)
    pipeline(project, keys={"max_failures": 1}, right=RIGHT)
    project.run()
    model.reply = answer
    pipeline(project, keys={"max_failures": 1}, right=RIGHT, new={"contains": "is"})
    dataset(project, 1, 2, 30, 40, 5)
    assert project.cli("resume", "last", "--json").json["scores"] == {"right": 0.4, "new": 0.8}
    done = project.cli("resume", "last", "--json")
    assert done.json["scores"] == {"right": 0.6, "new": 1} and "1 failed items again" in done.err


@pytest.mark.slow
def test_a_rescore_that_a_budget_stopped_is_resumed_without_the_agent(project, model):
    pipeline(project)
    project.run()
    model.requests.clear()
    pipeline(project, "other {{ item.n }}", good={"judge": "Good?"})
    stopped = project.cli("rescore", "last", "budget.tokens=100", "concurrency=1", "--json", code=1).json
    record = project.cli("resume", "last", "budget.tokens=1000000", "--json").json
    assert record["id"] == stopped["id"] and record["scores"] == {"good": 0.5}
    assert len(model.asked("Good?")) == len(model.requests) <= 5


def test_a_resume_of_a_succeeded_run_makes_a_new_one_only_after_an_edit(project, model):
    pipeline(project, right=RIGHT)
    first = project.run()
    before = stored(first)
    assert project.cli("resume", "last", "--json").json["id"] == first["id"]
    second = project.cli("resume", "last", "persona=critic", "--json").json
    assert second["manifest"]["resume_of"] == first["id"] != second["id"] and stored(first) == before
    assert len(model.requests) == 8 and second["compared"]["tokens"] == first["compared"]["tokens"]


@pytest.mark.slow
def test_work_that_an_edit_replaced_does_not_make_an_arm_dearer(project, model):
    answer = model.reply
    model.reply = lambda r: Reply(fault=401) if "CRITIC" in r.texts_from("system")[0] else answer(r)
    pipeline(project, right=RIGHT)
    sweep = project.run(*ARMS, "concurrency=1", code=1)[0]["sweep"]
    model.reply = answer
    pipeline(project, "q{{ item.n }}!", right=RIGHT)
    runs = project.cli("resume", "last", "--json").json
    arms = inprocess.cli(project, "compare", "last", "--json").json["arms"]
    assert [arm["measures"]["tokens"]["mean"] for arm in arms] == [400, 400] and runs[0]["sweep"] != sweep
    assert f"has gone on as {runs[0]['sweep']}" in inprocess.cli(project, "resume", sweep, code=2).err


@pytest.mark.parametrize(
    ("override", "message"),
    [("persona=critic", "this sweep varies persona"), ("persona.prompt=x", "would be the same")],
)
@pytest.mark.slow
def test_a_resume_cannot_change_what_a_sweep_varies(project, model, override, message):
    pipeline(project, right=RIGHT)
    project.run(*ARMS)
    assert message in inprocess.cli(project, "resume", "last", override, code=2).err
    assert len(model.requests) == 8


@pytest.mark.slow
def test_a_resume_after_an_outage_gives_no_arm_a_second_try(project, model):
    def reply(request):
        is_refused = "CRITIC" in request.texts_from("system")[0] and prompt_of(request) == "q4"
        return Reply("It is 2.", fault=400 if prompt_of(request) == "q1" else 401 if is_refused else None)

    model.reply = reply
    pipeline(project, keys={"max_failures": 1}, right=RIGHT)
    project.run(*ARMS, "concurrency=1", code=1)
    model.reply = lambda request: Reply("It is 1.")
    model.requests.clear()
    runs = project.cli("resume", "last", "--json").json
    assert not model.asked("q1") and [run["scores"]["right"] for run in runs] == [0.25, 0.25]
