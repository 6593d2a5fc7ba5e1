"""An arm is blamed only for what its agent did."""

import pytest
from support import prompt_of, statuses, wait_for

from runner.mock_model.messages import Reply

SCORED = {"prompt": "q{{ item }}", "plugins": "none", "scores": {"right": {"contains": "ok"}}}
ARMS = ["-m", "persona=analyst,critic"]
VERDICT = [("submit_result", {"reason": "Fine.", "passed": True, "score": 0.75})]


def is_critic(request):
    return "CRITIC" in request.texts_from("system")[0]


def is_judge(request):
    return "submit_result" in request.tools


@pytest.fixture(autouse=True)
def critic(project):
    project.write("conf/persona/critic.yaml", {"prompt": "CRITIC"})


def critics_figures(project):
    arm = project.cli("compare", "last", "--json").json["arms"][1]
    return arm, arm["measures"]["score/right"]


@pytest.mark.parametrize(
    ("provider", "status", "words", "fix"),
    [
        ("deepseek-chat", 401, "Invalid key", "Check the key in DEEPSEEK_API_KEY"),
        ("deepseek-chat", 402, "Insufficient Balance", "Top up"),
        ("local", 402, "Pay first", "Top up"),
        ("local", 400, "Your credit balance is too low", "Top up"),
        ("local", 400, "Make sure your account is in good standing", "Top up"),
        ("local", 404, "No such model", "Check the model's id"),
    ],
)
@pytest.mark.slow
def test_a_refused_account_stops_all_work_and_a_resume_finishes_it(project, model, provider, status, words, fix):
    model.reply = lambda request: Reply("ok") if len(model.requests) <= 10 else Reply(fault=status, error=words)
    project.pipeline({"a": {**SCORED, "for_each": "range(20) | list", "max_failures": "100%", "retries": 2}})
    local = ["model.id=m", f"model.base_url={model.url}"] if provider == "local" else []
    done = project.cli("pipeline=p", *ARMS, f"model={provider}", *local, "concurrency=4", code=1)
    assert len(model.requests) <= 14 and fix in done.err and "resume" in done.err and "worse" not in done.out
    arm, right = critics_figures(project)
    assert (arm["failed"], right["failed"], arm["verdict"]) == ([], 0, "inconclusive")

    model.reply = lambda request: Reply("ok")
    runs = project.cli("resume", "last", "--json").json
    assert [run["scores"] for run in runs] == [{"right": 1}] * 2


def test_a_refusal_leaves_other_models_at_work(project, model):
    model.reply = lambda request: Reply(fault=401) if request.body["model"] == "deepseek-v4-pro" else Reply("ok")
    project.pipeline({"a": {**SCORED, "for_each": [1, 2, 3]}})
    runs = project.run("-m", "model=deepseek-v4-pro,deepseek-chat", "concurrency=1", code=1)
    assert [run["status"] for run in runs] == ["failed", "succeeded"] and len(model.requests) == 4


@pytest.mark.slow
def test_a_number_in_a_refusal_of_one_request_is_not_taken_for_a_bad_key(project, model):
    model.reply = lambda r: Reply(fault=400, error="token 401 is not allowed") if prompt_of(r) == "q1" else Reply("ok")
    project.pipeline({"a": {**SCORED, "for_each": [1, 2, 3], "max_failures": 1}})
    record = project.run("model=local", "model.id=m", f"model.base_url={model.url}", "concurrency=1")
    assert [result["failure"] for result in record["tasks"]["a"]["results"]] == ["agent", None, None]


@pytest.mark.parametrize("scored_later", [False, True])
@pytest.mark.slow
def test_items_that_never_started_are_unscored(project, model, scored_later):
    model.reply = lambda r: Reply(fault=400) if is_critic(r) and prompt_of(r) == "q5" else Reply("ok")
    items = {"for_each": "range(40) | list"}
    first = {"first": {**items, "prompt": "q{{ item }}", "plugins": "none"}} if scored_later else {}
    project.pipeline({**first, "a": {**SCORED, **items, "needs": list(first)}})
    runs = project.run(*ARMS, "concurrency=2", code=1)
    arm, right = critics_figures(project)
    assert (arm["verdict"], right["failed"]) == ("inconclusive", 0 if scored_later else 1)
    assert right["unscored"] == (40 if scored_later else runs[1]["tasks"]["a"]["not_started"]) > 25
    assert arm["measures"]["cost"]["mean"] is None


