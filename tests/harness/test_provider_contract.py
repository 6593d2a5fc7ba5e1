"""Each provider's streams and errors, as its documentation gives them, through the real harness."""

import json
from collections import Counter
from dataclasses import dataclass

import pytest

from runner.mock_model.messages import Reply
from runner.mock_model.server import MockModelServer, _Handler

pytestmark = pytest.mark.slow

MODELS = {
    "deepseek": ["model=deepseek-chat"],
    "anthropic": ["model=anthropic"],
    "openai": ["model=openai"],
    "responses": ["model=openai", "model.api=responses"],
    "glm": ["model=glm"],
    "dashscope": ["model=local", "model.id=qwen-plus", "model.context_window=32768"],
    "llama.cpp": ["model=local", "model.id=granite", "model.context_window=32768"],
}
KEYS = {f"{name}_API_KEY": "sk-contract-0123456789" for name in ("DEEPSEEK", "ANTHROPIC", "OPENAI", "ZAI")}
# Every complete reply has 100 tokens in, of which 60 from the cache, and 7 out.
COMPLETE = {"input": 40, "cache_read": 60, "cache_write": 0, "output": 7}


@dataclass(frozen=True)
class Raw(Reply):
    status: int = 200
    body: str = ""


def sse(*events):
    named = [f"event: {each['type']}\n" if isinstance(each, dict) and "type" in each else "" for each in events]
    data = [each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in events]
    return Raw(body="".join(f"{name}data: {each}\n\n" for name, each in zip(named, data, strict=True)))


def refusal(status, message, **error):
    return Raw(status=status, body=json.dumps({"error": {"message": message, **error}}, ensure_ascii=False))


def messages(stop="end_turn", error=None):
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
    start = [
        {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}},
        {"type": "ping"},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "fine"}},
    ]
    if error:
        return sse(*start, {"type": "error", "error": {"type": error, "message": "It went wrong"}})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 7}}
    return sse(*start, {"type": "content_block_stop", "index": 0}, end, {"type": "message_stop"})


def chunks(finish="stop", error=None):
    first = {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "fine"}}]}
    if error:
        return sse(first, {"error": error})
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    return sse(first, last, {"choices": [], "usage": usage}, "[DONE]")


def responses(status="completed", item=None, **more):
    text = {"type": "output_text", "text": "fine", "annotations": []}
    item = item or {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 7}
    return sse(
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{status}", "response": {"status": status, "output": [item], "usage": usage, **more}},
    )


FINE = {"deepseek": messages(), "anthropic": messages(), "responses": responses()}
QUOTA = "You exceeded your current quota, please check your plan and billing details."
DROPPED = Raw(body=chunks().body.partition("\n\n")[0] + "\n\n")

