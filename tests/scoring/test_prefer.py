"""`prefer` holds each arm's work against the baseline's, blind and in both orders."""

import json
import re

import inprocess
import pytest
from support import prompt_of

from runner.mock_model.messages import Reply

ARMS = ["-m", "persona=analyst,critic"]
TASK = {"prompt": "q{{ item }}", "for_each": "range(8) | list", "plugins": "none", "max_failures": "50%"}
BETTER = {"better": {"prefer": "Which is fuller?"}}


def works(request):
    return re.findall(r'<work name="[AB]">\n?(.*?)\n?</work>', prompt_of(request), re.DOTALL)


def is_critic(request):
    return "CRITIC" in request.texts_from("system")[0]


def longer(request):
    a, b = works(request)
    return "A" if len(a) > len(b) else "B"


@pytest.fixture
def judge_by(project, model):
    """The critic writes more. Give this how the judge chooses, and what else an agent may reply."""
    project.write("conf/persona/critic.yaml", {"prompt": "CRITIC"})

    def use(choose, instead=lambda request: None):
        def reply(request):
            if "submit_result" in request.tools:
                return Reply(tools=[("submit_result", {"reason": "So.", "winner": choose(request)})])
            return instead(request) or Reply(prompt_of(request) + (" at length" if is_critic(request) else ""))

        model.reply = reply

    return use


def rival(project):
    return inprocess.cli(project, "compare", "last", "--json").json["arms"][1]


def test_the_judge_sees_both_orders_and_no_names(project, model, judge_by):
    judge_by(longer)
    project.pipeline({"a": {**TASK, "scores": BETTER}})
    assert [run["scores"]["better"] for run in project.run(*ARMS)] == [0.5, 1]
    judged = model.asked("Which is fuller?")
    pairs = [[f"q{n}", f"q{n} at length"] for n in range(8)]
    assert sorted(map(works, judged)) == sorted([*pairs, *(pair[::-1] for pair in pairs)])
    assert not any(word in json.dumps(r.body).lower() for r in judged for word in ("critic", "analyst", "baseline"))
    assert rival(project)["verdict"] == "better"


@pytest.mark.slow
def test_a_judge_that_goes_by_position_gives_a_tie(project, judge_by):
    judge_by(lambda request: "A")
    project.pipeline({"a": {**TASK, "scores": BETTER}})
    assert [run["scores"]["better"] for run in project.run(*ARMS)] == [0.5, 0.5]
    assert rival(project)["verdict"] == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("args", [[], ["repeats=2"]])
def test_one_arm_pays_for_no_judge(project, model, judge_by, args):
    judge_by(longer)
    project.pipeline({"a": {**TASK, "scores": BETTER}})
    records = project.run(*args)
    assert not model.asked("Which is fuller?")
    assert not any(record["scores"] for record in (records if args else [records]))


@pytest.mark.slow
def test_failed_work_loses_and_an_outage_decides_nothing(project, model, judge_by):
    def faults(request):
        status = {("q0", True): 400, ("q1", False): 400, ("q2", True): 400, ("q2", False): 400, ("q7", False): 503}
        return (fault := status.get((prompt_of(request), is_critic(request)))) and Reply(fault=fault)

    judge_by(longer, faults)
    project.pipeline({"a": {**TASK, "scores": BETTER}})
    runs = project.run(*ARMS, "model.retry_for=1ms", code=1)
    scores = [result["scores"]["better"]["score"] for result in runs[1]["tasks"]["a"]["results"]]
    assert scores == [0, 1, 0.5, 1, 1, 1, 1, None]

    judge_by(longer)
    model.requests.clear()
    runs = project.cli("resume", "last", "--json").json
    assert [run["scores"]["better"] for run in runs] == [0.5, 6.5 / 8] and len(model.requests) == 3


@pytest.mark.slow
def test_a_rescore_adds_a_pairwise_score_to_a_finished_sweep(project, model, judge_by):
    judge_by(longer)
    project.pipeline({"a": TASK})
    project.run(*ARMS)
    model.requests.clear()
    project.pipeline({"a": {**TASK, "scores": BETTER}})
    assert [run["scores"]["better"] for run in project.cli("rescore", "last", "--json").json] == [0.5, 1]
    assert len(model.asked("Which is fuller?")) == len(model.requests) == 16
    project.cli("rescore", "last")
    assert len(model.requests) == 16


@pytest.mark.slow
def test_a_persona_sweep_of_the_report_ends_in_a_verdict_on_quality(project, model, judge_by):
    def writes(request):
        if "write" in request.tools and not request.tool_results:
            content = "There are few rows." + " Treat gaps with care." * is_critic(request)
            return Reply(tools=[("write", {"file_path": "report.md", "content": content})])
        return Reply("Done.")

    judge_by(longer, writes)
    alone = project.cli("pipeline=report", "--json").json
    assert alone["judge"]["calls"] == 0 and list(alone["scores"]) == ["figures"]
    assert "critic is better on better" in project.cli(*ARMS, "pipeline=report", "repeats=7").out
