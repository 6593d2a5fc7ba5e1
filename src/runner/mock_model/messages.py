"""Requests, and streamed replies in Anthropic's format, which the harness uses for DeepSeek."""

import json
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    body: Json

    @property
    def session(self) -> str:
        return self.headers.get("x-deepseek-harness-session-id", "")

    @property
    def tools(self) -> dict[str, Json]:
        """The schema of each tool's arguments, by the tool's name."""
        declared = [tool.get("function", tool) for tool in self.body.get("tools", [])]
        return {tool["name"]: tool.get("input_schema") or tool.get("parameters", {}) for tool in declared}

    @property
    def tool_results(self) -> list[str]:
        found = []
        for message in self.body["messages"]:
            blocks = message["content"] if isinstance(message["content"], list) else []
            found += [_text(message["content"])] if message["role"] == "tool" else []
            found += [_text(block.get("content", "")) for block in blocks if block["type"] == "tool_result"]
        return found

    def texts_from(self, *roles: str) -> list[str]:
        texts = [_text(self.body.get("system", ""))] if "system" in roles else []
        texts += [_text(message["content"]) for message in self.body["messages"] if message["role"] in roles]
        return [text for text in texts if text]


def _text(content: str | list[Json] | None) -> str:
    return "\n".join(b["text"] for b in content if b["type"] == "text") if isinstance(content, list) else content or ""


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tools: list[tuple[str, Any]] = field(default_factory=list)
    delay: float = 0
    # An HTTP status, or drop, stall, empty or cut.
    fault: int | str | None = None
    retry_after: float | None = None
    error: str = "scripted fault"
    # By token bucket. Without it, a token is counted for every four bytes.
    usage: dict[str, int] | None = None


def calls_and_usage(reply: Reply, request_bytes: int) -> tuple[list[tuple[str, str, str]], dict[str, int]]:
    """Return a reply's tool calls as (id, name, arguments), and its tokens by bucket."""
    calls = [(f"call_{token_hex(6)}", name, json.dumps(args, ensure_ascii=False)) for name, args in reply.tools]
    reply_bytes = len((reply.text + "".join(arguments for *_, arguments in calls)).encode(errors="replace"))
    reported = {"input": request_bytes // 4, "output": reply_bytes // 4 + 1} if reply.usage is None else reply.usage
    return calls, {"input": 0, "cache_read": 0, "cache_write": 0, "output": 0, **reported}


def stream(request: Request, reply: Reply, request_bytes: int) -> list[bytes]:
    events = _anthropic(request, reply, *calls_and_usage(reply, request_bytes))
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def _anthropic(request: Request, reply: Reply, calls: list[tuple[str, str, str]], usage: dict[str, int]) -> list[Json]:
    counts = {
        "input_tokens": usage["input"],
        "cache_read_input_tokens": usage["cache_read"],
        "cache_creation_input_tokens": usage["cache_write"],
        "output_tokens": 0,
    }
    message = {"id": "mock", "type": "message", "role": "assistant", "model": request.body["model"], "content": []}
    events: list[Json] = [{"type": "message_start", "message": {**message, "usage": counts}}]
    blocks: list[tuple[Json, Json]] = []
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}))
    for call_id, name, arguments in calls:
        block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        blocks.append((block, {"type": "input_json_delta", "partial_json": arguments}))
    for index, (block, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    stop = "max_tokens" if reply.fault == "cut" else "tool_use" if calls else "end_turn"
    counts = {"output_tokens": usage["output"]}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": counts})
    return [*events, {"type": "message_stop"}]
