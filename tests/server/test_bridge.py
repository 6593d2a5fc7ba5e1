"""The HTTP bridge, as its clients meet it."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests
from bridge_support import Bridge, echo_or_run, echo_project, events, problem, requests_ending_in, said
from support import is_alive, runtimes_of, wait_for

from runner.mock_model.messages import Reply
from runner.project_dir import ProjectDir
from runner.redaction import Redactor
from runner.store.named_sessions import NamedSession
from runner.store.sessionlog import read_conversation

PAGE = "http://localhost:3000"
TOKEN = "a-token-of-enough-length"
SERVE = {
    "allowed_origins": ["HTTP://localhost:3000/"],
    "allowed_hosts": "chat.test",
    "pipelines": ["p", "paths"],
    "open_inputs": ["paths.opened"],
    "max_body": 200_000,
    "max_turns": 4,
    "max_session_turns": 3,
    "max_pipelines": 1,
}


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    project, model = echo_project(tmp_path_factory.mktemp("bridge"), serve=SERVE)
    project.pipeline(
        {
            "say": {"prompt": "{{ inputs.text }}"},
            "keep": {"run": ["sh", "-c", "echo kept > 结果.txt"], "outputs": ["结果.txt"]},
        },
        inputs={"text": "???", "count": 1},
    )
    project.write("conf/model/far.yaml", {"provider": "openai", "id": "x", "base_url": "${inputs.url}"})
    paths = {
        "inputs": dict.fromkeys(["words", "data", "argument", "each", "url", "mode", "shown", "opened"], "x"),
        "files": {"a": "{{ inputs.data }}", "b": "{{ inputs.opened }}"},
        "tasks": {
            "a": {"prompt": "{{ inputs.words }}", "model": "far", "context": ["{{ inputs.shown }}"]},
            "b": {"call": "m:f", "with": {"path": "{{ inputs.argument }}"}},
            "c": {"for_each": "[inputs.each]", "run": ["cat", "{{ item }}"], "sandbox": "${inputs.mode}"},
        },
    }
    project.write("pipelines/paths.yaml", paths)
    with Bridge(project, "plugins=persistent") as served:
        yield served, project, model
    model.close()


@pytest.fixture
def bridge(setting):
    return setting[0]


def cancel(bridge, session):
    return bridge.post("/agent/cancel", {"sessionId": session}).json()["cancelled"]


def test_the_contract_of_existing_clients(bridge):
    assert bridge.get("/health").json() == {"ok": True, "service": "dsh-runner"}
    first = bridge.post("/agent/run", {"message": "one"}).json()
    assert first.keys() == {"ok", "reply", "sessionId", "finishReason", "runId", "usage", "sources"}
    assert (first["ok"], first["reply"], first["finishReason"]) == (True, '["one"]', "completed")
    assert first["usage"]["input"] > 0 and first["usage"]["costUsd"] > 0
    assert json.loads(bridge.say("two", first["sessionId"])) == ["one", "two"]
    assert json.loads(bridge.say("other", "")) == ["other"]
    assert bridge.get(f"/runs/{first['runId']}").json()["result"] == '["one"]'


@pytest.mark.parametrize(
    "text", ["${oc.env:HOME} {{ 1 + 1 }} \\${ ???", "中文 😀 \x00 \u2028 '\"", "long " * 30_000], ids=len
)
def test_a_message_reaches_the_model_as_it_was_sent(bridge, text):
    assert json.loads(bridge.say(text)) == [text]


def test_bodies_as_scripts_send_them(bridge):
    body = '{"message": "你好", "sessionId": 17}'
    for data, kind in ((body.encode(), "application/x-www-form-urlencoded"), (body.encode("utf-8-sig"), None)):
        assert bridge.post("/agent/run", data=data, headers={"content-type": kind}).json()["sessionId"] == "17"
    for data in (body.encode("gbk"), b"{", b"[]", b"", b"[" * 100_000):
        assert "JSON object in UTF-8" in problem(bridge.post("/agent/run", data=data), 400)


@pytest.mark.parametrize("path", ["/agent/run", "/agent/stream"])
def test_bad_requests_never_reach_the_model(setting, path):
    bridge, _, model = setting
    before = len(model.requests)
    for words, body in {
        "message: Field required": {},
        "is empty": {"message": " "},
        "message": {"message": "\ud800"},
        "printable": {"message": "x", "sessionId": "a\nb"},
        "at most 200": {"message": "x", "sessionId": "x" * 201},
        **{f"{key}: a client cannot": {"message": "x", key: "y"} for key in ("sandbox", "plugins", "model", "cwd")},
    }.items():
        assert words in problem(bridge.post(path, body), 400)
    assert "serve.max_body" in problem(bridge.post(path, {"message": "x" * 200_000}), 413)
    assert "serve.max_body" in problem(bridge.post(path, data=iter([b" " * 100_001] * 2)), 413)
    assert problem(bridge.get(path), 405) and problem(bridge.get("/nothing"), 404)
    assert len(model.requests) == before


def test_a_session_id_picks_neither_a_path_nor_a_sandbox(setting):
    bridge, project, _ = setting
    assert bridge.say("hello", "../../escaped") and not list(project.root.parent.rglob("escaped*"))
    assert "RUN:TASK" in problem(bridge.send("hello", "120000-0123abcde:write"), 400)
    opened = ProjectDir(project.root, Redactor({}))
    NamedSession(name="mine", overrides=["sandbox=danger-full-access"], workspace="conf").save(opened)
    reply = bridge.say("run: pwd; cat ../.env", "mine")
    assert str(project.root / "workspace") in reply and "Permission denied" in reply
    NamedSession(name="theirs", project="shop").save(opened)
    assert "belongs to the project" in problem(bridge.send("hello", "theirs"), 400)


def test_pages_from_other_origins_and_names_are_refused(bridge):
    for origin in ("http://other.test", "null", "http://localhost:3001", "http://localhost:3000.other.test"):
        response = bridge.send("x", headers={"origin": origin, "content-type": "text/plain"})
        assert "allowed_origins" in problem(response, 403)
        assert "access-control-allow-origin" not in response.headers
    for host in ("other.test", "localhost.other.test:80", "127.0.0.1.other.test", "[", ""):
        assert "allowed_hosts" in problem(bridge.send("x", headers={"host": host, "origin": f"http://{host}"}), 403)
    for headers in ({"host": "Chat.test:8790"}, {"host": "[::1]:1"}, {"host": "localhost"}, {"origin": bridge.url}):
        assert bridge.get("/health", headers=headers).ok
    assert bridge.send("x", headers={"origin": PAGE}).headers["access-control-allow-origin"] == PAGE
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    for origin, allowed in ((PAGE, PAGE), ("http://other.test", None)):
        preflight = requests.options(f"{bridge.url}/agent/run", headers={"origin": origin, **asking}, timeout=300)
        assert preflight.headers.get("access-control-allow-origin") == allowed


def test_the_docs_need_no_other_host(bridge):
    page = bridge.get("/docs")
    assert "://" not in page.text and page.headers["x-frame-options"] == "DENY"
    assert bridge.get("/docs/static/swagger-ui-bundle.js").ok
    assert "/agent/run" in bridge.get("/openapi.json").json()["paths"]


def test_a_failed_turn_says_why_and_is_left_out_of_the_conversation(bridge):
    bridge.say("one", "failing")
    response = bridge.send("fault: 401", "failing")
    assert "AUTH" in problem(response, 502)
    assert response.json().keys() == {"ok", "error", "sessionId", "finishReason", "runId", "usage"}
    cut = bridge.send("fault: cut", "failing")
    assert (cut.status_code, cut.json()["finishReason"], cut.json()["reply"]) == (502, "max-tokens", "The start")
    assert list(bridge.stream("fault: 400", "failing"))[-1][0] == "error"
    assert json.loads(bridge.say("two", "failing")) == ["one", "two"]


def test_progress_streams_and_the_shell_keeps_its_state(bridge):
    seen = list(bridge.stream("run: export KEPT=yes", "shell"))
    assert [name for name, _ in seen] == ["started", "task", "usage", "tool", "usage", "task", "done"]
    assert seen[3][1]["tool"] == "bash" and seen[0][1]["runId"] == seen[-1][1]["runId"]
    assert "kept=yes" in bridge.say("run: echo kept=$KEPT", "shell")
    assert "kept=yes" not in bridge.say("run: echo kept=$KEPT", "another shell")


def test_turns_wait_in_order_within_limits_while_other_sessions_go_on(setting):
    bridge, _, model = setting
    streams = [bridge.stream(message, "busy") for message in ("hang: busy", "second", "third")]
    wait_for(lambda: requests_ending_in(model, "hang: busy"))
    refused = bridge.send("fourth", "busy")
    assert "max_session_turns" in problem(refused, 429) and refused.headers["retry-after"]
    assert bridge.say("meanwhile")
    with ThreadPoolExecutor() as pool:
        other = pool.submit(bridge.send, "hang: other", "other")
        wait_for(lambda: requests_ending_in(model, "hang: other"))
        assert "max_turns" in problem(bridge.send("fifth"), 429)
        assert cancel(bridge, "other") and "cancelled" in problem(other.result(), 409)
    assert not requests_ending_in(model, "second")
    assert cancel(bridge, "busy")
    first, _, third = (list(stream)[-1][1] for stream in streams)
    assert first["finishReason"] == "cancelled"
    assert json.loads(third["reply"]) == ["hang: busy", "\n\n", "second", "third"]
    assert not cancel(bridge, "busy")


def test_cancelling_ends_the_command_and_hanging_up_does_not(setting):
    bridge, _, _ = setting
    bridge.stream("run: sleep 567", "sleeper").close()
    server = psutil.Process(bridge.process.pid)
    [sleep] = wait_for(lambda: [each for each in server.children(recursive=True) if is_sleep(each)])
    assert cancel(bridge, "sleeper")
    wait_for(lambda: not is_alive(sleep))
    assert json.loads(bridge.say("awake?", "sleeper")) == ["run: sleep 567", "awake?"]


def is_sleep(process):
    try:
        return process.cmdline() == ["sleep", "567"]
    except psutil.Error:
        return False


def test_a_pipeline_is_started_polled_and_read(bridge):
    text = "'三月', ${oc.env:HOME} \\, {{ 1 }}"
    started = bridge.post("/pipelines/p/runs", {"inputs": {"text": text}})
    assert started.status_code == 202
    run = bridge.finished(run_id := started.json()["runId"])
    assert (run["status"], json.loads(run["tasks"]["say"]["text"])) == ("succeeded", [text])
    assert run["outputs"] == ["keep/结果.txt"]
    download = bridge.get(f"/runs/{run_id}/outputs/keep/结果.txt")
    assert download.text == "kept\n" and download.headers["content-disposition"].startswith("attachment")
    for path in (f"{run_id}/outputs/..%2Fspec.json", run_id[:8], "last"):
        problem(bridge.get(f"/runs/{path}"), 404)


def test_a_pipeline_is_followed_and_cancelled(bridge):
    run_id = bridge.post("/pipelines/p/runs", {"inputs": {"text": "hang: pipeline"}}).json()["runId"]
    stream = events(bridge.get(f"/runs/{run_id}/events", stream=True))
    assert next(stream) == ("started", {"runId": run_id})
    assert "max_pipelines" in problem(bridge.post("/pipelines/p/runs", {"inputs": {"text": "x"}}), 429)
    assert bridge.post(f"/runs/{run_id}/cancel").json()["cancelled"]
    assert list(stream)[-1][1]["status"] == "interrupted"


def test_a_client_sets_only_inputs_that_are_words(bridge):
    offers = {each["name"]: each["inputs"].keys() for each in bridge.get("/pipelines").json()["pipelines"]}
    assert offers == {"p": {"text", "count"}, "paths": {"words", "opened"}}
    for name in ("data", "argument", "each", "url", "mode", "shown"):
        assert f"paths.{name}" in problem(bridge.post("/pipelines/paths/runs", {"inputs": {name: "y"}}), 403)
    assert "unknown pipeline" in problem(bridge.post("/pipelines/report/runs"), 404)
    for words, inputs in {
        "is required": {},
        "unknown input": {"text=x sandbox": "y"},
        "a whole number": {"text": "x", "count": "many"},
    }.items():
        assert words in problem(bridge.post("/pipelines/p/runs", {"inputs": inputs}), 400)


@pytest.mark.slow
def test_a_conversation_survives_a_restart_and_a_token_guards_it(project, model):
    model.reply = echo_or_run
    with Bridge(project) as bridge:
        bridge.say("The number is 7431.", "s")
        bridge.say("warm", "s")
        stream = bridge.stream("hang: stopped", "s")
        wait_for(lambda: requests_ending_in(model, "hang: stopped"))
    assert "stopping" in list(stream)[-1][1]["error"]
    with Bridge(project, "serve.idle_timeout=0.1", "plugins=persistent", env={"DSH_BRIDGE_TOKEN": TOKEN}) as bridge:
        assert bridge.get("/health").ok
        for header in (None, TOKEN, f"Bearer {TOKEN}x", "Bearer é"):
            problem(bridge.send("x", "s", headers={"authorization": header}), 401)
        signed = {"headers": {"authorization": f"Bearer {TOKEN}"}}
        reply = bridge.say("Which number?", "s", **signed)
        assert json.loads(reply) == ["The number is 7431.", "warm", "hang: stopped", "Which number?"]
        # An idle session is released, with its shell.
        assert "token=." in bridge.say("run: echo token=$DSH_BRIDGE_TOKEN. && echo $$ > pid", "s", **signed)
        wait_for(lambda: not psutil.pid_exists(int((project.root / "workspace/pid").read_text())))
        assert len(json.loads(bridge.say("Still there?", "s", **signed))) == 6


@pytest.mark.slow
def test_it_does_not_start_unsafely_or_with_bad_config(project, model):
    assert "needs a token" in project.cli("serve", "--host", "0.0.0.0", "--port", 0, code=2).err
    assert "16 or more" in project.cli("serve", "--port", 0, code=2, env={"DSH_BRIDGE_TOKEN": "short"}).err
    assert "not an origin" in project.cli("serve", "serve.allowed_origins=*", code=2).err
    assert "Did you mean 'report'" in project.cli("serve", "serve.pipelines=reprot", code=2).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in project.cli("serve", "--port", taken.getsockname()[1], code=2).err
    project.write(".env", "")
    assert "DEEPSEEK_API_KEY" in project.cli("serve", "--port", 0, code=2).err


@pytest.mark.slow
def test_a_conversation_survives_a_dead_runtime_a_command_between_turns_and_a_kill(project, model):
    model.reply = echo_or_run
    with Bridge(project) as bridge:
        bridge.say("one", "s")
        for runtime in runtimes_of(bridge.process):
            runtime.kill()
        bridge.say("two", "s")
        project.cli("ask", "three", "--session-id", "s")
        assert json.loads(bridge.say("four", "s")) == ["one", "two", "three", "four"]
        bridge.process.kill()
    assert project.cli("ask", "five", "--session-id", "s").json == ["one", "two", "three", "four", "five"]


@pytest.mark.slow
def test_fifty_clients_get_their_own_replies_and_every_turn_is_in_mlflow(project, model):
    model.reply = lambda request: Reply(json.dumps(said(request)), delay=0.05)

    def client(number):
        messages, runs = [], {}
        for turn in range(10):
            messages.append(f"client {number}, turn {turn}")
            answer = bridge.send(messages[-1], f"client-{number}").json()
            assert json.loads(answer["reply"]) == messages
            runs[answer["runId"]] = (answer["sessionId"], messages[-1], answer["usage"]["output"], "FINISHED")
        return runs

    with Bridge(project, "mlflow.enabled=true") as bridge, ThreadPoolExecutor(50) as pool:
        answered = {run: facts for runs in pool.map(client, range(50)) for run, facts in runs.items()}
    assert len(answered) == len(model.requests) == 500
    tracked = project.mlflow_runs()
    assert len(tracked) == 500
    for run in tracked:
        data = run.data
        facts = data.tags["runner.session"], data.params["inputs.message"], data.metrics["tokens/output"]
        assert (*facts, run.info.status) == answered[data.tags["runner.id"]]


@pytest.mark.slow
def test_schemathesis_finds_no_500(project, model):
    project.pipeline({"say": {"prompt": "Say {{ inputs }}"}}, inputs={"text": "", "count": 1, "list": [], "map": {}})
    with Bridge(project, "serve.pipelines=[p]") as bridge:
        # Real names half of the time, so that it gets past the look-ups.
        project.write(
            "schemathesis.toml",
            f"""
            [dictionaries]
            pipelines.values = ["p"]
            runs.values = ["{bridge.send("hello").json()["runId"]}"]
            [parameters]
            "path.name" = {{ dictionary = "pipelines", probability = 0.5 }}
            "path.runId" = {{ dictionary = "runs", probability = 0.5 }}
            """,
        )
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        options = ["--checks", checks, "--max-examples", "40", "--seed", "1", "--request-timeout", "120"]
        options += ["--suppress-health-check", "all", "--generation-database", "none"]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{bridge.url}/openapi.json", *options]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert len(model.requests) > 20
    assert any(said(request)[0].startswith("Say ") for request in model.requests)


@pytest.mark.slow
def test_a_job_that_ends_between_turns_leaves_a_log_that_can_be_continued(project, model):
    job = {
        "description": "Wait",
        "command": "until [ -e go ]; do sleep 0.1; done; touch ended",
        "run_in_background": True,
    }
    model.reply = lambda request: Reply(tools=[("bash", job)]) if len(model.requests) == 1 else echo_or_run(request)
    rows = {"jobs": {}, "tool-jobs": {}, "tool-bash": {"config": {"enableRunInBackground": True}}}
    project.write("conf/plugins/jobs.yaml", {"rows": rows})
    with Bridge(project, "plugins=jobs") as bridge:
        assert "background" in bridge.say("one", "s")
        project.write("workspace/go", "")
        wait_for((project.root / "workspace/ended").exists)
        bridge.say("run: sleep 1", "another")
        run_id = bridge.send("two", "s").json()["runId"]
    events = read_conversation(project.root, f"sessions/{run_id}/ask/1.jsonl", None)
    assert events and [event["seq"] for event in events] == list(range(len(events)))
    assert {"one", "two", "three"} <= set(project.cli("ask", "three", "--session-id", "s").json)


@pytest.mark.slow
def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.bridge", "--quick"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0 and "a warm turn adds" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_a_projects_turns_give_their_sources_and_read_files_made_since_the_start(project, model):
    model.reply = echo_or_run
    project.write("documents/退款.md", "# 退款\n\n退款在七天内到账。\n")
    project.write("conf/knowledge/help.yaml", {"sources": ["documents/*.md"]})
    project.write("conf/project/shop.yaml", {"knowledge": ["help"]})
    with Bridge(project, "project=shop") as bridge:
        [source] = bridge.send("退款几天到账？", "s").json()["sources"]
        assert "documents/退款.md" in source
        assert "no such file" in problem(bridge.send("Read @file:.env"), 400)
        project.write("later.txt", "made later")
        model.reply = lambda request: Reply(request.tool_results[0]) if request.tool_results else Reply(tools=[reading])
        reading = ("read", {"file_path": "../../later.txt"})
        assert "made later" in bridge.say("Read it")
    model.reply = lambda request: Reply("七天")
    assert project.cli("ask", "退款呢？", "--session-id", "s").out == f"七天\n\nSources:\n- {source}\n"
    assert "sources:" in project.cli("sessions", "show", "s", "project=shop").out
