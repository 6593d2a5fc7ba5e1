"""Schedules that really run, by a fake clock and from the command line."""

import asyncio
import os
import shutil
import signal
import threading
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from inprocess import cli
from support import prompt_of, wait_for

from runner.mock_model.messages import Reply
from runner.project_dir import ProjectDir
from runner.schedules.scheduler import Scheduler

WRITTEN = "2027-01-01 00:00"
QUICK = {"t": {"run": ["true"]}}


class FakeClock:
    """Sleeping takes no time, but for a short real pause that lets runs proceed."""

    def __init__(self, text):
        self.time = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()

    def now(self):
        return self.time

    async def sleep(self, seconds):
        await asyncio.sleep(0.01)
        self.time += seconds


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ):
        yield


def schedule(project, when, *overrides, name="s", **keys):
    keys = {"when": when, "timezone": "UTC", "overrides": list(overrides), **keys}
    path = project.write(f"conf/schedule/{name}.yaml", keys)
    if not when.startswith("once"):
        os.utime(path, (FakeClock(WRITTEN).time,) * 2)


def just_now():
    return f"once {datetime.now(UTC) - timedelta(minutes=5):%Y-%m-%d %H:%M}"


def scheduler(project, time):
    return Scheduler(ProjectDir.open(project.root), print, FakeClock(time))


def tick(project, time):
    return [each.status for each in asyncio.run(scheduler(project, time).tick())]


def history(project, *args):
    return cli(project, "schedule", "history", "--json", *args).json[::-1]


def conversation_of(request):
    return "\n".join(request.texts_from("user", "assistant"))


@pytest.mark.slow
def test_a_late_occurrence_knows_its_date_and_continues_the_conversation(project, model):
    project.write("conf/project/east.yaml", {"timezone": "Asia/Shanghai"})
    inputs = {"day": "???", "clock": "${scheduled.time}"}
    project.pipeline({"t": {"plugins": "none", "prompt": "For {{ inputs.day }} {{ inputs.clock }}"}}, inputs=inputs)
    schedule(project, "daily 23:30", "pipeline=p", "project=east", "inputs.day={{ scheduled.date }}", timezone=None)
    model.reply = lambda _: Reply(f"answer {len(model.requests)}")
    assert tick(project, "2027-01-03 01:00") == ["succeeded"]
    assert prompt_of(model.requests[0]).strip() == "For 2027-01-02 23:30"

    model.reply = lambda _: Reply(fault=401)
    assert tick(project, "2027-01-03 15:30") == ["failed"]
    model.reply = lambda _: Reply("answer again")
    assert tick(project, "2027-01-04 15:30") == ["succeeded"]
    last = conversation_of(model.requests[-1])
    assert "answer 1" in last and "2027-01-04" in last and "2027-01-03" not in last

    lines = history(project)
    assert [(line["due"], line["status"]) for line in lines] == [
        ("2027-01-01T23:30:00+08:00", "missed"),
        ("2027-01-02T23:30:00+08:00", "succeeded"),
        ("2027-01-03T23:30:00+08:00", "failed"),
        ("2027-01-04T23:30:00+08:00", "succeeded"),
    ]
    assert project.cli("resume", lines[2]["run"], "--json").json["project"] == "east"
    assert "For 2027-01-03" in conversation_of(model.requests[-1]) and "answer 1" in conversation_of(model.requests[-1])
    assert history(project)[2]["status"] == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("conversation", ["continue", "fresh"])
@pytest.mark.parametrize("work", [{"prompt": "News?"}, {"overrides": ["pipeline=p"]}], ids=["prompt", "pipeline"])
def test_conversations_continue_unless_told_otherwise_and_a_trial_is_no_part_of_them(
    project, model, conversation, work
):
    project.pipeline({"t": {"prompt": "News?"}})
    schedule(project, "daily 09:00", conversation=conversation, **work)
    model.reply = lambda _: Reply(f"answer {len(model.requests)}")
    assert tick(project, "2027-01-01 09:00") == ["succeeded"]
    assert project.cli("schedule", "run", "s", "model.temperature=0.5").out == "answer 2\n"
    assert tick(project, "2027-01-02 09:00") == ["succeeded"]
    assert "answer 1" not in conversation_of(model.requests[1]) and "answer 2" not in conversation_of(model.requests[2])
    assert ("answer 1" in conversation_of(model.requests[2])) == (conversation == "continue")
    assert "temperature" not in model.requests[2].body
    shutil.rmtree(project.root / "outputs")
    assert tick(project, "2027-01-03 09:00") == ["succeeded"]
    assert [line["by"] for line in history(project)] == ["clock", "trial", "clock", "clock"]