# A first answer after which the call is tried again, and the input tokens that it has cost. None means estimated.
PASSING = {
    "deepseek": {
        "rate": (refusal(429, "Rate Limit Reached", type="rate_limit_error"), 0),
        "server": (refusal(500, "Server Error"), 0),
        "busy": (refusal(503, "Server Overloaded"), 0),
        "busy-in-stream": (messages(error="overloaded_error"), 100),
    },
    "anthropic": {
        "rate": (refusal(429, "This request would exceed your rate limit", type="rate_limit_error"), 0),
        "busy": (refusal(529, "Overloaded", type="overloaded_error"), 0),
        "busy-in-stream": (messages(error="overloaded_error"), 100),
        "server-in-stream": (messages(error="api_error"), 100),
    },
    "openai": {
        "rate": (refusal(429, "Rate limit reached for gpt-5.2: Limit 401, Used 400", code="rate_limit_exceeded"), 0),
        "busy": (refusal(503, "The engine is currently overloaded, please try again later"), 0),
        "server-in-stream": (chunks(error={"message": "Sorry, request 401 failed", "type": "server_error"}), None),
        "dropped": (DROPPED, None),
    },
    "responses": {
        "failed": (responses("failed", error={"code": "server_error", "message": "It went wrong"}), 100),
        "rate-in-stream": (sse({"type": "error", "code": "rate_limit_exceeded", "message": "Slow"}), None),
    },
    "glm": {
        "concurrency": (refusal(429, "您当前使用该API的并发数过高，请降低并发", code="1302"), 0),
        "busy": (refusal(429, "该模型当前访问量过大，请您稍后再试", code="1305"), 0),
        "network": (chunks("network_error"), 100),
    },
    "dashscope": {
        "tokens-a-minute": (refusal(429, f"{QUOTA} See error-code#token-limit", code="insufficient_quota"), 0),
        "allocation": (refusal(429, "Allocated quota exceeded, please increase it.", code="insufficient_quota"), 0),
        "requests-a-minute": (refusal(429, "You have exceeded your request limit.", code="limit_requests"), 0),
    },
    "llama.cpp": {
        "error-line": (Raw(body='error: {"code": 500, "message": "Compute error."}\n\n'), None),
        "loading": (refusal(503, "Loading model", code=503, type="unavailable_error"), 0),
        "server-in-stream": (chunks(error={"code": 500, "message": "Compute error.", "type": "server_error"}), None),
    },
}
# An answer that fails the agent at once, and the tokens that it has cost.
AGENTS = {
    "deepseek": {"cut": (messages("max_tokens"), 107), "content": (refusal(400, "Content Exists Risk"), 0)},
    "anthropic": {"declined": (messages("refusal"), 107), "size": (refusal(413, "Request exceeds the size"), 0)},
    "openai": {"filter": (chunks("content_filter"), 107), "cut": (chunks("length"), 107)},
    "responses": {"cut": (responses("incomplete", incomplete_details={"reason": "max_output_tokens"}), 107)},
    "glm": {"sensitive": (chunks("sensitive"), 107), "content": (refusal(400, "包含不安全或敏感内容", code="1301"), 0)},
    "dashscope": {"content": (refusal(400, "Inappropriate content.", code="data_inspection_failed"), 0)},
    "llama.cpp": {"size": (refusal(400, "the request exceeds the available context size", code=400), 0)},
}
# An answer that stops all work on the model, and a word of the fix.
ACCOUNTS = [
    ("deepseek", refusal(402, "Insufficient Balance"), "Top up"),
    ("deepseek", refusal(400, "Model Not Exist"), "settings"),
    ("anthropic", refusal(400, "Your credit balance is too low", type="invalid_request_error"), "Top up"),
    ("anthropic", refusal(401, "invalid x-api-key", type="authentication_error"), "ANTHROPIC_API_KEY"),
    ("openai", refusal(429, QUOTA, code="insufficient_quota"), "Top up"),
    (
        "openai",
        refusal(400, "Unsupported value: 'temperature' does not support 0.2", code="unsupported_value"),
        "settings",
    ),
    ("glm", refusal(429, "余额不足或无可用资源包,请充值。", code="1113"), "Top up"),
    ("glm", refusal(429, "已达到 5 小时的使用上限", code="1308"), "plan"),
    (
        "dashscope",
        refusal(400, "Access denied, make sure your account is in good standing.", code="Arrearage"),
        "Top up",
    ),
    ("dashscope", refusal(429, "Free allocated quota exceeded.", code="insufficient_quota"), "Top up"),
    ("llama.cpp", refusal(500, "tools param requires --jinja flag", code=500), "settings"),
]


class RawHandler(_Handler):
    def _send(self, _status, _content_type, _parts, reply):
        kind = "text/event-stream" if reply.status == 200 else "application/json"
        super()._send(reply.status, kind, [reply.body.encode()], reply)


