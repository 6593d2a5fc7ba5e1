"""Session logs in the harness's own format: a header line, then one event a line."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.redaction import MASKED, Redactor
from runner.store.files import json_line, read_lines
from runner.store.records import Tokens

Entry = dict[str, Any]
EN_SPACE = "\u2002"
# A log that is cut after one of these holds no message that is still queued.
SETTLED = ("user/message", "assistant/message", "tool/result", "step/end", "turn/end")
# The runner's own keys in a header. An attempt that goes on from another names the first event of their task. A turn
# names its persistent session, and the `log` and number of `events` that come before its own.
FIRST_EVENT, CONVERSATION, EARLIER = "firstOwnEvent", "conversation", "earlier"
# What a transcript or a trace shows of a conversation's tool results in all, and at least of each.
TOOL_CHARS_IN_ALL, MIN_TOOL_CHARS = 250_000, 1000


def append_entries(path: Path, entries: list[Entry], redact: Redactor) -> None:
    with path.open("a", encoding="utf-8", errors="replace") as log:
        log.write("".join(_line(entry, redact) for entry in entries))


def _line(entry: Entry, redact: Redactor) -> str:
    # A reply is logged twice, and its streamed copy may hold a secret in pieces.
    stream = entry.get("data", {}).get("stream") or []
    streamed = "".join(piece for part in stream for piece in part.get("texts") or part.get("args") or [])
    if redact(streamed) != streamed:
        entry = {**entry, "data": {**entry["data"], "stream": []}}
    return json_line(redact.mask_data(entry)) if redact.may_contain_secret(line := json_line(entry)) else line


def read_entries(path: Path, restore: Redactor | None = None) -> list[Entry]:
    """Return a log's header and events. With `restore`, they are as the agent saw them, but for keys."""
    entries = read_lines(path)
    # A second try, as after the runtime died, may be logged below the first.
    start = max((index for index, entry in enumerate(entries) if entry["type"] == "session"), default=0)
    return [restore.restore_data(entry)[0] if restore and MASKED in entry else entry for entry in entries[start:]]


def read_conversation(root: Path, log: str, restore: Redactor) -> list[Entry]:
    """Return a log's events, after those of the earlier turns that it leaves out."""
    logs = [read_entries(root / log, restore)]
    while logs[-1] and (earlier := logs[-1][0].get(EARLIER)):
        logs.append(read_entries(root / earlier["log"], restore))
    events: list[Entry] = []
    for header, *own in filter(None, reversed(logs)):
        events[header.get(EARLIER, {}).get("events", len(events)) :] = own
    return events


def text_of(message: Entry, kind: str = "text") -> str:
    return "".join(block["text"] for block in message["content"] if block["type"] == kind)


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str
    started: float = 0
    ended: float = 0
    result: str | None = None
    failed: bool = False


@dataclass
class ModelCall:
    """One call of the model, with what was said to it since the last one. Times are epoch seconds."""

    heard: list[tuple[str, str]]
    started: float
    ended: float
    model: str = ""
    text: str = ""
    thinking: str = ""
    tools: list[ToolCall] = field(default_factory=list)
    tokens: Tokens = field(default_factory=Tokens)
    error: str | None = None
    cut_off: bool = False
    compaction: bool = False


