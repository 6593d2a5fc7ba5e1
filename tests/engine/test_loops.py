"""`until`, and the items of a fan-out that get no work."""

import pytest
from support import artifact, prompt_of

from runner.mock_model.messages import Reply

slow = pytest.mark.slow


def test_each_round_is_a_sample_of_its_own_and_a_resume_goes_on_after_the_last(project, model):
    model.reply = lambda request: Reply(str(len(model.requests)), usage={"input": 10})
    scores = {"last": {"expr": "round == 4 and previous.text == '3' and steps == 4"}}
    project.pipeline({"try": {"prompt": "same", "until": "text == '4'", "max_rounds": 2, "scores": scores}})
    failed = project.run("cache=always", code=1)
    assert "still false after 2 rounds" in failed["error"] and failed["scores"] == {"last": 0}

    record = project.cli("resume", "last", "pipeline.tasks.try.max_rounds=9", "--json").json
    assert (record["result"], record["scores"], record["compared"]["tokens"]["input"]) == ("4", {"last": 1}, 40)
    assert [part["unit"] for part in record["tasks"]["try"]["parts"]] == [f"try/round-{n}" for n in (1, 2, 3, 4)]
    assert len(model.requests) == 4


@slow
def test_a_round_sees_the_one_before_and_its_files(project):
    line = "{{ round }}:{{ previous.text }}:{{ 'again' if previous else 'new' }}"
    script = f"echo {line} >> log; rm -f start; echo {{{{ round }}}}"
    loop = {"for_each": [1, 3], "run": ["sh", "-c", script], "until": "data >= item", "outputs": "log"}
    loop["scores"] = {"lines": {"run": ["sh", "-c", "test ! -f start && wc -l < log"], "score_from": "stdout"}}
    project.pipeline(
        {"loop": loop, "after": {"run": ["cat", "loop/1/log"], "needs": "loop"}}, files={"start": {"text": "x"}}
    )
    record = project.run()
    assert artifact(record, "loop/3/log").split() == ["1::new", "2:1:again", "3:2:again"]
    assert (record["result"], record["scores"]) == ("1::new", {"lines": 2})
    project.write("pipelines/p.yaml", (project.root / "pipelines/p.yaml").read_text().replace("wc -l", "wc -c"))
    assert project.cli("rescore", "last", "--json").json["scores"] == {"lines": (7 + 27) / 2}


@slow
def test_a_loop_is_cached_replayed_and_continued_as_a_conversation(project, model):
    model.reply = lambda request: Reply(f"reply {len(model.requests)}")
    project.pipeline(
        {"try": {"prompt": "try {{ round }}", "until": "round == 2"}, "then": {"prompt": "why?", "session": "try"}}
    )
    first, second = project.run("cache=always"), project.run("cache=always")
    assert model.requests[-1].texts_from("user", "assistant") == ["try 2", "reply 2", "why?"]
    assert (second["calls"], second["reused"]["calls"], second["compared"]["calls"]) == (0, 3, 3)
    assert "is byte-identical" in project.cli("replay", first["id"]).out


@slow
def test_a_person_is_asked_in_each_round(project):
    project.pipeline({"ask": {"approve": "Round {{ round }}?", "until": "text == 'enough'"}})
    project.run(code=3)
    assert "ask/round-2 asks: Round 2?" in project.cli("approve", "last", "ask", code=3).err
    assert project.cli("approve", "last", "ask", "--comment", "enough", "--json").json["result"] == "enough"


