"""The order of tasks, and what a failure or a condition does to the rest."""

import random
import threading

import pytest
from support import artifact, prompt_of, statuses, write

from runner.mock_model.messages import Reply


def test_a_task_starts_as_soon_as_its_own_needs_are_met(project, model):
    second_started = threading.Event()

    def reply(request):
        if prompt_of(request) == "second":
            second_started.set()
        # The slow branch can only end after the quick one has gone on.
        return Reply("ok" if prompt_of(request) != "slow" or second_started.wait(60) else "")

    model.reply = reply
    project.pipeline(
        {"slow": {"prompt": "slow"}, "quick": {"prompt": "quick"}, "second": {"prompt": "second", "needs": "quick"}}
    )
    assert project.run()["status"] == "succeeded"


def test_a_failure_skips_its_dependants_and_nothing_else(project):
    project.pipeline(
        {
            "bad": {"run": ["sh", "-c", "echo why >&2; exit 3"]},
            "child": {"needs": ["bad"], "run": ["true"]},
            "join": {"needs": ["child", "other"], "run": ["true"]},
            "other": {"run": ["sleep", "0.3"]},
        }
    )
    done = project.cli("pipeline=p", "--json", code=1)
    assert statuses(done.json) == {"bad": "failed", "other": "succeeded", "child": "skipped", "join": "skipped"}
    assert "exit code 3:\nwhy" in done.json["tasks"]["bad"]["error"]
    assert f"resume {done.json['id']}" in done.err


def test_a_join_runs_once_after_a_skipped_branch(project):
    project.pipeline(
        {
            "pick": {"run": ["echo", '{"way": "left"}']},
            "left": {"when": "tasks.pick.data.way == 'left'", "run": ["echo", "L"]},
            "right": {"when": "{{ tasks.pick.data.way == 'right' }}", "run": ["echo", "R"]},
            "after-right": {"needs": ["right"], "run": ["echo", "RR"]},
            "join": {"run": ["echo", "{{ tasks.left.text }}[{{ tasks.after-right.text }}]{{ tasks.right.status }}"]},
        }
    )
    record = project.run()
    assert record["result"] == "L[]skipped" and statuses(record)["after-right"] == "skipped"
    assert [e["task"] for e in project.events() if e["type"] == "attempt"] == ["pick", "left", "join"]


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs_run_each_task_once_after_its_needs_within_the_limit(project, seed):
    chance, tasks, expected = random.Random(seed), {}, {}
    limit = chance.randint(1, 4)
    for name in (f"t-{number}" for number in range(30)):
        needs = chance.sample(sorted(tasks), min(len(tasks), chance.randint(0, 3)))
        fate = chance.choices(["succeeded", "failed", "skipped"], [10, 1, 2])[0]
        command = ["false"] if fate == "failed" else ["sleep", f"{chance.random() / 50:.3f}"]
        tasks[name] = {"run": command, "needs": needs, "when": fate != "skipped"}
        before = {expected[need] for need in needs}
        expected[name] = "blocked" if before & {"failed", "blocked"} else "skipped" if before == {"skipped"} else fate
    project.pipeline(dict(chance.sample(sorted(tasks.items()), len(tasks))))

    record = project.run(f"concurrency={limit}", "sandbox=danger-full-access", code=int("failed" in expected.values()))

    assert statuses(record) == {name: fate.replace("blocked", "skipped") for name, fate in expected.items()}
    running, started, ended = set(), [], set()
    for event in project.events():
        if event["type"] == "attempt":
            running.add(event["task"])
            started.append(event["task"])
            assert len(running) <= limit and ended >= set(tasks[event["task"]]["needs"])
        elif event["type"] == "result":
            running.remove(event["result"]["task"])
        elif event["type"] == "task":
            ended.add(event["task"])
    assert sorted(started) == sorted(name for name, fate in expected.items() if fate in ("succeeded", "failed"))