class Provider(MockModelServer):
    """Gives the answers that are listed for a task's prompt, in order, and then repeats the last."""

    def __init__(self):
        super().__init__(self._answer)
        self.RequestHandlerClass, self.stream = RawHandler, lambda *_: []
        self.answers, self.calls, self.requests = {}, Counter(), []

    def _answer(self, request):
        self.requests.append(request)
        (name,) = [name for name in self.answers if f"<{name}>" in json.dumps(request.body)]
        self.calls[name] += 1
        return self.answers[name][: self.calls[name]][-1]


@pytest.fixture
def play(project):
    server = Provider()

    def run(provider, answers, *args, code=0, path="", **keys):
        server.answers = answers
        project.pipeline({name: {"prompt": f"<{name}>", "plugins": "none", **keys} for name in answers})
        record = project.run(*MODELS[provider], f"model.base_url={server.url}{path}", *args, code=code, env=KEYS)
        return record["tasks"], server

    yield run
    server.close()


@pytest.mark.parametrize("provider", MODELS)
def test_passing_errors_are_tried_again_and_the_agents_own_are_not(play, provider):
    fine = FINE.get(provider, chunks())
    answers = {name: [first, fine] for name, (first, _) in PASSING[provider].items()}
    answers |= {name: [answer] for name, (answer, _) in AGENTS[provider].items()}
    tasks, server = play(provider, {"plain": [fine], **answers}, code=1)

    assert (tasks["plain"]["tokens"], tasks["plain"]["estimated"], server.calls["plain"]) == (COMPLETE, False, 1)
    for name, (_, lost) in PASSING[provider].items():
        task = tasks[name]
        assert (name, task["error"], task["text"], server.calls[name]) == (name, None, "fine", 2)
        paid = task["tokens"]["input"] + task["tokens"]["cache_read"] - 100
        assert (paid > 0 and task["estimated"]) if lost is None else paid == lost, name
    for name, (_, tokens) in AGENTS[provider].items():
        found = tasks[name]["failure"], server.calls[name], sum(tasks[name]["tokens"].values())
        assert found == ("agent", 1, tokens), tasks[name]["error"]


@pytest.mark.parametrize(
    ("provider", "answer", "fix"), ACCOUNTS, ids=[f"{p}-{n}" for n, (p, *_) in enumerate(ACCOUNTS)]
)
def test_a_refused_account_or_setting_is_not_tried_again_and_blames_no_agent(play, provider, answer, fix):
    tasks, server = play(provider, {"a": [answer]}, code=1, retries=2)
    assert (tasks["a"]["failure"], server.calls["a"], tasks["a"]["calls"]) == ("account", 1, 0)
    assert fix in tasks["a"]["error"]


def test_an_overload_is_waited_out_for_longer_than_another_server_error(play):
    answers = {"busy": [*[refusal(503, "Busy")] * 6, messages()], "broken": [refusal(500, "Broken")]}
    tasks, server = play("deepseek", answers, code=1)
    assert (tasks["busy"]["text"], tasks["broken"]["failure"], server.calls["broken"]) == ("fine", "outage", 6)


def test_the_responses_api_calls_tools_and_gets_their_results(play):
    def call(arguments):
        return responses(
            item={"type": "function_call", "call_id": "c", "name": "submit_result", "arguments": arguments}
        )

    schema = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
    answers = {"a": [call('{"n": "x"}'), call('{"n": 3}')]}
    tasks, server = play("responses", answers, "model.reasoning=low", schema=schema, path="/v1")
    last = server.requests[-1]
    assert (tasks["a"]["data"], last.path, last.body["reasoning"]["effort"]) == ({"n": 3}, "/v1/responses", "low")
    assert "does not fit the schema" in last.body["input"][-1]["output"] and last.body["store"] is False


@pytest.mark.parametrize(
    ("provider", "path", "called"),
    [("anthropic", "/v1", "/v1/messages"), ("openai", "/v1/chat/completions", "/v1/chat/completions")],
)
def test_an_address_may_be_pasted_with_its_path(play, provider, path, called):
    _, server = play(provider, {"a": [FINE.get(provider, chunks())]}, path=path)
    assert server.requests[0].path.partition("?")[0] == called
