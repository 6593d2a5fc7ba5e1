"""One trace per result: a span for the task, and under it one for each model call and tool call."""

import json
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

from runner.spec.base import digest
from runner.store.records import MAIN_ROLE, Result, RunRecord, Tokens, is_judge
from runner.store.sessionlog import Conversation, ModelCall

PREVIEW_CHARS = 1000
NO_SCORE = "NO_SCORE"
SOURCE = ("CODE", "dsh-runner")


def trace_id(mlflow_run_id: str, result: Result) -> str:
    """Make an id that is the same every time, so that an upload can be repeated, and changes with the scores."""
    scores = {name: [verdict.scorer, verdict.score] for name, verdict in result.scores.items()}
    return f"tr-{digest([mlflow_run_id, result.unit, result.attempt, result.fingerprint, result.status, scores])[:32]}"


@dataclass(frozen=True)
class Span:
    id: str
    parent: str | None
    kind: str
    status: str
    # In MLflow's own JSON form.
    content: dict[str, Any]


@dataclass(frozen=True)
class Feedback:
    name: str
    # A score, or whether a check passed. None if it could not be carried out.
    value: float | bool | None
    reason: str


class Trace:
    def __init__(self, run: RunRecord, run_id: str, result: Result, conversations: dict[str, Conversation]) -> None:
        start = result.started or run.created
        end = max([start + result.seconds, *(call.ended for each in conversations.values() for call in each.calls)])
        # Equal inputs pair traces across runs, so nothing that a sweep varies may be in them.
        inputs = {"task": result.task, **({} if result.key is None else {"item": result.item})}
        outputs = {"text": result.text, **({} if result.data is None else {"data": result.data})}
        self.id, self.name = trace_id(run_id, result), result.unit
        self.start = int(start * 1e9) // 10**6  # rounded as its spans are
        self.duration = int(end * 1e9) // 10**6 - self.start
        self.state = "OK" if result.status == "succeeded" else "ERROR"
        self.request = _preview(result.unit if result.key is None else as_json(result.item))
        self.response = _preview(result.error or result.text)
        self.tokens, self.cost = _usage(result.usage.tokens), result.usage.cost_usd
        self.metadata = {
            "mlflow.sourceRun": run_id,
            "mlflow.trace_schema.version": "3",
            "mlflow.traceInputs": _preview(as_json(inputs)),
            "mlflow.traceOutputs": _preview(as_json(outputs)),
        }
        self.tags = {"runner.scripted": str(run.scripted).lower(), "mlflow.trace.spansLocation": "TRACKING_STORE"}
        self.tags |= {"session": main.id} if (main := conversations.get(MAIN_ROLE)) else {}
        self.tags |= {"cached_from": result.cached.run} if result.cached else {}
        self.feedback = [
            Feedback(f"check/{name}", None if verdict.score is None else verdict.passed, verdict.reason)
            for name, verdict in result.checks.items()
        ]
        self.feedback += [Feedback(name, verdict.score, verdict.reason) for name, verdict in result.scores.items()]
        self.spans: list[Span] = []
        attributes = {"prompt": result.prompt, "skills_loaded": result.skills_loaded, "sources": result.sources}
        root = self._add_span(result.unit, "AGENT", None, (start, end), inputs, outputs, result.error, attributes)
        for role, conversation in conversations.items():
            self._add_conversation(role, conversation.calls, root)

    def _add_conversation(self, role: str, calls: list[ModelCall], parent: str) -> None:
        if role != MAIN_ROLE and calls:
            times = (calls[0].started, calls[-1].ended)
            parent = self._add_span(role, "EVALUATOR" if is_judge(role) else "AGENT", parent, times, None, None)
        for call in calls:
            self._add_model_call(call, parent, counted=not is_judge(role))

    def _add_model_call(self, call: ModelCall, parent: str, *, counted: bool) -> None:
        messages = [{"role": "system" if who == "system" else "user", "content": text} for who, text in call.heard]
        tools = [
            {"id": t.id, "type": "function", "function": {"name": t.name, "arguments": t.arguments}} for t in call.tools
        ]
        message = {"role": "assistant", "content": call.text, **({"tool_calls": tools} if tools else {})}
        attributes = {"mlflow.chat.tokenUsage" if counted else "judge_tokens": _usage(call.tokens), "model": call.model}
        attributes |= {"thinking": call.thinking} if call.thinking else {}
        name, outputs = "compaction" if call.compaction else call.model, {"choices": [{"message": message}]}
        times = (call.started, call.ended)
        self._add_span(name, "CHAT_MODEL", parent, times, {"messages": messages}, outputs, call.error, attributes)
        for tool in call.tools:
            error = tool.result if tool.failed else None
            self._add_span(tool.name, "TOOL", parent, (tool.started, tool.ended), tool.arguments, tool.result, error)

    def _add_span(
        self,
        name: str,
        kind: str,
        parent: str | None,
        times: tuple[float, float],
        inputs: Any,
        outputs: Any,
        error: str | None = None,
        attributes: dict[str, Any] | None = None,
    ) -> str:
        span_id, status = digest([self.id, len(self.spans)])[:16], "ERROR" if error else "OK"
        values = {"mlflow.traceRequestId": self.id, "mlflow.spanType": kind, **(attributes or {})}
        values |= {"mlflow.spanInputs": inputs, "mlflow.spanOutputs": outputs}
        content: dict[str, Any] = {
            "trace_id": _base64_id(self.id.removeprefix("tr-")),
            "span_id": _base64_id(span_id),
            "parent_span_id": parent and _base64_id(parent),
            "name": name,
            "kind": "SPAN_KIND_INTERNAL",
            "start_time_unix_nano": int(times[0] * 1e9),
            "end_time_unix_nano": int(times[1] * 1e9),
            "events": [],
            "status": {"code": f"STATUS_CODE_{status}", "message": error or ""},
            "attributes": {key: as_json(value) for key, value in values.items() if value is not None},
            "links": [],
        }
        self.spans.append(Span(span_id, parent, kind, status, content))
        return span_id


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _base64_id(hex_id: str) -> str:
    return b64encode(bytes.fromhex(hex_id)).decode()


def _preview(text: str) -> str:
    return text[:PREVIEW_CHARS].replace("\0", " ")


def _usage(tokens: Tokens) -> dict[str, int]:
    """Return token counts under MLflow's names. Its input count includes what was cached."""
    return {
        "input_tokens": tokens.total - tokens.output,
        "output_tokens": tokens.output,
        "total_tokens": tokens.total,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
    }
