"""Pipelines that call pipelines."""

import sqlite3
import threading
from pathlib import Path

import pytest
from inprocess import cli, refusal
from support import artifact, prompt_of, statuses

from runner.mock_model.messages import Reply

slow = pytest.mark.slow
CHAIN = {
    "inputs": {"name": "???"},
    "tasks": {
        "first": {"prompt": "first {{ inputs.name }}"},
        "second": {"prompt": "second {{ inputs.name }}", "session": "first"},
    },
    "returns": {"name": "{{ inputs.name }}", "said": "{{ tasks.first.text }}"},
}


def each(pipeline, items=("a", "b"), **keys):
    return {"for_each": list(items), "pipeline": pipeline, "with": {"name": "{{ item }}"}, **keys}


def last_said(request):
    return request.texts_from("user")[-1]


def said(model):
    return sorted(map(last_said, model.requests))


def echo(request):
    return Reply(last_said(request).upper())


def sh(script, **keys):
    return {"run": ["sh", "-c", script], **keys}


def test_each_item_goes_through_its_graph_at_its_own_pace_in_its_own_conversation(project, model):
    quick_one_is_done = threading.Event()

    def reply(request):
        if last_said(request) == "second b":
            quick_one_is_done.set()
        return echo(request) if last_said(request) != "first a" or quick_one_is_done.wait(60) else Reply("")

    model.reply = reply
    project.write("pipelines/chain.yaml", CHAIN)
    project.pipeline({"each": each("chain"), "all": {"run": ["echo", "{{ tasks.each.data }}"]}})
    record = project.run()

    assert record["tasks"]["all"]["data"] == [{"name": "a", "said": "FIRST A"}, {"name": "b", "said": "FIRST B"}]
    a, b = record["tasks"]["each"]["results"]
    assert (a["text"], b["text"], a["usage"]["calls"], record["compared"]["calls"]) == ("SECOND A", "SECOND B", 2, 4)
    assert [r.texts_from("user") for r in model.asked("first a")][-1] == ["first a", "second a"]


