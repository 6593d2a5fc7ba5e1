"""The shipped `daily` pipeline."""

import json
import os
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inprocess import cli
from support import artifact, prompt_of, statuses

from runner.mock_model import messages
from runner.mock_model.messages import Reply
from runner.project_dir import SHIPPED
from runner.projects.daily_summary import BUDGET_CHARS, MAX_ENTRIES, MAX_TEXT_CHARS, Entry, fit_to_budget


@pytest.fixture(autouse=True)
def lab(project):
    """A project where it is about noon now, so that no test meets its midnight."""
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
    project.write("conf/project/lab.yaml", {"timezone": zone})
    return ZoneInfo(zone)


def daily(project, *args, code=0):
    return project.cli("pipeline=daily", "project=lab", *args, "--json", code=code).json


def ask(project, message, *args, code=0):
    return project.cli("ask", message, "project=lab", *args, "--json", code=code).json


def entries(record):
    return record["tasks"]["collect"]["data"]["entries"]


def todos(project):
    return cli(project, "todo", "list", "--all", "project=lab", "--json").json


def summary(*wanted):
    return lambda _: Reply(tools=[("submit_result", {"summary": "THE-SUMMARY", "todos": list(wanted)})])


def backdate(record, moment):
    """As if the run had been made then, on a machine that keeps UTC."""
    folder = Path(record["dir"])
    created, rest = (folder / "events.jsonl").read_bytes().split(b"\n", 1)
    (folder / "events.jsonl").write_bytes(json.dumps({**json.loads(created), "time": moment}).encode() + b"\n" + rest)
    (folder / "run.json").write_text(json.dumps({**record, "created": moment}))
    day = folder.parent.with_name(f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}")
    day.mkdir(exist_ok=True)
    folder.rename(day / folder.name)


@pytest.mark.slow
def test_an_empty_day_calls_no_model(project, model):
    record = daily(project)
    assert statuses(record) == {"collect": "succeeded", "summarise": "skipped", "save": "succeeded"}
    assert "no messages" in record["result"] and not model.requests and not todos(project)
    assert "cannot read 'someday' as a day" in daily(project, "inputs.date=someday", code=1)["error"]


@pytest.mark.slow
def test_the_demo_summarises_a_real_day(project):
    ask(project, "整理三月评测", "model=demo")
    record = daily(project, "model=demo")
    assert "整理三月评测" in artifact(record, "save/summary.md")
    assert [(todo["text"], todo["run"]) for todo in todos(project)] == [
        ("Follow up: 整理三月评测 (scripted)", record["id"])
    ]


@pytest.mark.slow
def test_running_it_again_adds_only_todos_from_new_entries_however_they_are_worded(project, model, lab):
    ask(project, "Plan the launch")
    model.reply = summary(
        {"text": "Book a room", "entry": 1, "due": "2027-02-30"}, {"text": "Invite", "entry": 1, "due": "2999-01-01"}
    )
    first = daily(project)
    tomorrow = str(datetime.now(lab).date() + timedelta(1))
    assert first["tasks"]["summarise"]["data"]["todos"][0]["text"] == "Book a room"
    assert [(todo["text"], todo["due"]) for todo in todos(project)] == [
        ("Book a room", tomorrow),
        ("Invite", "2999-01-01"),
    ]
    cli(project, "todo", "rm", "2", "project=lab")

    model.reply = lambda _: Reply("ok")
    ask(project, "And the budget?")
    reworded = [{"text": "Reserve a room", "entry": 1}, {"text": "Invite", "entry": 1}, {"text": "Lost", "entry": 9}]
    model.reply = summary(*reworded, {"text": "book a room.", "entry": 2}, {"text": "Draft a budget", "entry": 2})
    daily(project)
    assert [todo["text"] for todo in todos(project)] == ["Book a room", "Draft a budget"]
    assert "THE-SUMMARY" not in json.dumps(model.requests[-1].body)


@pytest.mark.slow
def test_thinking_is_left_out(project, model, monkeypatch):
    answering = messages._anthropic

    def thinking_first(*args):
        start, *rest = answering(*args)
        thought = [
            {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "MUSING"}},
            {"type": "content_block_stop", "index": 0},
        ]
        return [start, *thought, *({**each, "index": each["index"] + 1} if "index" in each else each for each in rest)]

    with monkeypatch.context() as patched:
        patched.setattr(messages, "_anthropic", thinking_first)
        assert "MUSING" in json.dumps(project.log(ask(project, "MY question"), "ask"))
    model.reply = summary()
    assert [(each["user"], each["answer"]) for each in entries(daily(project))] == [("MY question", "ok")]
    assert "MUSING" not in json.dumps(model.requests[-1].body)


