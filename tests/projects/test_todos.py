"""The `todo` verb, and todos that pipelines add."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from inprocess import cli

from runner.projects.todos import Todo
from runner.times import parse_moment


def todo(project, *args):
    return cli(project, "todo", *args, "--json").json


def test_a_todo_from_adding_to_removing(project):
    todo(project, "add", "no", "hurry")
    todo(project, "add", "x=3 is wrong", "--due", "2999-01-01")
    todo(project, "add", "写周报\x1b[2J", "--due", "2020-01-05 18:00")
    assert [line.split() for line in cli(project, "todo", "list").out.splitlines()[1:]] == [
        ["3", "overdue", "2020-01-05", "18:00", "-", "写周报[2J"],
        ["2", "open", "2999-01-01", "-", "x=3", "is", "wrong"],
        ["1", "open", "-", "-", "no", "hurry"],
    ]
    todo(project, "done", "#3", "２")
    assert [each["id"] for each in todo(project)] == [1]
    assert [each["status"] for each in todo(project, "list", "--all")] == ["open", "done", "done"]
    [edited] = todo(project, "edit", "3", "Monthly report", "--due", "none", "--reopen")
    assert (edited["text"], edited["due"], edited["status"]) == ("Monthly report", None, "open")
    todo(project, "rm", "3")
    assert todo(project, "add", "next")[0]["id"] == 4


def test_each_project_has_its_own_list_and_time_zone(project):
    project.write("conf/project/评测.yaml", {"timezone": "Pacific/Kiritimati"})
    project.write("conf/project/west.yaml", {"timezone": "Pacific/Pago_Pago"})
    due = f"{datetime.now(UTC):%Y-%m-%d %H:%M}"
    assert todo(project, "add", "a", "--due", due, "project=评测")[0]["status"] == "overdue"
    assert todo(project, "project=west", "add", "b", "--due", due)[0]["status"] == "open"
    assert todo(project) == [] and "Add project=评测" in cli(project, "todo", "rm", "1", "project=west", code=2).err
    project.write("conf/config.yaml", "defaults:\n  - override /project: west")
    assert [each["text"] for each in todo(project)] == ["b"] and todo(project, "project=null") == []


def test_a_todo_for_a_day_is_overdue_only_after_that_day():
    due = Todo(1, "a", "2027-03-14", 0, None, None)
    end = datetime(2027, 3, 15, tzinfo=ZoneInfo("America/New_York"))
    assert [due.status(end - timedelta(seconds=1)), due.status(end)] == ["open", "overdue"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Tomorrow", "2027-01-07"),
        ("后天", "2027-01-08"),
        ("mon", "2027-01-11"),
        ("周日 9:00", "2027-01-10T09:00:00+08:00"),
        ("sat at 6pm", "2027-01-09T18:00:00+08:00"),
        ("sat 18:00", "2027-01-09T18:00:00+08:00"),
        ("18:00", "2027-01-06T18:00:00+08:00"),
        ("明天10点半", "2027-01-07T10:30:00+08:00"),
        ("２０２７/３/１　１８：００", "2027-03-01T18:00:00+08:00"),
        ("2027-03-01T18:00:00.000Z", "2027-03-01T18:00:00+00:00"),
        ("2027-03-01 18:00-05:00", "2027-03-01T18:00:00-05:00"),
    ],
)
def test_due_times_as_people_type_them(typed, meant):
    assert parse_moment(typed, datetime(2027, 1, 6, 12, tzinfo=ZoneInfo("Asia/Shanghai"))).isoformat() == meant


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["add", " "], "1 to 2,000 characters"),
        (["add", "a", "--due", "3/4/2027"], "cannot read '3/4/2027' as a day"),
        (["add", "a", "--due", "2027-02-30"], "no such day"),
        (["add", "a", "--run", "nope"], "no run 'nope'"),
        (["add", "a", "project=nope"], "unknown project"),
        (["done", "1", "9"], "there is no todo 9"),
        (["rm", "1", "first"], "not a todo's number"),
        (["edit", "1"], "Write: todo edit NUMBER"),
        (["done", "1", "--due", "today"], "--due means nothing here"),
        (["buy milk"], "todo add TEXT"),
    ],
)
@pytest.mark.slow
def test_a_mistake_changes_nothing(project, args, message):
    before = todo(project, "add", "keep")
    assert message in cli(project, "todo", *args, code=2).err
    assert todo(project, "list", "--all") == before


def test_a_newer_or_damaged_store_is_left_alone(project):
    todo(project, "add", "keep")
    path = project.root / "sessions/projects.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "Upgrade dsh-runner" in cli(project, "todo", "add", "a", code=2).err
    path.write_bytes(b"not a database" * 100)
    assert "sessions/projects.db" in cli(project, "todo", "add", "a", code=2).err
    assert path.read_bytes() == b"not a database" * 100


@pytest.mark.slow
def test_a_pipeline_adds_linked_todos_once(project):
    wanted = ["Fix the tests", "fix the  tests.", {"text": "Ship", "due": "2999-01-01"}]
    project.pipeline({"t": {"call": "runner.projects.calls:add_todos", "with": {"todos": wanted}}})
    first = project.run()
    todo(project, "done", "2")
    assert project.run()["tasks"]["t"]["data"] == []
    found = [(each["text"], each["run"]) for each in todo(project, "list", "--all")]
    assert found == [("Fix the tests", first["id"]), ("Ship", first["id"])]


@pytest.mark.slow
def test_commands_at_once_lose_no_todo(project):
    processes = [project.start("todo", "add", f"todo {number}") for number in range(6)]
    assert [process.communicate(timeout=300)[1] for process in processes] == [""] * 6
    assert sorted(each["text"] for each in todo(project)) == [f"todo {number}" for number in range(6)]