def test_items_are_skipped_by_their_condition_and_after_a_failure(project, model):
    model.reply = lambda request: Reply("ok" if prompt_of(request) != "first bad" else "no")
    first = {
        "for_each": ["good", "bad", "draft"],
        "when": "item != 'draft'",
        "prompt": "first {{ item }}",
        "max_failures": 1,
    }
    first |= {"checks": {"ok": {"contains": "ok"}}, "scores": {"early": {"expr": "1"}}}
    tasks = {
        "first": first,
        "entries": {
            "for_each": "tasks.first.results",
            "prompt": "entry {{ item.text }}",
            "scores": {"late": {"expr": "1"}},
        },
        "texts": {"for_each": "tasks.first.results | map(attribute='text') | list", "prompt": "text {{ item }}"},
        "further": {"for_each": "tasks.entries.results", "prompt": "further {{ item.key }}"},
        "mend": {
            "for_each": "tasks.first.results",
            "when": "item.status == 'failed'",
            "prompt": "mend {{ item.item }}",
        },
    }
    project.pipeline(tasks)
    record = project.run()

    asked = ["entry ok", "first bad", "first good", "further good", "mend bad", "text ok"]
    assert sorted(map(prompt_of, model.requests)) == asked
    for name in ("entries", "texts", "further"):
        _, blocked, skipped = record["tasks"][name]["results"]
        assert (blocked["status"], skipped["status"], skipped["error"]) == ("skipped", "skipped", None)
        assert blocked["error"].startswith("'first/bad' failed: the check 'ok' failed")
    # The failure counts against the agent at each stage, and the draft counts nowhere.
    assert record["scores"] == {"early": 0.5, "late": 0.5}


@slow
def test_skipped_items_leave_a_comparison_paired_and_a_resume_idle(project, model):
    model.reply = lambda request: Reply("yes" if "critic" in request.texts_from("system")[0] else "no")
    project.write("conf/persona/sure.yaml", {"prompt": "critic"})
    task = {"for_each": list(range(20)), "when": "item % 2", "prompt": "{{ item }}", "scores": {"s": {"match": "yes"}}}
    project.pipeline({"t": task})
    runs = project.run("-m", "persona=assistant,sure", "mlflow.enabled=true")
    project.cli("compare", "last", "--save", "base.json")
    for sources in (["last"], ["base.json"]):
        arm = project.cli("compare", *sources, "--json").json["arms"][1]
        assert (arm["verdict"], arm["differences"]["score/s"]["items"], arm["measures"]["score/s"]["unscored"]) == (
            "better",
            10,
            0,
        )
    assert [run["id"] for run in project.cli("resume", "last", "--json").json] == [run["id"] for run in runs]
    assert [run["scores"] for run in project.cli("rescore", "last", "--json").json] == [{"s": 0}, {"s": 1}]


def test_a_value_written_as_a_yaml_block_keeps_its_type(project):
    inner = {"tasks": {"b": {"run": ["echo", '{"ok": false}']}}, "returns": {"ok": "{{ tasks.b.data.ok }}\n"}}
    project.pipeline({"a": {"until": "data.ok", "max_rounds": 2, "pipeline": inner}})
    assert "as in pipeline.tasks.a.max_rounds=4" in project.run(code=1)["error"]


def test_reading_the_round_before_the_first_is_not_the_agents_failure(project, model):
    project.pipeline({"a": {"until": "true", "prompt": "{{ previous.data.why }}", "scores": {"s": {"expr": "1"}}}})
    record = project.run(code=1)
    assert "{% if previous %}" in record["error"] and record["scores"] == {"s": None}


@slow
def test_a_resume_tries_again_only_the_items_that_have_rounds_left(project, model):
    model.reply = lambda request: Reply(fault="empty") if prompt_of(request) == "b" else Reply("no")
    project.pipeline(
        {"a": {"for_each": ["a", "b"], "prompt": "{{ item }}", "until": "false", "max_rounds": 1, "max_failures": 1}}
    )
    project.run(code=1)
    assert "Trying 1 failed items again" in project.cli("resume", "last", code=1).err
    assert [prompt_of(request) for request in model.requests].count("a") == 1


@slow
def test_skipped_items_count_nowhere_even_when_the_task_ends_early(project):
    each = {"for_each": [1, 2, 3, 4], "when": "item % 2", "run": ["false"], "scores": {"s": {"expr": "1"}}}
    project.pipeline({"a": each})
    record = project.run("concurrency=1", code=1)
    assert "1 of 2 items failed" in record["error"] and record["tasks"]["a"]["not_started"] == 1
    rows = project.cli("results", "--json").json
    assert [(row["item"], row["scores"]) for row in rows] == [(1, {"s": 0}), (2, {}), (4, {})]
