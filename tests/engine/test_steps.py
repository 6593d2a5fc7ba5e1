"""A resume goes on from an agent's last finished step."""

import re
import threading

import pytest
from support import artifact, bash, runtimes_of, wait_for

from runner.mock_model.messages import Reply

slow = pytest.mark.slow
STEPS = 6
TASK = {
    "prompt": "count",
    "outputs": ["log"],
    "scores": {"whole": {"expr": f"steps == {STEPS + 1} and tool_calls == {STEPS}"}},
}


def count(request):
    """Append a line in each step, so that a step which is lost or repeated shows."""
    done = len(request.tool_results)
    command = bash(f"echo {done} >> log; touch new{done}; rm -f new{done - 1}; ls new*")["args"]
    return (
        Reply("done", usage={"input": 100}) if done == STEPS else Reply(tools=[("bash", command)], usage={"input": 100})
    )


def is_whole(record):
    assert artifact(record, "t/log").split() == [str(n) for n in range(STEPS)]
    assert record["tasks"]["t"]["results"][0]["files"].keys() == {"log", f"new{STEPS - 1}"}
    return record["scores"] == {"whole": 1} and record["compared"]["tokens"]["input"] == 100 * (STEPS + 1)


def without_ids(request):
    return re.sub(r"call_\w+", "", str(request.body["messages"]))


def kill_at(project, model, reply, is_due, *command, victims=lambda process: [process]):
    reached, killed = threading.Event(), threading.Event()

    def hold(request):
        if is_due(request) and not reached.is_set():
            reached.set()
            killed.wait(60)
        return reply(request)

    model.reply = hold
    process = project.start(*command)
    wait_for(lambda: reached.is_set() or process.poll() is not None)
    for victim in victims(process):
        victim.kill()
    killed.set()
    assert "Traceback" not in process.communicate()[1]


def test_a_budget_stop_costs_no_step_and_the_model_cannot_tell(project, model):
    model.reply = count
    project.pipeline({"t": TASK})
    project.run("budget.tokens=400", code=1)
    assert len(model.requests) == 4
    record = project.cli("resume", "last", "budget.tokens=9000", "--json").json
    assert is_whole(record) and len(model.requests) == STEPS + 1
    assert is_whole(project.run())
    assert without_ids(model.requests[STEPS]) == without_ids(model.requests[-1])


@slow
@pytest.mark.parametrize("workspace", [None, {"git": "repo"}])
def test_two_kills_repay_only_the_calls_in_flight(project, model, workspace):
    project.write("repo/README.md", "x")
    project.pipeline({"t": TASK}, workspace=workspace)
    kill_at(project, model, count, lambda request: len(request.tool_results) == 2, "pipeline=p", "mlflow.enabled=true")
    kill_at(project, model, count, lambda request: len(request.tool_results) == STEPS, "resume", "last")
    record = project.cli("resume", "last", "--json").json
    assert is_whole(record) and len(model.requests) == STEPS + 3
    assert "is byte-identical" in project.cli("replay", "last").out
    assert project.cli("sessions", "show", f"{record['id']}:t").out.count(">> log") == STEPS


@slow
def test_a_runtime_that_dies_and_an_outage_cost_no_finished_step(project, model):
    project.pipeline({"t": TASK})

    def down_at_the_end(request):
        return Reply(fault=503) if len(request.tool_results) == STEPS else count(request)

    due = lambda request: len(request.tool_results) == 3  # noqa: E731
    kill_at(project, model, down_at_the_end, due, "pipeline=p", "model.retry_for=0.01", victims=runtimes_of)
    assert sum(len(request.tool_results) < STEPS for request in model.requests) == STEPS + 1
    model.reply, model.requests[:] = count, []
    assert is_whole(project.cli("resume", "last", "--json").json) and len(model.requests) == 1


@slow
def test_an_edit_or_the_agents_own_failure_starts_afresh_and_steps_stay_limited(project, model):
    model.reply = count
    project.pipeline({"t": TASK})
    project.run("budget.tokens=400", code=1)
    failed = project.cli("resume", "last", "budget.tokens=9000", "pipeline.tasks.t.max_steps=5", "--json", code=1).json
    assert "within 5 model calls" in failed["error"] and len(model.requests) == 5
    project.cli("resume", "last", "budget.tokens=700", "pipeline.tasks.t.max_steps=50", code=1)
    assert [len(request.tool_results) for request in model.requests[5:]] == [0, 1]
    record = project.cli("resume", "last", "budget.tokens=9000", "pipeline.tasks.t.prompt=anew", "--json").json
    assert is_whole(record) and not model.requests[7].tool_results


@slow
def test_a_kill_during_the_checks_keeps_the_answer_and_counts_the_revisions(project, model):
    def reply(request):
        if "passed" in request.tools.get("submit_result", {}).get("properties", {}):
            return Reply(tools=[("submit_result", {"reason": "no", "passed": False, "score": 0})])
        return Reply(tools=[("submit_result", {"n": len(request.tool_results)})])

    def answers():
        return sum("n" in request.tools["submit_result"]["properties"] for request in model.requests)

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    project.pipeline({"t": {"prompt": "go", "schema": schema, "revisions": 2, "checks": {"j": {"judge": "Good?"}}}})
    kill_at(project, model, reply, lambda _: len(model.requests) == 4, "pipeline=p")
    assert answers() == 2
    record = project.cli("resume", "last", "--json", code=1).json
    assert answers() == 3 and record["tasks"]["t"]["data"] == {"n": 2}


@slow
def test_a_resumed_agent_may_edit_a_file_that_it_had_written(project, model):
    steps = [
        ("write", {"file_path": "a.md", "content": "one"}),
        ("edit", {"file_path": "a.md", "old_string": "one", "new_string": "two"}),
    ]
    model.reply = lambda request: Reply("ok", steps[len(request.tool_results) :][:1], usage={"input": 100})
    project.pipeline({"t": {"prompt": "go", "outputs": "a.md"}})
    project.run("budget.tokens=100", code=1)
    assert artifact(project.cli("resume", "last", "budget.tokens=9000", "--json").json, "t/a.md") == "two"