@slow
def test_each_item_has_its_own_files_and_hands_on_what_it_left(project):
    for name in "ab":
        project.write(f"docs/{name}.txt", f"{name}\n")
    inner = {
        "inputs": {"doc": "???", "times": 1},
        "files": {"doc.txt": "{{ inputs.doc }}"},
        "tasks": {
            "copy": sh(
                "for n in $(seq {{ inputs.times + 1 }}); do cat seed doc.txt; done > out; rm gone", outputs="out"
            ),
            "lines": {"for_each": [1, 2], "needs": "copy", **sh("sed -n {{ item }}p out > line", outputs="line")},
        },
    }
    given = {"doc": "{{ item.path }}", "times": "{{ '1' }}"}
    call = {"for_each": {"glob": "docs/*.txt"}, "pipeline": inner, "with": given, "needs": "seed"}
    project.pipeline(
        {
            "seed": sh("echo s > seed; touch gone"),
            "each": call | {"outputs": "doc.txt", "checks": {"whole": sh("test -f out -a ! -f gone")}},
            "join": sh("cat each/*/lines/2/line each/b/out", needs="each"),
        }
    )
    record = project.run("concurrency=1")
    assert record["result"].split() == list("absbsb")
    assert [artifact(record, f"each/a/{name}") for name in ("out", "lines/1/line", "doc.txt")] == [
        "s\na\ns\na\n",
        "s\n",
        "a\n",
    ]
    failed = project.run("pipeline.tasks.each.outputs=none.txt", code=1)
    assert "the output none.txt was not written" in failed["tasks"]["each"]["error"]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"pipeline": "p"}, "a cycle, p -> p"),
        ({"pipeline": "back"}, "a cycle, p -> back -> p"),
        ({"pipeline": "chian"}, "Did you mean 'chain'?"),
        ({"pipeline": "chain"}, "the pipeline's input 'name' is required"),
        ({"pipeline": "chain", "with": {"name": "x", "nme": 1}}, "unknown input 'nme'"),
        ({"pipeline": "typed", "with": {"n": "many"}}, "with.n takes a whole number"),
        ({"pipeline": "typed", "for_each": ["x"], "with": {"n": "{{ item }}"}}, "with.n takes a whole number"),
        ({"pipeline": "typed", "until": "data.done"}, "has no `returns`"),
        ({"pipeline": "chain", "with": {"name": "x"}, "until": "data.nam"}, "Did you mean 'name'?"),
        ({"pipeline": "typed", "timeout": 5}, "`timeout` does not apply to a `pipeline` task"),
        ({"pipeline": "typed", "scores": {"s": {"expr": "1"}}}, "a task inside has a score of this name"),
        ({"pipeline": "deep0"}, "deeper than the limit of 8 levels"),
        ({"pipeline": "wide0"}, "over 5,000 tasks"),
        ({"pipeline": "hydra"}, "Write {{ inputs.NAME }}"),
        ({"pipeline": {"workspace": {"path": "w"}, "tasks": {"x": {"prompt": "x"}}}}, "its caller's workspace"),
        (
            {"pipeline": {"tasks": {"x": {"prompt": "{{ item }}"}}}, "for_each": [1]},
            "tasks.x.prompt: `item` exists only",
        ),
        ({"pipeline": {"tasks": {"x": {"promt": "x"}}}}, "tasks.t.pipeline.tasks.x: unknown key 'promt'"),
        ({"pipeline": {"tasks": {"x": {"prompt": "x"}}, "returns": {"a": "{{ tasks.y.text }}"}}}, "unknown task 'y'"),
        (
            {"pipeline": "reads", "for_each": ["../p.yaml"], "with": {"f": "pipelines/x/{{ item }}"}},
            "outside pipelines/x",
        ),
        ({"pipeline": "reads", "for_each": ["no.md"], "with": {"f": "{{ item }}"}}, "unknown file 'no.md'"),
        ({"prompt": "{{ round }}"}, "`round` exists only in a task with `until`"),
        ({"prompt": "x", "until": "data.ok"}, "has no schema"),
        ({"prompt": "x", "max_rounds": 2}, "`max_rounds` goes with `until`"),
        ({"prompt": "{{ previous.txt }}", "until": "text"}, "Did you mean 'text'?"),
    ],
)
def test_a_mistake_in_a_call_or_a_loop_is_a_config_error(project, task, words):
    leaf = {"tasks": {"x": {"prompt": "x"}}}
    project.write("pipelines/chain.yaml", CHAIN)
    project.write("pipelines/back.yaml", {"tasks": {"x": {"pipeline": "p"}}})
    project.write(
        "pipelines/typed.yaml", {"inputs": {"n": 1}, "tasks": {"x": {"prompt": "x", "scores": {"s": {"expr": "1"}}}}}
    )
    project.write(
        "pipelines/hydra.yaml", {"inputs": {"m": "glm"}, "tasks": {"x": {"prompt": "x", "model": "${inputs.m}"}}}
    )
    project.write(
        "pipelines/reads.yaml", {"inputs": {"f": "???"}, "tasks": {"x": {"prompt": "x", "context": "{{ inputs.f }}"}}}
    )
    for n in range(9):
        project.write(f"pipelines/deep{n}.yaml", {"tasks": {"x": {"pipeline": f"deep{n + 1}"}}} if n < 8 else leaf)
    for n in range(5):
        project.write(
            f"pipelines/wide{n}.yaml",
            {"tasks": {k: {"pipeline": f"wide{n + 1}"} for k in "abcdefghij"}} if n < 4 else leaf,
        )
    project.pipeline({"t": task})
    assert words in refusal(project, "model=demo")


