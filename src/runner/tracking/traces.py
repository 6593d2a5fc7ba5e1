"""One trace per result: a span for the task, and under it one for each model call and tool call."""

import json
from typing import Any

from mlflow.entities import AssessmentError, AssessmentSource, Feedback, Span, TraceInfo, TraceLocation, TraceState

from runner.spec.base import digest
from runner.store.records import MAIN_ROLE, Result, Tokens, is_judge
from runner.store.sessionlog import Conversation, ModelCall

PREVIEW = 1000


def trace_id(mlflow_run_id: str, result: Result) -> str:
    """The same every time, so that an upload can be repeated."""
    return f"tr-{digest([mlflow_run_id, result.unit, result.attempt, result.fingerprint, result.status])[:32]}"


class Trace:
    def __init__(
        self, mlflow_run_id: str, result: Result, conversations: dict[str, Conversation], start: float
    ) -> None:
        self.id = trace_id(mlflow_run_id, result)
        self.spans: list[Span] = []
        self._run_id = mlflow_run_id
        self._result = result
        self._conversations = conversations
        self._start = result.started or start
        calls = [call for conversation in conversations.values() for call in conversation.calls]
        self._end = max([self._start + result.seconds, *(call.ended for call in calls)])
        # Equal inputs pair traces across runs, so nothing that a sweep varies may be in them.
        self._inputs = {"task": result.task, **({} if result.key is None else {"item": result.item})}
        self._outputs = {"text": result.text, **({} if result.data is None else {"data": result.data})}
        attributes = {"prompt": result.prompt, "skills_loaded": result.skills_loaded, "sources": result.sources}
        whole = (self._start, self._end)
        root = self._span(result.unit, "AGENT", None, whole, self._inputs, self._outputs, result.error, attributes)
        for role, conversation in conversations.items():
            parent = root
            if role != MAIN_ROLE and conversation.calls:
                times = (conversation.calls[0].started, conversation.calls[-1].ended)
                parent = self._span(role, "EVALUATOR" if is_judge(role) else "AGENT", root, times, None, None)
            for call in conversation.calls:
                self._model_call(call, parent, counted=not is_judge(role))

    def _model_call(self, call: ModelCall, parent: str, *, counted: bool) -> None:
        heard = [{"role": "system" if who == "system" else "user", "content": text} for who, text in call.heard]
        tools = [
            {"id": t.id, "type": "function", "function": {"name": t.name, "arguments": t.arguments}} for t in call.tools
        ]
        message = {"role": "assistant", "content": call.text, **({"tool_calls": tools} if tools else {})}
        attributes = {"mlflow.chat.tokenUsage" if counted else "judge_tokens": _usage(call.tokens), "model": call.model}
        attributes |= {"thinking": call.thinking} if call.thinking else {}
        name, outputs = "compaction" if call.compaction else call.model, {"choices": [{"message": message}]}
        self._span(
            name, "CHAT_MODEL", parent, (call.started, call.ended), {"messages": heard}, outputs, call.error, attributes
        )
        for tool in call.tools:
            error = tool.result if tool.failed else None
            self._span(tool.name, "TOOL", parent, (tool.started, tool.ended), tool.arguments, tool.result, error)

    def _span(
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
        span_id = digest([self.id, len(self.spans)])[:16]
        values = {"mlflow.traceRequestId": self.id, "mlflow.spanType": kind, **(attributes or {})}
        values |= {"mlflow.spanInputs": inputs, "mlflow.spanOutputs": outputs}
        fields = {
            "name": name,
            "trace_id": self.id,
            "span_id": span_id,
            "parent_span_id": parent,
            "start_time_unix_nano": int(times[0] * 1e9),
            "end_time_unix_nano": int(times[1] * 1e9),
            "status": {"code": "ERROR" if error else "OK", "message": error or ""},
            "attributes": {key: _json(value) for key, value in values.items() if value is not None},
        }
        self.spans.append(Span.from_dict(fields))
        return span_id

    def info(self, experiment_id: str, run_tags: dict[str, str]) -> TraceInfo:
        result = self._result
        metadata = {
            "mlflow.sourceRun": self._run_id,
            "mlflow.trace_schema.version": "3",
            "mlflow.traceInputs": _json(self._inputs)[:PREVIEW],
            "mlflow.traceOutputs": _json(self._outputs)[:PREVIEW],
            "mlflow.trace.tokenUsage": _json(_usage(result.usage.tokens)),
        }
        if result.usage.cost_usd is not None:
            metadata["mlflow.trace.cost"] = _json({"total_cost": result.usage.cost_usd})
        tags = {**run_tags, "mlflow.traceName": result.unit, "mlflow.trace.spansLocation": "TRACKING_STORE"}
        tags |= {"session": main.id} if (main := self._conversations.get(MAIN_ROLE)) else {}
        tags |= {"cached_from": result.cached.run} if result.cached else {}
        return TraceInfo(
            trace_id=self.id,
            trace_location=TraceLocation.from_experiment_id(experiment_id),
            request_time=int(self._start * 1000),
            execution_duration=int((self._end - self._start) * 1000),
            state=TraceState.OK if result.status == "succeeded" else TraceState.ERROR,
            request_preview=(result.unit if result.key is None else _json(result.item))[:PREVIEW],
            response_preview=(result.error or result.text)[:PREVIEW],
            trace_metadata=metadata,
            tags=tags,
            assessments=self._feedback(),
        )

    def _feedback(self) -> list[Any]:
        verdicts = {**{f"check/{name}": v for name, v in self._result.checks.items()}, **self._result.scores}
        return [
            Feedback(
                name=name,
                value=verdict.score if name in self._result.scores or verdict.score is None else verdict.passed,
                error=AssessmentError("NO_SCORE", verdict.reason) if verdict.score is None else None,
                rationale=verdict.reason or None,
                source=AssessmentSource("CODE", "dsh-runner"),
                trace_id=self.id,
            )
            for name, verdict in verdicts.items()
        ]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _usage(tokens: Tokens) -> dict[str, int]:
    """MLflow's input count includes what was cached."""
    return {
        "input_tokens": tokens.total - tokens.output,
        "output_tokens": tokens.output,
        "total_tokens": tokens.total,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
    }
