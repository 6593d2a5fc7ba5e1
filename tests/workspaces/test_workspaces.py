"""Which files a task starts with, and what is kept of those that it leaves."""

import subprocess
import threading
from pathlib import Path

import pytest
from support import artifact

from runner.mock_model.messages import Reply
from runner.redaction import CHUNK_BYTES


def sh(command, **keys):
    return {"run": ["sh", "-c", command], **keys}


def git(folder, *args):
    command = ["git", "-c", "user.name=n", "-c", "user.email=e@x", *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_a_task_has_the_files_and_what_its_ancestors_left(project):
    project.write("data/in.txt", "0")
    project.write("data/gone.txt", "0")
    project.pipeline(
        {
            "a": sh("echo a >> d/in.txt; rm d/gone.txt; echo a > a.txt; chmod +x a.txt"),
            "left": sh("echo left >> d/in.txt", needs=["a"]),
            "right": sh("mkdir 空; cat d/in.txt", needs=["a"]),
            "stranger": sh("ls"),
            "join": sh(
                "test -x a.txt && test -d 空 && ls d && cat d/in.txt",
                needs=["left", "right", "a"],
                outputs=["d", "*.txt"],
            ),
        },
        files={"d": "data"},
    )
    record = project.run()
    assert [record["tasks"][name]["text"] for name in ("right", "stranger", "join")] == ["0a", "d", "in.txt\n0a\nleft"]
    assert artifact(record, "join/a.txt") == "a\n" and (project.root / "data/in.txt").read_text() == "0"


def test_branches_that_disagree_on_a_file_cannot_join(project):
    branches = {"left": sh("echo 1 > f; echo s > same"), "right": sh("echo 2 > f; echo s > same")}
    project.pipeline({**branches, "join": sh("true", needs=["left", "right"])})
    assert "'left' and 'right' left different versions of f." in project.run(code=1)["tasks"]["join"]["error"]


def test_files_leave_out_secrets_records_and_environments(project):
    for name in (".env", "sub/.env.local", ".env.example", "venv/pyvenv.cfg", "sessions/x", "outputs/x", "keep.txt"):
        project.write(name, "A=1")
    (project.root / "sneaky").symlink_to(".env")
    project.pipeline({"a": sh("find . -type f -o -type l | sort")}, files={".": "."})
    assert project.run()["result"].split() == [
        "./.env.example",
        "./conf/config.yaml",
        "./keep.txt",
        "./pipelines/p.yaml",
    ]
    project.pipeline({"a": sh("true")}, files={"x": "sneaky"})
    assert "never given to a task" in project.cli("pipeline=p", code=2).err


def test_a_git_run_leaves_the_checkout_alone_and_a_patch_that_applies(project, tmp_path):
    repo = tmp_path / "repo"
    for name, content in {"a.txt": b"one\r\n", "old.txt": b"old\n", ".gitignore": b"*.log\n"}.items():
        project.write(f"../repo/{name}", content)
    git(repo, "init", "-q")
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "first")
    (repo / "old.txt").write_text("uncommitted\n")
    before = {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()}
    edit = "printf 'two\\r\\n' >> a.txt; cat old.txt; rm old.txt; printf '\\0\\1' > 新.bin; echo x > junk.log"
    tamper = f"git log --format=%s; git commit -qam mine; git config core.fsmonitor 'touch {tmp_path}/ran'"
    project.pipeline(
        {
            "edit": sh(f"{edit}; {tamper}"),
            "flaky": sh("echo half > half.txt; false"),
            **{f"count-{n}": sh("n=$(cat n 2>/dev/null || echo 0); sleep 0.1; echo $((n + 1)) > n") for n in range(3)},
        },
        workspace={"git": str(repo)},
    )
    record = project.run(code=1)

    assert record["tasks"]["edit"]["text"] == "uncommitted\nfirst" and not (tmp_path / "ran").exists()
    assert before == {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()}
    git(repo, "apply", str(Path(record["dir"], "artifacts/changes.patch")))
    files = {path.name: path.read_bytes() for path in repo.iterdir() if path.is_file()}
    assert files == {"a.txt": b"one\r\ntwo\r\n", "新.bin": b"\0\1", "n": b"3\n", ".gitignore": b"*.log\n"}


def test_a_resumed_git_run_keeps_finished_changes_and_redoes_edited_ones(project):
    project.write("repo/f", "0\n")
    tasks = {"a": sh("echo a >> f"), "b": sh("echo b >> f", needs=["a"]), "c": sh("echo bad >> f; false", needs=["b"])}
    project.pipeline(tasks, workspace={"git": "repo"})
    project.run(code=1)
    project.pipeline(
        {**tasks, "b": sh("echo B >> f", needs=["a"]), "c": sh("cat f", needs=["b"])}, workspace={"git": "repo"}
    )
    assert project.cli("resume", "last").out == "0\na\nB\n"
    assert [e["task"] for e in project.events() if e["type"] == "attempt"] == ["a", "b", "c", "b", "c"]