@dataclass
class Conversation:
    """A log in the shape that people and traces want. What it inherited from a fork or earlier turns is left out."""

    id: str
    cwd: str
    calls: list[ModelCall]

    @classmethod
    def read(cls, path: Path, restore: Redactor | None = None) -> Conversation:
        if not (lines := read_entries(path, restore)):  # a kill or a full disk cut its header short
            return cls("", "", [])
        header, *events = lines
        seeds = [index for index, event in enumerate(events) if event["type"] == "session/end-seed"]
        own = [event for event in events[seeds[-1] + 1 if seeds else 0 :] if event["time"] >= header["createdAt"]]
        own = events[header[FIRST_EVENT] :] if FIRST_EVENT in header else own
        models = [e["data"]["header"]["config"]["model"] for e in events if e["type"] == "request/header"]
        return cls(header["id"], header.get("cwd", ""), _model_calls(own, models[-1] if models else ""))

    def shortened(self) -> Conversation:
        """Return it with the middle of long tool results cut out, if they are long in all. The log has them whole."""
        tools = [tool for call in self.calls for tool in call.tools]
        if sum(len(tool.result or "") for tool in tools) > TOOL_CHARS_IN_ALL:
            half = max(MIN_TOOL_CHARS, TOOL_CHARS_IN_ALL // len(tools)) // 2
            for tool in tools:
                if tool.result and (cut := len(tool.result) - 2 * half) > 100:
                    tool.result = (
                        f"{tool.result[:half]}\n[{cut:,} characters are only in the session log]\n{tool.result[-half:]}"
                    )
        return self

    def transcript(self) -> str:
        parts = []
        for call in self.calls:
            parts += [f"### {who}\n\n{verbatim(text)}" for who, text in call.heard]
            facts = f"{call.model}, {call.tokens.total} tokens, {call.ended - call.started:.1f} s"
            parts.append(f"### {'compaction' if call.compaction else 'assistant'} ({facts})")
            for label, text in (("Thinking:\n\n", call.thinking), ("", call.text), ("Failed:\n\n", call.error)):
                parts += [label + verbatim(text)] if text else []
            for tool in call.tools:
                parts.append(f"Tool call:\n\n{verbatim(f'{tool.name} {tool.arguments}')}")
                parts.append(f"Result ({tool.ended - tool.started:.1f} s):\n\n{verbatim(tool.result or '')}")
        return "\n\n".join(parts) + "\n"


def verbatim(text: str) -> str:
    """Write each line as a code span, so that a model's Markdown or HTML stays text. A code block would not wrap."""
    return "  \n".join(_code_span(line) if line.strip() else "" for line in text.splitlines())


def _code_span(line: str) -> str:
    # MLflow trims a code span, so the indentation goes before it, in spaces that Markdown does not drop.
    text, indent = line.strip(), line[: len(line) - len(line.lstrip())].expandtabs(4)
    ticks, padding = ("`" * (max(map(len, re.findall("`+", text))) + 1), " ") if "`" in text else ("`", "")
    return f"{EN_SPACE * len(indent)}{ticks}{padding}{text}{padding}{ticks}"


def _model_calls(events: list[Entry], model: str) -> list[ModelCall]:
    calls: list[ModelCall] = []
    tools: dict[str, ToolCall] = {}
    heard: list[tuple[str, str]] = []
    started = 0.0
    for event in events:
        kind, data, now = event["type"], event["data"], event["time"] / 1000
        if kind in ("step/start", "compaction/start"):
            started = now
        elif kind == "system/message":
            heard.append(("system", text_of(data["message"])))
        elif kind == "user/message":
            heard.append(("user" if data["source"]["kind"] == "user" else "context", text_of(data)))
        elif kind in ("assistant/message", "assistant/attempt"):
            calls.append(_reply(ModelCall(heard, started, now, model), data))
            tools |= {tool.id: tool for tool in calls[-1].tools}
            heard, started = [], now
        elif kind == "compaction/summary":
            summary = data["summary"] if isinstance(data["summary"], str) else text_of({"content": data["summary"]})
            tokens = Tokens.reported(data.get("usage", {}))
            calls.append(ModelCall([], started or now, now, model, summary, tokens=tokens, compaction=True))
        elif kind == "tool/call" and data["callId"] in tools:
            tools[data["callId"]].started = tools[data["callId"]].ended = now
        elif kind == "tool/result" and (tool := tools.pop(data["message"]["toolCallId"], None)):
            tool.result, tool.failed, tool.ended = text_of(data["message"]), bool(data["message"].get("isError")), now
    return calls


def _reply(call: ModelCall, data: Entry) -> ModelCall:
    chunks = {part["chunk"]["type"]: part["chunk"] for part in data.get("stream", []) if "chunk" in part}
    finish = chunks.get("finish", {}).get("reason", {})
    call.tokens = Tokens.reported(data.get("usage") or chunks.get("usage", {}).get("usage", {}))
    call.cut_off = finish.get("kind") == "max-tokens"
    if message := data.get("message"):
        call.model = call.model or message.get("source", {}).get("model", "")
        call.text, call.thinking = text_of(message), text_of(message, "reasoning")
        for block in message["content"]:
            if block["type"] == "tool-call":
                arguments = _readable(block["arguments"])
                call.tools.append(ToolCall(block["id"], block["name"], arguments, call.ended, call.ended))
    else:
        call.error = finish.get("failure", {}).get("message", "stopped")
    return call


def _readable(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), ensure_ascii=False)
    except ValueError, RecursionError:
        return arguments