@pytest.mark.slow
def test_an_outage_is_unscored_whatever_max_failures_allows(project, model):
    model.reply = lambda r: Reply(fault=503) if is_critic(r) and prompt_of(r) != "q0" else Reply("ok")
    project.pipeline({"a": {**SCORED, "for_each": "range(12) | list", "max_failures": "100%"}})
    runs = project.run(*ARMS, "model.retry_for=1", code=1)
    arm, right = critics_figures(project)
    assert [run["status"] for run in runs] == ["succeeded", "failed"] and runs[1]["tasks"]["a"]["failure"] == "outage"
    assert (arm["verdict"], arm["failed"], right["unscored"], right["mean"]) == ("inconclusive", [], 11, 1)
    model.requests.clear()
    model.reply = lambda request: Reply("ok")
    project.cli("resume", "last")
    assert len(model.requests) == 11


@pytest.mark.slow
def test_an_item_that_the_server_always_fails_on_can_be_let_go_on_resume(project, model):
    model.reply = lambda r: Reply(fault=500) if prompt_of(r) == "q0" else Reply("ok")
    project.pipeline(
        {"a": {**SCORED, "for_each": [0, 1, 2], "max_failures": 1}, "b": {"run": ["true"], "needs": ["a"]}}
    )
    assert statuses(project.run(code=1)) == {"a": "failed", "b": "skipped"}
    record = project.cli("resume", "last", "--json").json
    assert [result["failure"] for result in record["tasks"]["a"]["results"]] == ["outage", None, None]


def test_calls_that_a_refusal_cuts_short_cost_nothing(project, model):
    model.reply = lambda r: Reply(
        fault=402, delay=60 if prompt_of(r) != "q0" else wait_for(lambda: model.asked("q3")) and 0
    )
    project.pipeline({"a": {**SCORED, "for_each": [0, 1, 2, 3]}})
    record = project.run(code=1)
    assert (record["calls"], record["cost_usd"]) == (0, 0) and "4 of 4 items are not done" in record["error"]


@pytest.mark.slow
def test_items_that_no_arm_got_to_keep_a_stopped_sweep_from_a_verdict(project, model):
    model.reply = lambda r: Reply("ok" if is_critic(r) else "no", usage={"input": 100})
    project.pipeline({"a": {**SCORED, "for_each": "range(40) | list"}})
    # One at a time, so that the stop never finds the ninth item still in flight.
    done = project.cli("pipeline=p", *ARMS, "budget.tokens=1000", "concurrency=1", code=1)
    assert "unfinished: resume it" in done.out
    arm, right = critics_figures(project)
    assert (arm["verdict"], right["unscored"], right["mean"]) == ("inconclusive", 30, 1)


@pytest.mark.slow
def test_a_kill_during_judging_repays_no_answer_and_hides_no_spending(project, model):
    model.reply = lambda r: Reply(tools=VERDICT, delay=60) if is_judge(r) else Reply("ok", usage={"input": 100})
    project.pipeline({"a": {"prompt": "go", "for_each": [1, 2], "scores": {"good": {"judge": "Good?"}}}})
    process = project.start("pipeline=p", *ARMS)
    wait_for(lambda: sum(map(is_judge, model.requests)) == 4)
    process.kill()
    process.communicate()
    assert project.cli("runs", "--json").json[0]["tokens"]["input"] == 400
    model.requests.clear()
    model.reply = lambda request: Reply(tools=VERDICT)
    assert [run["scores"] for run in project.cli("resume", "last", "--json").json] == [{"good": 0.75}] * 2
    assert [is_judge(request) for request in model.requests] == [True] * 4


