"""What is counted, and how closely a budget holds."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from knowledge_support import EmbeddingServer
from support import prompt_of, statuses, wait_for

from runner.mock_model.messages import Reply

DOLLAR_A_TOKEN = ["model.price.output=1000000", "model.price.input=0", "model.price.off_peak=null"]


@pytest.mark.parametrize(("limit", "higher"), [("tokens=25000", "tokens=90000"), ("usd=25000", "usd=90000")])
def test_a_budget_stops_work_in_flight_and_a_higher_one_resumes(project, model, limit, higher):
    def reply(request):
        if prompt_of(request) == "slow":
            return Reply("ok", delay=600, usage={})
        if prompt_of(request) == "done":
            return Reply("ok", usage={"output": 100})
        wait_for(lambda: model.asked("slow"))
        return Reply("ok", [("glob", {"pattern": "*"})], usage={"output": 30000})

    model.reply = reply
    later = {name: {"prompt": name, "needs": ["done"]} for name in ("slow", "loop")}
    project.pipeline({"done": {"prompt": "done"}, **later})
    record = project.run(f"budget.{limit}", *DOLLAR_A_TOKEN, code=1)
    assert statuses(record) == {"done": "succeeded", "slow": "interrupted", "loop": "interrupted"}
    assert record["tokens"]["output"] == 30100 and f"budget.{limit}" in record["error"]
    assert record["estimated"] and record["tasks"]["slow"]["tokens"]["input"] > 500

    model.reply = lambda request: Reply("ok", usage={"output": 100})
    assert project.cli("resume", "last", "--json", code=1).json["calls"] == 3
    assert project.cli("resume", "last", f"budget.{higher}", "--json").json["tokens"]["output"] == 30300


@pytest.mark.parametrize("scope", ["budget", "budget.sweep"])
@pytest.mark.slow
def test_a_budget_is_overshot_by_one_call_at_most_at_any_concurrency(project, model, scope):
    chance, sizes = random.Random(scope), []

    def reply(request):
        sizes.append(size := chance.randint(2000, 10000))
        return Reply("ok", delay=size / 50000, usage={"input": size})

    model.reply = reply
    project.pipeline({"a": {"for_each": "range(200) | list", "prompt": "{{ item }}", "plugins": "none"}})
    found = project.run(f"{scope}.tokens=50000", *(["repeats=3"] if "sweep" in scope else []), code=1)
    counted = sum(run["tokens"]["input"] for run in (found if isinstance(found, list) else [found]))
    assert 50000 <= sum(sizes) == counted <= 60000


@pytest.mark.slow
def test_a_large_budget_lets_calls_run_together_and_its_wait_is_no_timeout(project, model):
    together = threading.Barrier(8, timeout=60)

    def reply(request):
        if prompt_of(request) == "wide":
            together.wait()
        return Reply("ok", delay=0.5, usage={"input": 100})

    model.reply = reply
    project.pipeline({"a": {"for_each": "range(8) | list", "prompt": "wide", "plugins": "none"}})
    assert project.run("budget.usd=5")["calls"] == 8
    # The first call's size leaves room for one at a time, so the last item waits for 4 s.
    model.reply = lambda request: Reply("ok", delay=0.5, usage={"input": 100 if len(model.requests) > 9 else 5000})
    project.pipeline({"a": {"for_each": "range(9) | list", "prompt": "go", "plugins": "none", "timeout": 3}})
    results = project.run("budget.tokens=12000")["tasks"]["a"]["results"]
    assert max(result["seconds"] for result in results) < 3


@pytest.mark.slow
def test_a_call_that_a_timeout_cuts_counts_what_the_server_reported(project, model):
    model.reply = lambda request: Reply("never", fault="stall", usage={"input": 50000})
    project.pipeline({"a": {"for_each": "range(4) | list", "prompt": "go", "timeout": 3, "max_failures": 4}})
    done = project.cli("pipeline=p", "model.price.off_peak=null")
    (record,) = project.cli("runs", "--json").json
    assert (record["tokens"]["input"], record["calls"], record["estimated"]) == (200000, 4, True)
    assert record["cost_usd"] == pytest.approx(0.06) and "$0.0600 (estimated)" in done.err
    assert "~200,000" in project.cli("runs").out


@pytest.fixture
def raw_server():
    """Streams the events that the test sets, and then waits if the last one is None."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.sizes.append(len(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in server.events:
                if event is None:
                    self.rfile.read(1)
                    return
                self.wfile.write(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sizes, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def anthropic_stream(input_tokens, block, delta):
    message = {
        "id": "m",
        "role": "assistant",
        "content": [],
        "usage": {"input_tokens": input_tokens, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
    ]


def test_a_server_that_sends_no_usage_is_estimated_and_meets_its_budget(project, raw_server):
    delta = {"index": 0, "delta": {"role": "assistant", "content": "word " * 800}, "finish_reason": "stop"}
    raw_server.events = [{"id": "c", "choices": [delta]}]
    project.pipeline({"a": {"for_each": "range(50) | list", "prompt": "go", "plugins": "none"}})
    record = project.run("model=local", "model.id=m", f"model.base_url={raw_server.url}", "budget.tokens=5000", code=1)
    assert record["estimated"] and record["tokens"]["output"] == 1000 * record["calls"] == 1000 * len(raw_server.sizes)
    assert record["tokens"]["input"] == pytest.approx(sum(raw_server.sizes) / 4, abs=5) and record["calls"] < 6


@pytest.mark.slow
def test_an_error_inside_a_stream_is_tried_again_as_an_outage(project, raw_server):
    raw_server.events = [{"error": {"type": "server_error", "message": "Try later"}}]
    project.pipeline({"a": {"prompt": "go", "plugins": "none"}})
    record = project.run("model=local", "model.id=m", f"model.base_url={raw_server.url}", code=1)
    assert (record["tasks"]["a"]["failure"], len(raw_server.sizes)) == ("outage", 6)


def test_a_reply_with_invalid_tool_json_counts(project, raw_server):
    block = {"type": "tool_use", "id": "t", "name": "glob", "input": {}}
    raw_server.events = [
        *anthropic_stream(7000, block, {"type": "input_json_delta", "partial_json": '{"pattern": '}),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]
    project.pipeline({"a": {"prompt": "go"}})
    record = project.run(code=1, env={"DEEPSEEK_API_KEY": "sk-0123456789", "DEEPSEEK_BASE_URL": raw_server.url})
    assert (record["tokens"]["input"], record["tokens"]["output"], record["estimated"]) == (21000, 90, False)
    assert record["tasks"]["a"]["failure"] == "agent"


@pytest.mark.slow
def test_replies_that_are_still_streaming_can_use_up_a_budget(project, raw_server):
    text = {"type": "text", "text": ""}, {"type": "text_delta", "text": "word " * 800}
    raw_server.events = [*anthropic_stream(30000, *text), None]
    project.pipeline({"a": {"for_each": [1, 2, 3], "prompt": "go", "plugins": "none", "timeout": 4}})
    variables = {"DEEPSEEK_API_KEY": "sk-0123456789", "DEEPSEEK_BASE_URL": raw_server.url}
    record = project.run("budget.tokens=50000", "model.max_tokens=2000", code=1, env=variables)
    results = record["tasks"]["a"]["results"]
    assert "budget.tokens" in record["error"] and record["tokens"]["input"] >= 60000
    assert sum(result["seconds"] > 3.5 for result in results) <= 1


def test_a_rerun_refuses_a_dollar_budget_without_a_price(project, model):
    project.pipeline({"a": {"prompt": "go"}})
    project.run("model.id=unknown")
    assert "has no price" in project.cli("rerun", "last", "budget.usd=1", code=2).err and len(model.requests) == 1


def test_paid_embeddings_count_and_meet_the_budget(project, model):
    for number in range(30):
        project.write(f"docs/{number}.txt", f"Hotel number {number}. " * 10)
    project.pipeline({"a": {"prompt": "hotel", "context": {"knowledge": "k"}}})
    model.reply = lambda request: Reply("ok", usage={"output": 1})
    with EmbeddingServer() as server:

        def answer(texts):
            data = [{"embedding": server.vector(text)} for text in texts]
            return 200, {"data": data, "usage": {"total_tokens": 100 * len(texts)}}

        server.fault = answer
        embedding = {"provider": "openai", "id": "e", "base_url": server.url, "api_key_env": "DEEPSEEK_API_KEY"}
        project.write("conf/knowledge/k.yaml", {"sources": "docs", "embedding": embedding})
        assert "embedding.price" in project.cli("pipeline=p", "budget.usd=1", code=2).err and not server.requests
        price = ["knowledge.k.embedding.price.input=1000", "model.price.output=0"]
        assert "used up budget" in project.cli("pipeline=p", "budget.usd=1", *price, code=2).err
        assert len(server.texts) == 10
        record = project.run("budget.usd=5", *price)
        server.shutdown()
    # The probe and the 20 passages that were left, then the query.
    assert (record["indexing"]["tokens"]["input"], record["tasks"]["a"]["tokens"]["input"]) == (2100, 100)
    assert record["cost_usd"] == pytest.approx(2.2)


@pytest.mark.slow
def test_a_time_budget_does_not_count_the_wait_behind_other_arms(project, model):
    model.reply = lambda request: Reply("ok", delay=0.5)
    project.pipeline({"a": {"for_each": "range(8) | list", "prompt": "go", "plugins": "none"}})
    # Alone, a run takes 0.5 s. Together they take 4 s.
    runs = project.run("repeats=8", "concurrency=8", "budget.time=3s")
    assert max(run["seconds"] for run in runs) > 3 > max(run["seconds"] - run["queued_seconds"] for run in runs)


def test_a_time_budget_stops_a_run(project):
    project.pipeline({"slow": {"run": ["sleep", "600"]}, "next": {"needs": ["slow"], "run": ["true"]}})
    record = project.run("budget.time=1s", code=1)
    assert statuses(record) == {"slow": "interrupted", "next": "pending"} and "budget.time" in record["error"]


def test_a_sweep_has_one_budget_and_resumes_as_a_whole(project, model):
    model.reply = lambda request: Reply("ok", usage={"output": 100})
    project.pipeline({"a": {"prompt": "go"}})
    runs = project.run("repeats=5", "concurrency=1", "budget.sweep.tokens=200", code=1)
    assert [run["status"] == "succeeded" for run in runs] == [True, True, False, False, False]
    runs = project.cli("resume", "last", "budget.sweep.tokens=600", "--json").json
    assert len(model.requests) == 5 and [run["tokens"]["output"] for run in runs] == [100] * 5
    assert "sweep of 5" in (listed := project.cli("runs").out) and "500" in listed