def test_plan_shows_the_tasks_inside(project):
    project.write("pipelines/chain.yaml", CHAIN)
    project.pipeline({"each": each("chain", until="round > 1")})
    shown = cli(project, "plan", "pipeline=p", "pipelines.chain.tasks.second.persona=critic").out
    rows = {line.split()[0]: line for line in shown.splitlines() if line}
    assert (
        "pipeline+for_each+until" in rows["each"]
        and "critic" in rows["each/second"]
        and "critic" not in rows["each/first"]
    )
    drawn = cli(project, "plan", "pipeline=p", "--mermaid").out
    assert 'subgraph t0["each"]' in drawn and "t0_0 --> t0_1" in drawn and "t0 -. until .-> t0" in drawn


@slow
def test_plan_shows_the_requests_inside_and_estimates_from_a_pilot(project, model):
    project.write("pipelines/chain.yaml", CHAIN)
    project.pipeline({"each": each("chain", "abcdef")})
    assert "=== each/a/first" in (shown := project.cli("plan", "pipeline=p", "--requests").out) and "first a" in shown
    project.run("limit=2")
    assert project.cli("plan", "pipeline=p", "--json").json["estimate"]["calls"] == 12


@slow
def test_a_failed_item_is_resumed_from_the_task_that_failed(project, model):
    model.reply = lambda request: Reply("") if last_said(request) == "second b" else echo(request)
    project.pipeline({"each": each(CHAIN), "after": {"prompt": "after", "needs": "each"}})
    record = project.run("model.retry_for=0.01", code=1)
    assert (
        statuses(record) == {"each": "failed", "after": "skipped"} and "b: second: " in record["tasks"]["each"]["error"]
    )
    model.reply, model.requests[:] = echo, []
    assert project.cli("resume", "last", "--json").json["id"] == record["id"]
    assert said(model) == ["after", "second b"]
    assert project.cli("resume", "last", "--json").json["id"] == record["id"]

    model.requests.clear()
    edited = project.cli("resume", "last", "pipeline.tasks.each.pipeline.tasks.second.prompt=again", "--json").json
    assert edited["id"] != record["id"] and said(model) == ["again", "again"]
    assert (edited["calls"], edited["compared"]["calls"], edited["reused"]["calls"]) == (2, 5, 3)
    assert "is byte-identical" in project.cli("replay", record["id"]).out


@slow
def test_a_budget_stops_work_inside_and_the_resume_pays_for_the_rest(project, model):
    model.reply = lambda request: Reply("ok", usage={"input": 100})
    project.pipeline({"each": each(CHAIN, "abc")})
    record = project.run("budget.tokens=300", "concurrency=1", code=1)
    assert [each["status"] for each in record["tasks"]["each"]["results"]] == ["succeeded", "interrupted"]
    assert project.cli("resume", "last", "budget.tokens=9000", "--json").json["calls"] == len(model.requests) == 6


def scored(answer="inputs.name"):
    first = {"prompt": "first {{ inputs.name }}", "plugins": "none"}
    last = {
        "prompt": "last {{ inputs.name }} {{ tasks.first.text }}",
        "scores": {"right": {"match": f"{{{{ {answer} }}}}"}},
    }
    return {"inputs": {"name": "???"}, "tasks": {"first": first | {"persona": "assistant"}, "last": last}}