@pytest.mark.slow
def test_a_prompt_is_told_its_day_and_follows_edits_to_its_overrides(project, model):
    schedule(project, "weekly fri 18:00", "model.temperature=0.5", prompt="Week to {{ scheduled.date }}?")
    assert tick(project, "2027-01-02 07:00") == ["succeeded"]
    assert "Week to 2027-01-01?\n\n(Scheduled for Friday 2027-01-01 18:00, UTC time.)" in prompt_of(model.requests[0])
    schedule(project, "weekly fri 18:00", prompt="Again?")
    assert tick(project, "2027-01-08 18:00") == ["succeeded"]
    assert [request.body.get("temperature") for request in model.requests] == [0.5, None]
    assert "Week to 2027-01-01?" in conversation_of(model.requests[1])


@pytest.mark.slow
def test_two_schedulers_run_each_occurrence_once_and_never_overlap(project, model):
    project.pipeline({"t": {"plugins": "none", "prompt": "Go"}})
    schedule(project, "cron 0 * * * *", "pipeline=p")
    release = threading.Event()
    model.reply = lambda _: release.wait(120) and Reply("ok")

    async def both():
        first = asyncio.gather(*(scheduler(project, "2027-01-01 00:00").tick() for _ in "ab"))
        await asyncio.to_thread(wait_for, lambda: model.requests)
        meanwhile = await scheduler(project, "2027-01-01 02:00").tick()
        refusal = await asyncio.to_thread(project.cli, "schedule", "run", "s", code=2)
        assert history(project)[0]["status"] == "running"
        release.set()
        return sorted(map(len, await first)), meanwhile, "never overlaps itself" in refusal.err

    assert asyncio.run(both()) == ([0, 1], [], True)
    assert tick(project, "2027-01-01 02:01") == ["succeeded"]
    assert [line["status"] for line in history(project)] == ["succeeded", "missed", "succeeded"]
    assert len(model.requests) == 2


@pytest.mark.slow
def test_serve_wakes_on_time_and_sees_new_schedules(project):
    project.pipeline(QUICK)
    schedule(project, "once 2027-01-01 09:00:07", "pipeline=p")
    said = []
    serving = scheduler(project, "2027-01-01 08:59:40")
    serving.log = lambda line: said.append((line, serving.clock.now()))

    async def serve():
        task = asyncio.create_task(serving.serve())
        await asyncio.to_thread(wait_for, lambda: len(said) == 2)
        schedule(project, "once 2027-01-01 09:00", "pipeline=p", name="new")
        await asyncio.to_thread(wait_for, lambda: len(said) == 4)
        task.cancel()

    asyncio.run(serve())
    assert said[0] == ("s 2027-01-01 09:00 running", FakeClock("2027-01-01 09:00:07").time)
    assert [(line["schedule"], line["status"]) for line in history(project)] == [
        ("s", "succeeded"),
        ("new", "succeeded"),
    ]


@pytest.mark.parametrize("work", [{"prompt": "Go"}, {"overrides": ["pipeline=p"]}], ids=["prompt", "pipeline"])
@pytest.mark.slow
def test_a_missing_key_leaves_a_run_to_resume(project, model, work):
    project.pipeline({"t": {"plugins": "none", "prompt": "Go"}})
    schedule(project, "daily 09:00", **work)
    (project.root / ".env").rename(project.root / "away")
    assert tick(project, "2027-01-01 09:00") == ["failed"]
    [line] = history(project)
    assert "DEEPSEEK_API_KEY" in line["note"]
    (project.root / "away").rename(project.root / ".env")
    assert project.cli("resume", line["run"]).out == "ok\n"


@pytest.mark.parametrize("work", [{"prompt": "Go"}, {}], ids=["prompt", "pipeline"])
def test_a_config_error_leaves_no_run_and_history_says_why(project, work):
    project.pipeline({"t": {"prompt": "Go"}})
    schedule(project, "daily 09:00", "persona=critik", *([] if work else ["pipeline=p"]), **work)
    assert tick(project, "2027-01-01 09:00") == ["failed"]
    [line] = history(project)
    assert line["run"] is None and not project.events()
    assert "Did you mean 'critic'" in cli(project, "schedule", "history").out
    # This one cannot even tell when it is due.
    schedule(project, "daily 09:00", "pipeline=p", "project=gone")
    assert tick(project, "2027-01-02 09:00") == []
    assert "unknown project 'gone'" in cli(project, "schedule", "history").err