@pytest.mark.slow
def test_it_reads_messages_final_answers_and_new_documents_and_nothing_else(project, model, lab):
    project.write("conf/project/lab.yaml", {"timezone": lab.key, "knowledge": ["notes"]})
    project.write("conf/knowledge/notes.yaml", {"sources": ["notes/*.md"]})
    project.write("conf/project/other.yaml", {})
    project.write("notes/new.md", "NEW-DOCUMENT")
    os.utime(project.write("notes/old.md", "question: UNWANTED old document"), (time.time() - 3 * 86400,) * 2)
    project.write("workspace/lab/file.txt", "UNWANTED tool output")
    reading = Reply("UNWANTED aside", tools=[("read", {"file_path": "file.txt"})])
    model.reply = lambda request: Reply("FINAL-ANSWER") if request.tool_results else reading
    ask(project, "MY question")
    assert "UNWANTED tool output" in model.requests[-1].tool_results[0]
    model.reply = lambda _: Reply(fault=401, error="UNWANTED error")
    ask(project, "UNANSWERED", code=1)
    model.reply = lambda request: Reply("PIPELINE-RESULT" if "last" in prompt_of(request) else "UNWANTED")
    project.pipeline({"a": {"prompt": "draft"}, "b": {"prompt": "last", "needs": "a"}})
    project.run("project=lab")
    model.reply = lambda _: Reply("UNWANTED")
    project.run("project=lab", "repeats=2")
    project.run("project=other")
    project.run()
    ask(project, "UNWANTED demo", "model=demo")
    model.reply = lambda _: Reply(tools=[("submit_result", {"summary": "UNWANTED summary", "todos": []})])
    project.write("pipelines/mine.yaml", (SHIPPED / "pipelines/daily.yaml").read_bytes())
    project.cli("pipeline=mine", "project=lab")

    found = entries(daily(project))
    assert [{key: each[key] for key in each.keys() - {"entry", "time", "from"}} for each in found] == [
        {"document": "NEW-DOCUMENT"},
        {"user": "MY question", "answer": "FINAL-ANSWER"},
        {"user": "UNANSWERED"},
        {"answer": "PIPELINE-RESULT"},
    ]
    sent = json.dumps(model.requests[-1].body)
    assert "NEW-DOCUMENT" in sent and "UNWANTED" not in sent and list(model.requests[-1].tools) == ["submit_result"]


@pytest.mark.slow
def test_a_scheduled_summary_reads_its_own_day_in_the_projects_zone_and_no_earlier_summary(project, model):
    zone = ZoneInfo("America/New_York")
    project.write("conf/project/lab.yaml", {"timezone": zone.key})
    # The day on which clocks went back has 25 hours.
    for text in ("2025-11-01 23:59:59", "2025-11-02 00:00:00", "2025-11-02 23:59:59", "2025-11-03 00:00:00"):
        backdate(ask(project, text), datetime.fromisoformat(text).replace(tzinfo=zone).timestamp())
    overrides = ["pipeline=daily", "project=lab", "inputs.date=yesterday"]
    project.write("conf/schedule/s.yaml", {"when": "daily 07:00", "overrides": overrides})
    model.reply = summary({"text": "Go on", "entry": 1})
    project.cli("schedule", "run", "s", "--at", "2025-11-02")
    record = project.cli("schedule", "run", "s", "--at", "2025-11-03", "--json").json
    assert [each["user"] for each in entries(record)] == ["2025-11-02 00:00:00", "2025-11-02 23:59:59"]
    assert "THE-SUMMARY" not in json.dumps(model.requests[-1].body)
    assert [todo["due"] for todo in todos(project)] == [str(date(2025, 11, 2))]


@given(st.lists(st.tuples(st.integers(1, MAX_TEXT_CHARS), st.integers(1, 80)), max_size=8))
def test_a_busy_day_is_cut_to_fit_and_a_quiet_one_is_whole(groups):
    lengths = [length for length, count in groups for _ in range(count)]
    day = [Entry(str(n), n, "run", {"user": "?", "answer": "x" * length}) for n, length in enumerate(lengths)]
    kept = fit_to_budget(day)
    assert [each.id for each in kept] == [each.id for each in day[-MAX_ENTRIES:]]
    assert sum(len(text) for each in kept for text in each.texts.values()) <= BUDGET_CHARS
    assert all(each.texts["user"] == "?" for each in kept)
    assert kept == day or len(day) > MAX_ENTRIES or sum(lengths) + len(day) > BUDGET_CHARS
