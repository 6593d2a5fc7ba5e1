"""A project as format 1 stored it. It must open in every later version, so never edit or remake the fixture."""

import shutil
from pathlib import Path

import pytest
from support import UserProject, artifact, statuses


@pytest.fixture
def stored(tmp_path):
    return UserProject(shutil.copytree(Path(__file__).with_name("stored") / "format1", tmp_path / "project"))


def test_a_stored_run_is_listed_and_goes_on(stored):
    (record,) = stored.cli("runs", "--json").json
    assert (record["format"], record["status"], record["calls"]) == (1, "waiting", 5)
    assert record["tasks"]["each"]["text"] == "一 done\n\n二 done"
    assert "completed" in stored.cli("team", "status", "last").out

    record = stored.cli("approve", "last", "ok", "--json").json
    assert set(statuses(record).values()) == {"succeeded"} and record["calls"] == 5
    assert artifact(record, "note/note.md") == record["result"] == "kept"


def test_a_newer_format_is_refused_with_the_fix(stored):
    for path in [*stored.root.glob("outputs/*/*/events.jsonl"), *stored.root.glob("outputs/*/*/run.json")]:
        path.write_text(path.read_text().replace('"format":1', '"format":99').replace('"format": 1', '"format": 99'))
    assert "Upgrade dsh-runner" in stored.cli("resume", "last", code=2).err