def test_a_path_workspace_works_in_place(project):
    project.write("notes/n.txt", "1\n")
    project.pipeline({"a": sh("echo 2 >> n.txt", outputs=["n.txt"], cache=True)}, workspace={"path": "notes"})
    project.run("cache=always")
    assert artifact(project.run("cache=always"), "a/n.txt") == (project.root / "notes/n.txt").read_text() == "1\n2\n2\n"


@pytest.mark.slow
def test_a_resumed_git_run_never_changes_what_a_kept_task_built_on(project):
    project.write("repo/log", "")
    project.write("flaky.py", "import os\ndef f(workspace, n):\n    assert n == 1 or os.getenv('FINE')\n    return n")
    tasks = {
        "items": {"call": "flaky:f", "with": {"n": "{{ item }}"}, "for_each": [1, 2], "max_failures": 1},
        "extra": {"run": ["sh", "-c", "echo extra >> log"], "when": "inputs.more", "needs": "items"},
        "join": {"run": ["sh", "-c", "echo join >> log; cat log", "{{ tasks.items.text }}"], "needs": "extra"},
    }
    project.pipeline(tasks, workspace={"git": "repo"}, inputs={"more": False})
    project.demo()
    assert project.cli("resume", "last", env={"FINE": "1"}).out == "join\n"
    assert project.cli("resume", "last", "inputs.more=true").out == "extra\njoin\n"


def test_a_resume_restores_a_missing_output_and_leaves_an_edited_one(project):
    project.pipeline({"a": {"run": ["touch", "one", "two"], "outputs": ["one", "two"]}})
    assert "**/*.md" in project.cli("pipeline=p", "pipeline.tasks.a.outputs=['**.md']", code=2).err
    record = project.demo()
    project.write(f"{record['dir']}/artifacts/a/one", "edited")
    (project.root / record["dir"] / "artifacts/a/two").unlink()
    project.cli("resume", "last")
    assert (artifact(record, "a/one"), artifact(record, "a/two")) == ("edited", "")


def test_a_secret_is_found_wherever_it_lies_in_a_large_file(project):
    secret = "sk-0123456789abcdef"
    project.write("big", "." * (CHUNK_BYTES - 5) + secret)
    project.write("wide", f"key: {secret}".encode("utf-16"))
    project.pipeline({"a": sh("tail -c 21 big", outputs=["big", "wide"])}, files={"big": "big", "wide": "wide"})
    record = project.run(env={"SOME_API_KEY": secret})
    assert record["result"] == "..[redacted]" and artifact(record, "a/big").endswith(secret)
    assert record["withheld"] == {"outputs/a/big": "SOME_API_KEY", "outputs/a/wide": "SOME_API_KEY"}


def test_an_item_finds_nothing_of_the_item_before_it(project):
    for number in range(12):
        project.write(f"data/{number % 3}/{number}.txt", f"{number}\n")
    look = "find . -printf '%p %y %m %n\\n' | sort; cat data/*/*"
    litter = """
        echo more >> data/0/0.txt; echo 9 > data/1/1.txt; touch -d 2000-01-01 data/1/1.txt; chmod 600 data/0/3.txt
        ln data/0/6.txt twin; rm data/2/2.txt; mkfifo pipe; ln -s data link; chmod 700 . data/1
        mkdir -p .git/x data/__pycache__ env empty; touch .git/x/y data/__pycache__/z env/pyvenv.cfg
    """
    project.pipeline(
        {"each": {"for_each": [1, 2, 3], "run": ["sh", "-c", f"{look}; {litter.strip()}"]}}, files={"data": "data"}
    )
    first, *later = (result["text"] for result in project.run("concurrency=1")["tasks"]["each"]["results"])
    assert later == [first, first] and first.count(".txt f") == 12


def test_a_task_that_waits_for_a_workspace_holds_no_slot(project, model):
    """Each run's tasks take turns. With two slots, both runs must be at work together."""
    together = threading.Barrier(2, timeout=30)
    model.reply = lambda request: Reply(f"met {together.wait()}")
    project.write("site/README.md", "Site")
    project.pipeline({name: {"prompt": name, "plugins": "none"} for name in "abc"}, workspace={"git": "site"})
    records = project.run("repeats=2", "concurrency=2")
    assert [record["calls"] for record in records] == [3, 3] and not together.broken


def test_a_folder_whose_files_are_reused_keeps_nothing_of_the_last_item(project):
    for number in range(12):
        project.write(f"given/d/{number}.txt", "as given")
    for name in "abc":
        project.write(f"own/{name}/{name}.txt", name)
    spoil = "echo no > d/0.txt; rm d/1.txt; mkdir -p .git __pycache__ e; touch .git/x __pycache__/x e/x; chmod 700 d"
    look = "find . -type f | wc -l; ls -A; cat d/*.txt | wc -c; stat -c %a d"
    task = {"for_each": list("abc"), "files": {".": "own/{{ item }}"}, "run": ["sh", "-c", f"{look}; {spoil}"]}
    project.pipeline({"a": task}, files={".": "given"})
    seen = [each["text"].split() for each in project.run("concurrency=1")["tasks"]["a"]["results"]]
    assert seen == [["13", f"{name}.txt", "d", "96", seen[0][-1]] for name in "abc"] and seen[0][-1] != "700"