def test_what_inputs_and_models_say_is_never_rendered_again(project, model):
    tricky = "{{ 7*7 }} ${oc.env:HOME} {% raw %} $(id)"
    model.reply = lambda request: Reply(prompt_of(request))
    project.write("conf/persona/braces.yaml", {"prompt": "Keep {{x}} and ${y}."})
    project.write("prompts/second.md", "{{ tasks.first.text }} ${PATH} ${#x}")
    project.pipeline(
        {
            "first": {"prompt": "{{ inputs.text }}", "persona": "braces"},
            "second": {"prompt_file": "prompts/second.md"},
            "shown": {"run": ["echo", "{{ tasks.second.text }}"]},
        },
        inputs={"text": "???"},
    )
    assert project.run(f"inputs.text={tricky}")["result"] == f"{tricky} ${{PATH}} ${{#x}}"
    assert "Keep {{x}} and ${y}." in model.requests[0].texts_from("system")[0]


def test_call_gets_the_workspace_and_typed_arguments(project):
    project.write(
        "tools/sums.py",
        """
        def add(workspace, values):
            print("noise")
            (workspace / "sum.txt").write_text(str(sum(values)))
            return {"items": values, "values": sum(values)}

        def boom(workspace):
            raise KeyError("gone")
        """,
    )
    project.pipeline(
        {
            "add": {"call": "tools.sums:add", "with": {"values": "{{ inputs.numbers }}"}, "outputs": ["sum.txt"]},
            "show": {"run": ["echo", "{{ tasks.add.data.items }} {{ tasks.add.data.values }}"]},
            "boom": {"call": "tools.sums:boom"},
        },
        inputs={"numbers": [1]},
    )
    record = project.run("inputs.numbers=[2,3]", code=1)
    assert record["tasks"]["show"]["text"] == "[2, 3] 5" and artifact(record, "add/sum.txt") == "5"
    assert "KeyError: 'gone'" in record["tasks"]["boom"]["error"] and "sums.py" in record["tasks"]["boom"]["error"]


def test_fan_out_keeps_input_order_and_has_no_batches(project, model):
    last_started = threading.Event()

    def reply(request):
        if prompt_of(request) == "d":
            last_started.set()
        return Reply(prompt_of(request).upper() if prompt_of(request) != "a" or last_started.wait(60) else "")

    model.reply = reply
    project.pipeline({"each": {"for_each": ["a", "b", "b", "d"], "prompt": "{{ item }}"}})
    results = project.run("concurrency=2")["tasks"]["each"]["results"]
    assert [(result["key"], result["text"]) for result in results] == [("a", "A"), ("b", "B"), ("b-2", "B"), ("d", "D")]
    assert len(model.requests) == 4


@pytest.mark.parametrize(("tolerance", "code"), [("0", 1), ("1", 0), ("20%", 1), ("25%", 0)])
def test_failed_items_are_tolerated_only_as_stated(project, tolerance, code):
    project.write("items.csv", "id;n\n甲;1\n乙;0\n丙;2\n丁;3\n")
    each = {"for_each": {"file": "items.csv"}, "run": ["test", "{{ item.n }}", "!=", "0"], "max_failures": tolerance}
    project.pipeline(
        {"each": each, "after": {"run": ["echo", "{{ tasks.each.results | map(attribute='status') | join(' ') }}"]}}
    )
    record = project.run(code=code)
    assert record["result"] == ("" if code else "succeeded failed succeeded succeeded")


def test_items_files_reach_later_tasks_under_task_and_key(project):
    project.pipeline(
        {
            "each": {"for_each": ["x", "../y z"], "prompt": "go", "outputs": ["out.txt"]},
            "none": {"for_each": [], "prompt": "go"},
            "join": {"needs": ["each", "none"], "run": ["sh", "-c", "cat each/x/out.txt each/y-z-*/out.txt"]},
        },
        script={"each": [write("out.txt", "<{{ item }}>"), {"text": "done"}]},
    )
    record = project.demo()
    assert record["result"] == "<x><../y z>" and artifact(record, "each/x/out.txt") == "<x>"