@pytest.mark.slow
def test_one_broken_schedule_stops_no_other(project):
    project.pipeline(QUICK)
    schedule(project, just_now(), "pipeline=p", name="好的")
    schedule(project, just_now(), "pipeline=nope", name="gone")
    schedule(project, "daily 25:00", "pipeline=p", name="typo")
    listed = cli(project, "schedule", "list", "--json", code=2)
    assert {line["schedule"]: line["state"] for line in listed.json} == {"gone": "broken", "好的": "due"}
    assert "conf/schedule/typo.yaml: when: '25:00'" in listed.err and "unknown pipeline 'nope'" in listed.err
    ticked = project.cli("schedule", "tick", "--json", code=1)
    assert [run["status"] for run in ticked.json] == ["succeeded"] and "typo.yaml" in ticked.err
    assert "unknown pipeline 'nope'" in history(project, "gone")[0]["note"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when: daily 9:00", "say what to run"),
        ("prompt: Hi", "when: this key is required"),
        ("when: daily 9:00\nprompt: Hi\ntimezone: shanghai", "Did you mean 'Asia/Shanghai'"),
        ("when: daily 9:00\nprompt: Hi\noverrides: [pipeline=report]", "takes no pipeline"),
        ("when: daily 9:00\nprompt: Hi\noverrides: [modle=demo]", "Did you mean 'model'"),
        ("when: daily 9:00\nprompt: Hi\noverrides: [project=nope]", "unknown project 'nope'"),
        ("when: daily 9:00\nprompt: On {{ scheduled.dat }}", "Did you mean 'date'"),
    ],
)
def test_list_finds_mistakes_before_they_are_due(project, text, message):
    project.write("conf/schedule/s.yaml", text)
    err = cli(project, "schedule", "list", code=2).err
    assert "conf/schedule/s.yaml" in err and message in err


@pytest.mark.slow
def test_overrides_as_a_list_a_line_or_keys(project):
    project.pipeline(QUICK, inputs={"topic": ""})
    project.write("conf/schedule/a.yaml", "when: {weekly: [mon, 9:00]}\noverrides: pipeline=p 'inputs.topic=三月, b'")
    project.write("conf/schedule/b.yaml", "when: weekly mon 9:00\noverrides: {pipeline: p, inputs: {topic: '三月, b'}}")
    assert len({line["next"] for line in cli(project, "schedule", "list", "--json").json}) == 1
    for name in "ab":
        cli(project, "schedule", "run", name, "--at", "2027-01-04")
    specs = [path.read_text(encoding="utf-8") for path in project.root.glob("outputs/*/*/spec.json")]
    assert len(specs) == 2 and all('"topic": "三月, b"' in spec for spec in specs)
    assert [line["due"][:16] for line in history(project)] == ["2027-01-04T09:00"] * 2


@pytest.mark.slow
def test_racing_ticks_run_a_sweep_once(project):
    project.pipeline(QUICK, inputs={"x": ""})
    schedule(project, just_now(), "-m", "pipeline=p", "inputs.x=a,b")
    ticks = [project.start("schedule", "tick") for _ in range(4)]
    said = [process.communicate(timeout=300)[1] for process in ticks]
    assert [process.returncode for process in ticks] == [0] * 4 and sum(map(bool, said)) == 1
    [run] = cli(project, "runs", "--json").json
    assert len(run["runs"]) == 2 and [line["run"] for line in history(project)] == [run["id"]]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_server_leaves_a_run_that_resumes_and_holds_off_the_next(project, model, number):
    project.pipeline({"t": {"plugins": "none", "prompt": "Go"}})
    schedule(project, just_now(), "pipeline=p")
    release = threading.Event()
    model.reply = lambda _: release.wait(120) and Reply("ok")
    server = project.start("schedule", "serve")
    try:
        wait_for(lambda: model.requests)
    finally:
        server.send_signal(number)
    assert "Traceback" not in server.communicate(timeout=120)[1]
    [line] = history(project)
    assert line["status"] == "interrupted" and project.cli("schedule", "tick").err == ""

    resuming = project.start("resume", line["run"])
    wait_for(lambda: len(model.requests) == 2)
    assert "never overlaps itself" in cli(project, "schedule", "run", "s", code=2).err
    release.set()
    assert resuming.communicate(timeout=120)[0] == "ok\n" and history(project)[0]["status"] == "succeeded"