@pytest.mark.slow
def test_an_arms_cost_has_its_own_retries_but_not_what_an_edit_undid(project, model):
    def reply(request):
        is_first_try = len(model.asked("q0")) == 1
        return Reply("no" if prompt_of(request) == "q0" and is_first_try else "ok", usage={"input": 100})

    model.reply = reply
    project.pipeline({"a": {**SCORED, "for_each": [0, 1, 2], "checks": {"c": {"contains": "ok"}}, "retries": 1}})
    project.run(*ARMS, "concurrency=1")
    project.write("conf/persona/critic.yaml", {"prompt": "CRITIC, edited"})
    # The sweep had succeeded, so the resume is a new one, and is billed only for the edited arm.
    assert [run["tokens"]["input"] for run in project.cli("resume", "last", "--json").json] == [0, 300]
    arms = project.cli("compare", "last", "--json").json["arms"]
    assert [arm["measures"]["tokens"]["mean"] for arm in arms] == [400, 300]


def test_a_timeout_is_the_agents_unless_the_provider_took_the_time(project, model):
    model.reply = lambda r: Reply(fault=500) if prompt_of(r) == "down" else Reply("ok", delay=600)
    project.pipeline({name: {"prompt": name, "timeout": 2, "plugins": "none"} for name in ("down", "slow")})
    tasks = project.run(code=1)["tasks"]
    assert (tasks["down"]["failure"], tasks["slow"]["failure"]) == ("outage", "agent")


@pytest.mark.slow
def test_a_budget_stop_and_a_broken_check_are_unscored(project):
    broken = {"expr": "1 / (item if 'CRITIC' in text else 1)"}
    script = {"a": [{"text": "ok {{ persona | upper }}"}]}
    project.pipeline({"a": {**SCORED, "for_each": [0, 1, 2], "checks": {"c": broken}, "max_failures": 1}}, script)
    project.demo(*ARMS)
    assert [critics_figures(project)[1][key] for key in ("failed", "unscored", "mean")] == [0, 1, 1]
    project.demo("-m", "budget.tokens=100000,1", "concurrency=1", code=1)
    arm, right = critics_figures(project)
    assert (arm["failed"], right["failed"], right["unscored"], right["mean"]) == ([], 0, 2, 1)


@pytest.mark.parametrize("workspace", [None, {"git": "repo"}])
@pytest.mark.slow
def test_a_refused_judge_loses_no_work_and_a_resume_only_judges(project, model, workspace):
    def reply(request, status):
        if is_judge(request):
            return Reply(tools=VERDICT, fault=status if "<work" in prompt_of(request) else None)
        tools = [] if request.tool_results else [("write", {"file_path": "a.txt", "content": "FIRST"})]
        return Reply("ok", tools)

    project.write("repo/README", "x")
    model.reply = lambda request: reply(request, 402)
    tasks = {"a": {"prompt": "go", "scores": {"good": {"judge": "Good?", "file": "a.txt"}}}}
    project.pipeline({**tasks, "b": {"run": ["cat", "a.txt"], "needs": ["a"]}}, workspace=workspace)
    record = project.run("model=deepseek-v4-pro", "mlflow.enabled=true", code=1)
    assert statuses(record) == {"a": "failed", "b": "skipped"} and "Top up" in record["error"]

    model.requests.clear()
    model.reply = lambda request: reply(request, None)
    record = project.cli("resume", "last", "--json").json
    assert (record["scores"], record["result"]) == ({"good": 0.75}, "FIRST")
    assert len(model.requests) == 1 and "FIRST" in prompt_of(model.requests[0])
    traces = project.mlflow().search_traces(locations=[record["mlflow_experiment_id"]])
    assert sorted([each.value for each in trace.info.assessments] for trace in traces) == [[], [0.75]]
    assert "byte-identical" in project.cli("replay", "last").out


def test_a_team_member_that_is_refused_does_not_make_the_team_go_on_without_it(project, model):
    project.write("conf/team/t.yaml", {"leader": "boss", "members": {"boss": {}, "ann": {"model": "deepseek-v4-pro"}}})
    project.pipeline({"job": {"team": "t", "goal": "Ship"}})

    def reply(request):
        if request.body["model"] == "deepseek-v4-pro":
            return Reply(fault=402)
        return Reply(
            "Done.",
            [] if request.tool_results else [("team_create_task", {"title": "T", "description": "Go", "owner": "ann"})],
        )

    model.reply = reply
    assert project.run(code=1)["tasks"]["job"]["failure"] == "account"
