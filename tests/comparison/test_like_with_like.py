"""Two runs are compared on the items that they share, and only if they were scored alike."""

import json
import re

import inprocess
import pytest
from support import prompt_of

from runner.mock_model.messages import Reply


def dataset(project, numbers, **more):
    project.write("d.jsonl", "\n".join(json.dumps({"n": n, "answer": "yes", **more}) for n in numbers))


def pipeline(project, score):
    task = {"prompt": "{{ item.n }}", "for_each": {"file": "d.jsonl"}, "plugins": "none", "scores": {"right": score}}
    project.pipeline({"a": task})


def run_with(project, model, right):
    """Run with a model that gets this many items right."""
    model.reply = lambda request: Reply("yes" if int(prompt_of(request)) < right else "no")
    return project.run()["id"]


def compare(project, *args, code=0):
    return inprocess.cli(project, "compare", *args, code=code)


def test_a_changed_scorer_is_refused_and_the_printed_command_mends_it(project, model):
    dataset(project, range(20))
    pipeline(project, {"match": "yes"})
    old = run_with(project, model, 12)
    pipeline(project, {"match": ["yes", "no"]})
    new = run_with(project, model, 2)
    (command,) = re.findall(r"dsh-runner (rescore \S+)", compare(project, old, new, "--gate", code=2).err)
    assert command == f"rescore {old}"

    rescored = project.cli(*command.split(), "--json").json["id"]
    assert compare(project, rescored, new, "--json").json["arms"][1]["differences"]["score/right"]["value"] == 0


def test_an_added_row_and_an_unused_column_leave_the_other_items_paired(project, model):
    pipeline(project, {"match": "{{ item.answer }}"})
    dataset(project, range(20))
    old = run_with(project, model, 20)
    dataset(project, range(20, -1, -1), note="unused")
    new = run_with(project, model, 0)
    found = compare(project, old, new, "--json").json["arms"][1]["differences"]["score/right"]
    assert [found[key] for key in ("value", "items", "left_out", "verdict")] == [-1, 20, 1, "worse"]
    assert "the 20 items that it shares" in " ".join(compare(project, old, new, "--gate", code=1).out.split())


@pytest.mark.slow
def test_a_gate_that_lacks_data_says_how_much_it_needs(project, model):
    pipeline(project, {"match": "yes"})
    dataset(project, range(10))
    old, new = run_with(project, model, 5), run_with(project, model, 5)
    done = compare(project, old, new, "--gate", "--tolerance", "0.05", code=1)
    assert re.search(r"needs about \d+ items, and has 10", " ".join((done.out + done.err).split()))

    dataset(project, range(10, 20))
    done = compare(project, old, run_with(project, model, 20), "--gate", code=1)
    assert "at least 6 that are the same" in " ".join((done.out + done.err).split())


@pytest.mark.slow
def test_arms_of_one_sweep_that_are_scored_differently_get_no_verdict(project, model):
    dataset(project, range(10))
    pipeline(project, {"match": "yes"})
    model.reply = lambda request: Reply("no")
    project.run("-m", "pipeline.tasks.a.scores.right.match=yes,no")
    arms = compare(project, "last", "--json").json["arms"]
    assert [arm["measures"]["score/right"]["mean"] for arm in arms] == [0, 1]
    assert arms[1]["verdict"] == "inconclusive" and "score it differently" in arms[1]["not_compared"]["score/right"]


@pytest.mark.slow
def test_a_gate_on_two_sweeps_holds_each_arm_against_its_old_self(project, model):
    def sweep(critic_right):
        def reply(request):
            right = critic_right if "sceptical" in request.texts_from("system")[0] else 10
            return Reply("yes" if int(prompt_of(request)) < right else "no")

        model.reply = reply
        return project.run("-m", "persona=analyst,critic")[0]["sweep"]

    pipeline(project, {"match": "yes"})
    dataset(project, range(20))
    weak, strong, fallen = sweep(0), sweep(20), sweep(10)
    assert "The gate passes" in compare(project, weak, sweep(0), "--gate").err
    (problem,) = compare(project, strong, fallen, "--gate", code=1).err.splitlines()[1:]
    assert re.fullmatch(rf" +critic {fallen}: right is worse than in critic {strong}, by -0.5", problem)
