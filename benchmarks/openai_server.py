"""The mock model server, also in OpenAI's format, for peers and for tests of other providers."""

import json

from runner.mock_model import messages
from runner.mock_model.messages import Json, Reply, Request
from runner.mock_model.server import MockModelServer


class BothFormatsServer(MockModelServer):
    @staticmethod
    def stream(request: Request, reply: Reply, request_bytes: int) -> list[bytes]:
        if not request.path.endswith("/chat/completions"):
            return messages.stream(request, reply, request_bytes)
        chunks = _openai(request, reply, *messages.calls_and_usage(reply, request_bytes))
        return [f"data: {line}\n\n".encode() for line in (*map(json.dumps, chunks), "[DONE]")]


def _openai(request: Request, reply: Reply, calls: list[tuple[str, str, str]], usage: dict[str, int]) -> list[Json]:
    delta: Json = {"role": "assistant", "content": reply.text}
    if calls:
        delta["tool_calls"] = [
            {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, (call_id, name, arguments) in enumerate(calls)
        ]
    prompt_tokens = usage["input"] + usage["cache_read"]
    counts = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": usage["output"],
        "total_tokens": prompt_tokens + usage["output"],
        "prompt_tokens_details": {"cached_tokens": usage["cache_read"]},
    }
    stop = "length" if reply.fault == "cut" else "tool_calls" if calls else "stop"
    chunk = {"id": "mock", "object": "chat.completion.chunk", "created": 0, "model": request.body["model"]}
    return [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
        {**chunk, "choices": [], "usage": counts},
    ]