@slow
def test_scores_inside_count_as_the_items_in_sweeps_rescores_and_mlflow(project, model):
    names = [f"n{n}" for n in range(12)]

    def reply(request):
        stage, name, *_ = prompt_of(request).split()
        is_good = "GOOD" in request.texts_from("system")[0]
        return Reply("x" if stage == "first" else name if is_good or name == "n0" else "" if name == "n1" else "no")

    model.reply = reply
    for name in ("poor", "good"):
        project.write(f"conf/persona/{name}.yaml", {"prompt": name.upper()})
    outer = {"max_failures": "50%", "scores": {"brief": {"expr": "steps == 2"}}}
    project.pipeline({"each": each(scored(), names, **outer)})
    poor, good = project.run("-m", "persona=poor,good", "mlflow.enabled=true", "model.retry_for=0.01")
    assert (poor["scores"]["right"], good["scores"], poor["scores"]["brief"]) == (
        1 / 12,
        {"brief": 1, "right": 1},
        11 / 12,
    )
    assert len(model.asked("first")) == 12, "the arms share the first task"
    difference = project.cli("compare", "last", "--json").json["arms"][1]["differences"]["score/right"]
    assert (difference["verdict"], difference["items"]) == ("better", 12)
    assert project.mlflow().get_run(good["mlflow_run_id"]).data.metrics["score/right"] == 1
    with sqlite3.connect(project.root / "mlflow.db") as store:
        assert store.execute("select count(*), sum(total_tokens) from trace_info").fetchone() == (
            24,
            sum(sum(run["tokens"].values()) for run in (poor, good)),
        )
        assert store.execute("select count(*) from spans where name in ('first', 'last')").fetchone() == (48,)
    assert ">last<" in (Path(good["dir"]) / "graph.svg").read_text()

    model.requests.clear()
    project.pipeline({"each": each(scored("'no'"), names, **outer)})
    again = project.cli("rescore", "last", "--json").json
    assert [run["scores"]["right"] for run in again] == [10 / 12, 0] and not model.requests
    assert "rescore" in project.cli("compare", good["id"], again[1]["id"], code=2).err


@slow
def test_a_pairwise_score_inside_holds_each_item_against_the_baselines(project, model):
    def reply(request):
        if "submit_result" in request.tools:
            winner = "A" if prompt_of(request).index("LONG") < prompt_of(request).index("SHORT") else "B"
            return Reply(tools=[("submit_result", {"reason": "longer", "winner": winner})])
        return Reply(request.texts_from("system")[0].split()[0])

    model.reply = reply
    for name in ("short", "long"):
        project.write(f"conf/persona/{name}.yaml", {"prompt": name.upper()})
    inner = {
        "inputs": {"name": "???"},
        "tasks": {"say": {"prompt": "{{ inputs.name }}", "scores": {"better": {"prefer": "Which?"}}}},
    }
    project.pipeline({"each": each(inner, until="round == 2")})
    assert [run["scores"] for run in project.run("-m", "persona=short,long")] == [{"better": 0.5}, {"better": 1}]
    assert sum("submit_result" in request.tools for request in model.requests) == 4


@slow
def test_an_approval_inside_holds_up_only_its_own_item(project):
    inner = {
        "inputs": {"name": "???"},
        "tasks": {
            "ask": {"when": "inputs.name != 'a'", "approve": "Send {{ inputs.name }}?"},
            "prepare": sh("true"),
            "send": {"run": ["echo", "{{ inputs.name }}{{ tasks.ask.text }}"], "needs": "prepare"},
        },
    }
    project.pipeline({"each": each(inner, "abc", max_failures=1), "end": {"run": ["echo", "{{ tasks.each.text }}"]}})
    done = project.cli("pipeline=p", "--json", code=3)
    assert [each["status"] for each in done.json["tasks"]["each"]["results"]] == ["succeeded", "waiting", "waiting"]
    assert "each/b/ask asks: Send b?" in done.err and "each/c/ask" in project.cli("approve", "last", "ask", code=2).err
    project.cli("approve", "last", "each/b/ask", "--comment", "!", code=3)
    assert project.cli("approve", "last", "each/c/ask", "--reject", "--json").json["result"].split() == ["a", "b!"]


