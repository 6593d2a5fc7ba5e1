"""Run folders that were damaged on disk."""

import os

import pytest
from inprocess import cli
from support import artifact

import runner


@pytest.mark.slow
def test_a_journal_that_lost_its_last_lines_can_be_resumed_synced_and_replayed(project):
    project.pipeline({"a": {"prompt": "go"}, "b": {"prompt": "go", "needs": ["a"], "outputs": ["b.txt"]}})
    project.demo()
    (journal,) = project.root.glob("outputs/*/*/events.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    last_attempt = max(index for index, line in enumerate(lines) if b'"type":"attempt"' in line)
    journal.write_bytes(b"".join(lines[:last_attempt]) + b"\0" * 100)
    assert artifact(project.cli("resume", "last", "--json").json, "b/b.txt")
    assert "Uploaded 1 of 1" in project.cli("sync", "last").out
    assert "byte-identical" in project.cli("replay", "last").out


DAMAGE = {
    "journal": lambda run: (run / "events.jsonl").write_text('{"type": "task", "time": 1}\n[]\n'),
    "garbage": lambda run: [(run / name).write_bytes(b"\xff\0{\n") for name in ("events.jsonl", "run.json")],
    "spec": lambda run: (run / "spec.json").write_text("{}"),
    "no-spec": lambda run: (run / "spec.json").unlink(),
    "no-journal": lambda run: [(run / "events.jsonl").unlink(), (run / "run.json").write_text("")],
    "upload": lambda run: (run / "mlflow.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_breaks_neither_runs_nor_prune(project, damage):
    project.pipeline({"a": {"run": ["sh", "-c", "echo $$ > out"], "outputs": ["out"]}})
    bad, good = (runner.run(pipeline="p", project=project.root) for _ in range(2))
    folder = project.root / bad.dir
    project.write(f"outputs/.store/unsynced/{folder.parent.name}_{bad.id}", '{"uri": "sqlite:///mlflow.db"}')
    project.write(f"outputs/.store/unsynced/{folder.parent.name}_{good.id}", "{")
    DAMAGE[damage](folder)
    for blob in project.root.glob("outputs/.store/objects/*/*"):
        os.utime(blob, (0, 0))
    assert good.id in cli(project, "runs").out and good.id in cli(project, "runs", "pipeline=p").out
    cli(project, "cache", "prune")
    kept = {blob.name for blob in project.root.glob("outputs/.store/objects/*/*")}
    is_lost = damage in ("garbage", "no-journal")
    assert kept == {run.tasks["a"].results[0].outputs["out"] for run in ([good] if is_lost else [good, bad])}
