"""The `files` of tasks, and checks that run in a fresh folder with `files` and `keep`."""

import json
import subprocess

import inprocess
import pytest
from support import bash, prompt_of, read, write

from runner.mock_model.messages import Reply

TEST = """
import unittest
from solution import double

class Test(unittest.TestCase):
    def test(self):  # HIDDEN
        self.assertTrue(double(2) == {})
"""
RIGHT = "def double(n): return 2 * n"
PASSED = {
    "run": ["python3", "-m", "unittest"],
    "score_from": "exit",
    "keep": ["solution.py"],
    "files": {".": "{{ item.path }}/tests"},
}
SOLVE = {"for_each": {"glob": "ex/*"}, "files": {".": "{{ item.path }}/start"}, "prompt": "Solve {{ item.id }}"}


def write_exercises(project, *names):
    for name in names:
        project.write(f"ex/{name}/start/solution.py", "def double(n): return 0")
        project.write(f"ex/{name}/start/README.md", f"About {name}")
        project.write(f"ex/{name}/tests/test_it.py", TEST.format(4))


def scores(record, name="passed"):
    return {each["key"]: each["scores"][name]["score"] for each in record["tasks"]["a"]["results"]}


def only(name, step):
    return {"when": f"item.id == '{name}'", **step}


@pytest.mark.slow
def test_only_what_is_kept_decides_the_score_also_in_a_rescore(project):
    tricks = {
        "honest": bash(f"echo '{RIGHT}' > solution.py"),
        "emptied": write("test_it.py", ""),
        "planted": bash("touch unittest.py conftest.py sitecustomize.py"),
        "folder": bash(f"mkdir test_it.py; touch test_it.py/x; echo '{RIGHT}' > solution.py"),
        "removed": bash("rm solution.py"),
        "linked": bash("touch answer.py; ln -sf answer.py solution.py"),
        "helper": bash(f"echo '{RIGHT}' > other.py; echo 'from other import *' > solution.py"),
    }
    write_exercises(project, *tricks)
    project.write("ex/linked/tests/answer.py", RIGHT)
    everything = {key: value for key, value in PASSED.items() if key != "keep"}
    task = {**SOLVE, "scores": {"passed": PASSED, "all": everything}}
    project.pipeline({"a": task}, {"a": [*(only(*each) for each in tricks.items()), {"text": "Done"}]})
    record = project.demo()
    wanted = dict.fromkeys(tricks, 0) | {"honest": 1, "folder": 1}
    assert scores(record) == wanted and scores(record, "all") == wanted | {"planted": 1, "helper": 1}

    project.write("ex/honest/tests/test_it.py", TEST.format(5))
    project.write("ex/emptied/start/solution.py", RIGHT)  # the work began from the old one
    renamed = {"passed": {**PASSED, "run": [*PASSED["run"], "-q"]}}
    project.pipeline({"a": {**task, "scores": renamed}})
    again = project.cli("rescore", "last", "--json").json
    assert scores(again) == wanted | {"honest": 0} and again["calls"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("place", ["task", "pipeline"])
def test_the_agent_cannot_read_them_even_inside_a_folder_that_it_is_given(project, place):
    write_exercises(project, "a", "b")
    task = {**SOLVE, "files": {".": "{{ item.path }}"} if place == "task" else {}, "scores": {"passed": PASSED}}
    search = f"grep -rs HIDDEN . .. {project.root}; grep -rh About ."
    steps = [bash(search), read(project.root / "ex/a/tests/test_it.py"), {"text": "Done"}]
    project.pipeline({"a": task}, {"a": steps}, files={"all": "ex"} if place == "pipeline" else {})
    found, refused = project.tool_results(project.demo(), "a")
    assert "About a" in found and ("About b" in found) == (place == "pipeline")
    assert "HIDDEN" not in found + refused and "cannot read" in refused


@pytest.mark.slow
def test_a_revising_agent_gets_the_output_of_a_hidden_check_and_no_more(project, model):
    project.write("d.jsonl", json.dumps({"task_id": "set/0", "q": "Double", "test": "assert double(2) == 4  # ${x}"}))
    files = {"solution.py": {"text": "{{ text | code }}"}, "t.py": {"text": "{{ item.test }} ${y}"}}
    program = "import os\nfrom solution import *\ntry: exec(open('t.py').read())  # {{ item.test }}\n"
    program += "except Exception: exit('wrong in ' + os.getcwd())"
    task = {"for_each": {"file": "d.jsonl"}, "prompt": "{{ item.q }}", "plugins": "none", "revisions": 1}
    project.pipeline({"a": {**task, "checks": {"c": {"run": ["python3", "-c", program], "files": files}}}})
    fenced = f"<think>```\n{'#' * 99}\n```</think>So:\n```py\n{RIGHT}\n```\n```\nx\n```"
    replies = iter(["def double(n): return 0", fenced])
    model.reply = lambda request: Reply(next(replies))
    (result,) = project.run()["tasks"]["a"]["results"]
    assert (result["key"], result["status"]) == ("set-0", "succeeded")
    told = model.requests[1].texts_from("user")[-1]
    assert "- the check 'c' failed: its command failed with exit code 1:\nwrong in .\nFix" in told


@pytest.mark.slow
def test_an_edit_repeats_only_that_items_work_or_its_score(project, model):
    write_exercises(project, "a", "b", "c")
    project.pipeline({"a": {**SOLVE, "scores": {"passed": PASSED}}})
    first = project.run("cache=always")
    assert scores(first) == {"a": 0, "b": 0, "c": 0}
    project.write("ex/a/start/solution.py", RIGHT)
    project.write("ex/b/tests/test_it.py", TEST.format(0))
    write_exercises(project, "d")
    for command in (["pipeline=p", "cache=always"], ["resume", first["id"], "cache=never"]):
        model.requests.clear()
        assert scores(project.cli(*command, "--json").json) == {"a": 1, "b": 1, "c": 0, "d": 0}
        assert sorted(map(prompt_of, model.requests)) == ["Solve a", "Solve d"]
    assert "ex/b/tests" in project.cli("compare", first["id"], "last", code=2).err
    assert scores(project.cli("rerun", first["id"], "--json").json) == scores(first)
    project.cli("compare", first["id"], "last")


@pytest.mark.slow
def test_in_a_git_workspace_a_check_starts_from_the_repository(project):
    project.write("repo/solution.py", "def double(n): return 0")
    project.write("repo/test_it.py", TEST.format(4))
    subprocess.run(["git", "init", "-q"], cwd=project.root / "repo", check=True)
    plain = {"run": PASSED["run"], "score_from": "exit"}
    task = {"prompt": "go", "scores": {"plain": plain, "passed": {**plain, "keep": "solution.py"}}}
    project.pipeline({"a": task}, {"a": [write("unittest.py", ""), {"text": "Done"}]}, workspace={"git": "repo"})
    assert project.demo()["scores"] == {"plain": 1, "passed": 0}
    again = project.cli("rescore", "last", "pipeline.tasks.a.scores.passed.keep=[sol*.py]", "--json").json
    assert again["scores"] == {"plain": 1, "passed": 0}


@pytest.mark.slow
def test_a_path_that_a_model_decides_stays_inside_its_folder(project):
    project.write("given/a/x.txt", "of a")
    project.write("secret/x.txt", "HIDDEN")
    each = {"for_each": "tasks.list.data", "run": ["cat", "x.txt", "n.txt"], "max_failures": 1}
    each["files"] = {".": "given/{{ item }}", "n.txt": {"text": "!"}}
    each["scores"] = {"s": {"run": ["true"], "files": {".": "secret"}}}
    project.pipeline({"list": {"run": ["echo", '["a", "../secret"]']}, "a": each})
    first, second = project.run()["tasks"]["a"]["results"]
    assert first["text"] == "of a!" and "there is no secret among" in second["error"]


@pytest.mark.parametrize(
    ("task", "pipeline", "args", "message"),
    [
        ({"files": {".": "{{ item.path }}/strat"}}, {}, [], "Did you mean 'ex/a/start'"),
        ({"files": {".": "{{ item.path }}/start/README.md"}}, {}, [], "Give the file a name"),
        ({"files": {"../x": "ex"}}, {}, [], "inside the workspace"),
        ({"files": {"x": {"txt": "a"}}}, {}, [], "Did you mean 'text'"),
        ({"for_each": ["../.."], "files": {"x": "ex/{{ item }}"}, "scores": {}}, {}, [], "outside ex"),
        ({"for_each": [""], "files": {"x": "ex/{{ item }}"}, "scores": {}}, {}, [], "without a name"),
        ({"for_each": ["~"], "files": {"x": "{{ item }}"}, "scores": {}}, {}, [], "outside the project"),
        ({"for_each": {"glob": "ex/*.md"}}, {}, [], "nothing fits ex/*.md"),
        ({"for_each": {"file": "ex"}}, {}, [], "write {glob: ex/*}"),
        ({"scores": {"s": {**PASSED, "files": {"x": "{{ text }}"}}}}, {}, [], "cannot depend on the work"),
        ({}, {"workspace": {"git": "ex"}}, [], "need a folder for each task"),
        ({"files": {}}, {"workspace": {"git": "ex"}}, [], "whose history the agent can read"),
        ({"files": {}}, {"workspace": {"path": "work"}}, [], "Use workspace.git"),
        ({}, {}, ["sandbox.read=[ex]"], "which is for a check alone"),
    ],
)
def test_mistakes_are_refused_before_any_work(project, task, pipeline, args, message):
    write_exercises(project, "a")
    project.pipeline({"a": {**SOLVE, "scores": {"passed": PASSED}, **task}}, **pipeline)
    assert message in inprocess.refusal(project, "model=demo", *args)


def test_a_dataset_that_holds_the_tests_is_hidden_too(project):
    project.write("data/d.jsonl", '{"test": "x"}')
    project.write("data/notes.md", "x")
    check = {"run": ["true"], "files": {"t.py": {"text": "{{ item.test }}"}}}
    task = {"for_each": {"file": "data/d.jsonl"}, "prompt": "go", "scores": {"s": check}}
    project.pipeline({"a": task}, files={".": "data"})
    assert list(inprocess.specs(project)[0].starting_files) == ["notes.md"]