@slow
@pytest.mark.parametrize("kind", ["git", "path"])
def test_tasks_inside_work_in_a_shared_workspace_and_are_not_repeated(project, kind):
    project.write("repo/log", "")
    inner = {
        "inputs": {"name": "???"},
        "tasks": {
            "a": sh("echo {{ inputs.name }} >> log"),
            "b": sh('test {{ inputs.name }} != y2 -o -n "$GO"', needs="a"),
        },
    }
    call = {"pipeline": inner, "for_each": ["x", "y"], "until": "round == 2", "with": {"name": "{{ item }}{{ round }}"}}
    project.pipeline(
        {"each": call | {"scores": {"logged": sh("grep -q {{ item }}2 log")}}, "end": sh("cat log", needs="each")},
        workspace={kind: "repo"},
    )
    project.run("concurrency=1", "sandbox.env=[GO]", code=1)
    record = project.cli("resume", "last", "--json", env={"GO": "1"}).json
    assert record["result"].split() == ["x1", "x2", "y1", "y2"] and record["scores"] == {"logged": 1}


@slow
def test_a_shipped_pipeline_with_hidden_tests_can_be_called_and_sampled(project):
    project.pipeline({"inner": {"pipeline": "coding"}, "report": {"pipeline": "report"}})
    direct = project.cli("pipeline=coding", "model=demo", "limit=2", "--json").json
    record = project.demo("limit=2")
    assert record["scores"] == {"passed": direct["scores"]["passed"], "figures": 1}
    assert [part["key"] for part in record["tasks"]["inner"]["parts"]] == [
        each["key"] for each in direct["tasks"]["solve"]["results"]
    ]


@slow
@pytest.mark.parametrize(("plugins", "calls"), [("none", 3), ("standard", 5)])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_new_item_repays_only_agents_that_can_open_its_files(project, model, plugins, calls, is_nested):
    say = {"plugins": plugins, "prompt": "{{ inputs.x }}" if is_nested else "{{ item.text }}"}
    say["scores"] = {"seen": {"run": ["sh", "-c", "ls one | wc -l"], "score_from": "stdout"}}
    inner = {"pipeline": {"inputs": {"x": "???"}, "tasks": {"say": say}}, "with": {"x": "{{ item.text }}"}}
    one = {"for_each": "inputs.xs", "run": ["sh", "-c", "echo {{ item }} | tee out.txt"], "outputs": "out.txt"}
    project.pipeline(
        {"one": one, "two": {"for_each": "tasks.one.results", **(inner if is_nested else say)}},
        inputs={"xs": ["a", "b"]},
    )
    assert project.run()["scores"] == {"seen": 2}
    assert project.cli("resume", "last", "inputs.xs=[a,b,c]", "--json").json["scores"] == {"seen": 3}
    assert len(model.requests) == calls


@slow
def test_time_leaves_out_the_wait_before_a_resume_and_results_name_a_transcript(project, model):
    tasks = {"first": {"prompt": "a"}, "ask": {"approve": "?", "needs": "first"}}
    project.pipeline({"each": {"pipeline": {"tasks": {**tasks, "last": {"prompt": "b", "needs": "ask"}}}}})
    project.run(code=3)
    task = project.cli("approve", "last", "each/ask", "--json").json["tasks"]["each"]
    assert task["seconds"] == pytest.approx(sum(part["seconds"] for part in task["parts"]), abs=0.01)
    assert "/each/last/" in project.cli("results", "--json").json[0]["transcript"]


@slow
def test_a_replay_fails_as_the_recorded_call_did_and_notices_another_prompt(project, model):
    model.reply = lambda request: Reply(fault="empty") if prompt_of(request) == "bad" else Reply("ok")
    two = {"prompt": "Why? {% for each in tasks.one.results %}{{ each.error }}{% endfor %}"}
    one = {"for_each": ["bad", "good"], "max_failures": 1, "prompt": "{{ item }}"}
    project.pipeline({"one": one, "two": two})
    assert "EMPTY_RESPONSE" in project.run()["tasks"]["two"]["results"][0]["prompt"]
    assert "is byte-identical" in project.cli("replay", "last").out

    one = {"for_each": [0, 1], "max_failures": 1, "run": ["sh", "-c", "date +%N >&2; exit {{ item }}"]}
    project.pipeline({"one": one, "two": two})
    assert "two: it was asked something else" in project.cli("replay", project.run()["id"], code=1).out
