"""One agent on the real runtime: what is sent, what is counted, and how it fails."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest
from support import bash, is_alive, prompt_of, runtimes_of, wait_for

from runner.engine.budget import price_call
from runner.harness.providers import endpoint
from runner.mock_model.messages import Reply
from runner.spec.agent import Model, Price
from runner.store.records import Tokens


def test_deepseek_chat_sends_flash_with_thinking_off_and_counts_exactly(project, model):
    usage = {"input": 1000, "cache_read": 20_000, "cache_write": 7, "output": 300}
    first = [("write", {"file_path": "report.md", "content": "# Report"})]
    model.reply = lambda r: Reply("Done.", first if "write" in r.tools and not r.tool_results else [], usage=usage)
    record = project.cli("pipeline=report", "model=deepseek-chat", "--json").json

    assert {(r.body["model"], r.body["thinking"]["type"]) for r in model.requests} == {("deepseek-flash", "disabled")}
    assert {request.headers["x-api-key"] for request in model.requests} == {model.key}
    assert record["tokens"] == {bucket: 4 * count for bucket, count in usage.items()}
    assert record["list_usd"] == pytest.approx(4 * (1007 * 0.30 + 20_000 * 0.006 + 300 * 1.20) / 1e6)
    assert record["cost_usd"] / record["list_usd"] in (pytest.approx(1), pytest.approx(0.5))
    assert not record["scripted"] and not any("bash" in request.tools for request in model.requests)


@pytest.mark.parametrize(
    ("moment", "factor"), [("2027-01-04T02:00", 1), ("2027-01-04T04:00", 0.5), ("2027-01-02T02:00", 0.5)]
)
def test_off_peak_hours_cost_less(moment, factor):
    price = Price(input=2, output=0, off_peak={"factor": 0.5, "weekday_peak_hours_utc": [[1, 4]]})
    usage = price_call(Tokens(input=10**6), price, datetime.fromisoformat(moment).replace(tzinfo=UTC))
    assert (usage.cost_usd, usage.list_usd) == (2 * factor, 2)


def test_the_price_of_another_model_id_is_unknown_not_zero(project, model):
    project.pipeline({"a": {"prompt": "hi"}})
    assert project.run("model.id=deepseek-next")["cost_usd"] is None
    assert "no price" in project.cli("pipeline=p", "model.id=deepseek-next", "budget.usd=1", code=2).err


@pytest.mark.parametrize(
    "typed", ["https://api.deepseek.com", "https://api.deepseek.com/v1/", "https://api.deepseek.com/anthropic"]
)
def test_the_usual_deepseek_addresses_work(monkeypatch, typed):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", typed)
    assert endpoint(Model(provider="deepseek", id="x"), os.environ) == "https://api.deepseek.com/anthropic"


def test_a_missing_key_is_an_error_and_never_a_scripted_run(project):
    done = project.cli("pipeline=report", code=2)
    assert "DEEPSEEK_API_KEY" in done.err and "model=demo" in done.err and not project.events()


def test_nothing_of_the_host_goes_to_the_model(project, model, tmp_path):
    home = tmp_path / "home"
    for place in (home / ".agents", project.root, tmp_path):
        (place / "skills/host-skill").mkdir(parents=True)
        (place / "skills/host-skill/SKILL.md").write_text("---\nname: host-skill\ndescription: HOSTMARK\n---\nx")
        (place / "AGENTS.md").write_text("HOSTMARK")
    project.pipeline({"a": {"prompt": "hi"}}, files={"AGENTS.md": "AGENTS.md"})
    project.run(env={"HOME": str(home), "DSH_SYSTEM_PROMPT": "HOSTMARK", "NODE_OPTIONS": "--no-such-option"})

    (request,) = model.requests
    assert "HOSTMARK" not in json.dumps(request.body)
    assert set(request.body) <= {"model", "messages", "system", "tools", "max_tokens", "stream", "thinking"}
    assert set(request.tools) == {"bash", "read", "write", "edit", "glob", "grep"}


def test_each_kind_of_bad_reply_fails_its_task_and_passing_faults_are_retried(project):
    failing = {
        "empty": ([{"text": "  "}], "empty"),
        "stale": ([{"text": "Earlier words.", **bash("true")}, {"text": " "}], "empty"),
        "nothing": ([{"fault": "empty"}] * 3, "EMPTY_RESPONSE"),
        "cut": ([{"text": "Half a", "fault": "cut"}], "cut off"),
        "refused": ([{"fault": 400}], "INVALID_REQUEST"),
        "endless": ([bash("true")] * 9, "within 3 model calls"),
    }
    passing = {f"after-{fault}": [{"fault": fault}, {"text": "fine"}] for fault in (429, 500, "drop", "stall")}
    script = {name: steps for name, (steps, _) in failing.items()} | passing
    project.pipeline({name: {"prompt": "go", "max_steps": 3} for name in script}, script)

    tasks = project.demo("model.idle_timeout=3", code=1)["tasks"]

    for name, (_, words) in failing.items():
        assert tasks[name]["status"] == "failed" and words in tasks[name]["error"], name
    assert [tasks[name]["text"] for name in passing] == ["fine"] * 4
    assert tasks["endless"]["calls"] == 3 and tasks["cut"]["tokens"]["output"] > 0


@pytest.mark.slow
def test_a_timeout_ends_the_agent_and_its_commands(project, tmp_path):
    command = f"trap '' TERM; setsid sleep 600 & echo $! > {tmp_path}/pid; sleep 600"
    project.pipeline(
        {"a": {"prompt": "go", "timeout": "4s"}, "b": {"run": ["sleep", "600"], "timeout": 0.5}}, {"a": [bash(command)]}
    )
    record = project.demo("sandbox=danger-full-access", code=1)
    assert all("timed out" in task["error"] for task in record["tasks"].values())
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid))
    assert project.log(record, "a")[-1]["type"] == "turn/end"


def test_retries_start_afresh_and_their_tokens_count(project):
    steps = [bash("ls; touch litter"), {"when": "attempt == 1", "fault": 400}, {"text": "saw {{ result }}"}]
    project.pipeline({"a": {"prompt": "go", "retries": 1}}, {"a": steps})
    record = project.demo()
    assert "litter" not in record["result"] and record["calls"] == 3
    assert sorted(path.name for path in project.root.glob("sessions/*/a/*")) == ["1.jsonl", "2.jsonl"]


def test_a_sweep_shares_one_runtime_and_one_failure_stops_nothing(project, model):
    seen = []

    def reply(request):
        if "sceptical" in request.texts_from("system")[0]:
            return Reply(fault=400)
        # All jobs are in flight together.
        wait_for(lambda: len(model.requests) == 3)
        seen.append(len(runtimes_of(process)))
        return Reply("ok")

    model.reply = reply
    project.pipeline({"a": {"prompt": "hi"}})
    process = project.start("-m", "pipeline=p", "persona=analyst,critic,executive", "--json")
    out, err = process.communicate()
    assert [run["status"] for run in json.loads(out)] == ["succeeded", "failed", "succeeded"]
    assert process.returncode == 1 and seen == [1, 1] and "[critic" in err


@pytest.mark.parametrize("choice", ["model=deepseek-chat", "model=glm"])
@pytest.mark.slow
def test_retry_after_is_honoured(project, model, choice):
    times = []

    def reply(request):
        times.append(time.monotonic())
        return Reply(fault=429, retry_after=2) if len(times) == 1 else Reply("ok")

    model.reply = reply
    project.pipeline({"a": {"prompt": "hi"}})
    project.run(choice, f"model.base_url={model.url}", "model.api_key_env=null")
    assert len(times) == 2 and times[1] - times[0] >= 2


@pytest.mark.slow
def test_concurrency_backs_off_under_429_and_recovers(project, model):
    active, peaks = [], {"limited": 0, "free": 0}

    def reply(request):
        phase = "limited" if int(prompt_of(request)) < 40 else "free"
        active.append(request)
        crowd = len(active)
        time.sleep(0.1)
        active.pop()
        peaks[phase] = max(peaks[phase], crowd)
        return Reply(fault=429) if phase == "limited" and crowd > 2 else Reply("ok")

    model.reply = reply
    project.pipeline({"a": {"for_each": "range(100)", "prompt": "{{ item }}", "plugins": "none"}})
    assert project.run("concurrency=16")["calls"] == 100
    assert len(model.requests) < 180 and 4 < peaks["free"] <= 16


def test_the_harness_itself_can_resume_our_session_log(project, model, tmp_path):
    from deepseek_harness import DeepSeekHarness

    project.pipeline({"a": {"prompt": "The number is 7319."}}, workspace={"path": "here"})
    record = project.run()
    header = project.log(record, "a")[0]
    stored = tmp_path / "logs" / f"--{header['cwd'].strip('/').replace('/', '-')}--" / header["id"] / "session.v4.jsonl"
    stored.parent.mkdir(parents=True)
    stored.write_bytes(Path(project.root, "sessions", record["id"], "a/1.jsonl").read_bytes())
    rows = [{"id": "session-persistence-jsonl", "config": {"root": str(tmp_path / "logs"), "compression": "none"}}]
    rows += [{"id": row, "disabled": True} for row in ("session-telemetry-otel", "permission")]
    (tmp_path / "patch.json").write_text(json.dumps(rows))
    settings = {"dsh_home": str(tmp_path / "dsh"), "cwd": header["cwd"], "patches": (str(tmp_path / "patch.json"),)}
    with DeepSeekHarness(**settings, base_url=model.url, api_key="unused") as harness:
        harness.resume_session(header["id"]).run("Which number?")
    assert "7319" in json.dumps(model.requests[-1].body["messages"][0]) and len(model.requests) == 2


def test_compaction_is_counted(project, model):
    def reply(request):
        more = "x-deepseek-harness-compact" not in request.headers and len(model.requests) < 14
        return Reply(
            "word " * 1500 if more else "Summary.", [("glob", {"pattern": f"{len(model.requests)}"})] if more else []
        )

    model.reply = reply
    project.pipeline({"a": {"prompt": "go", "plugins": "files"}})
    record = project.run("model.context_window=16000", "model.max_tokens=2000")
    assert any("x-deepseek-harness-compact" in request.headers for request in model.requests)
    assert record["calls"] == len(model.requests)
