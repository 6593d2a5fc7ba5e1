"""One trace per result: a span for the task, and under it one for each model call and tool call."""

import json
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

from runner.spec.base import digest
from runner.spec.run import RunSpec
from runner.store.records import MAIN_ROLE, Result, RunRecord, Tokens, Usage, is_judge
from runner.store.sessionlog import Conversation, ModelCall
from runner.tracking.charges import UNKNOWN, Charge, Unmatched

PREVIEW_CHARS, MAX_SESSION_CHARS = 1000, 250
NO_SCORE = "NO_SCORE"
SOURCE = ("CODE", "dsh-runner")
RUN_KEY, SESSION_KEY = "mlflow.sourceRun", "mlflow.trace.session"
MODEL, PROVIDER, COST = "mlflow.llm.model", "mlflow.llm.provider", "mlflow.llm.cost"
# Every trace of the runner's has this tag, and one that the user has added to a run does not.
OWN_TAG = "runner.scripted"
# A store adds this tag to a trace whose spans it reads from its database.
SPANS_IN_STORE = {"mlflow.trace.spansLocation": "TRACKING_STORE"}
_ENCODER = json.JSONEncoder(ensure_ascii=False)
Times = tuple[float, float]


def trace_id(mlflow_run_id: str, result: Result, charges: list[Charge]) -> str:
    """Make an id that is the same every time, so that an upload can be repeated, and changes with the scores."""
    scores = {name: [verdict.scorer, verdict.score] for name, verdict in result.scores.items()}
    facts = [mlflow_run_id, result.unit, result.attempt, result.fingerprint, result.status, scores]
    # A judge that fails again changes nothing but the bill.
    own = digest([*facts, len(charges)] if result.unscored else facts)
    # With a shared start, a run's traces lie together in a database's indexes, and far fewer pages are rewritten.
    return f"tr-{digest(mlflow_run_id)[:3]}{own[:29]}"


@dataclass(frozen=True)
class Span:
    id: str
    parent: str | None
    kind: str
    status: str
    # In MLflow's own JSON form.
    content: dict[str, Any]
    # What the Dashboard adds up.
    model: str | None
    provider: str | None
    cost: float | None


@dataclass(frozen=True)
class Feedback:
    name: str
    # A score, or whether a check passed. None if it could not be carried out.
    value: float | bool | None
    reason: str


@dataclass(frozen=True)
class Work:
    """A result, with what this run has logged and was billed for it, and the same for each of its parts."""

    result: Result
    conversations: dict[str, Conversation]
    charges: list[Charge]
    parts: list[Work]

    @property
    def all_charges(self) -> list[Charge]:
        return [*self.charges, *(charge for part in self.parts for charge in part.all_charges)]

    def times(self, otherwise: float) -> Times:
        """Cover every span inside it, or MLflow would widen it."""
        began, calls = self.result.started or otherwise, [c for each in self.conversations.values() for c in each.calls]
        steps = [(began, began + self.result.seconds), *(part.times(began) for part in self.parts)]
        steps += [(call.started, call.ended) for call in calls]
        steps += [(tool.started, tool.ended) for call in calls for tool in call.tools]
        return min(started for started, _ in steps), max(ended for _, ended in steps)


class Trace:
    """It counts all that its unit was billed in this run, for judges and earlier attempts too, and nothing else."""

    def __init__(self, run: RunRecord, run_id: str, work: Work, spec: RunSpec | None) -> None:
        result, conversations, charges = work.result, work.conversations, work.all_charges
        message = spec.inputs.get("message") if spec and run.session else None
        self._providers = {agent.model.id: agent.model.provider for agent in spec.agents.values()} if spec else {}
        start, end = work.times(run.created)
        # Equal inputs pair traces across runs, so nothing that a sweep varies may be in them.
        inputs: dict[str, Any] = {"task": result.task, **({} if result.key is None else {"item": result.item})}
        outputs: dict[str, Any] = {"text": result.text, **({} if result.data is None else {"data": result.data})}
        if message is not None:
            inputs = {"messages": [{"role": "user", "content": message}]}
            outputs = {"choices": [{"message": {"role": "assistant", "content": result.text}}]}
        self.id, self.name = trace_id(run_id, result, charges), result.unit
        self.start = int(start * 1e9) // 10**6  # rounded as its spans are
        self.duration = int(end * 1e9) // 10**6 - self.start
        self.state = "OK" if result.status == "succeeded" else "ERROR"
        self.request = _preview(message or (result.unit if result.key is None else as_json(result.item)))
        self.response = _preview(result.error or result.text)
        billed = Usage.sum(charge.usage for charge in charges)
        self.tokens, self.cost = _usage(billed.tokens), billed.cost_usd
        self.metadata = {
            RUN_KEY: run_id,
            "mlflow.trace_schema.version": "3",
            "mlflow.traceInputs": _preview(as_json(inputs)),
            "mlflow.traceOutputs": _preview(as_json(outputs)),
        }
        self.metadata |= {SESSION_KEY: run.session[:MAX_SESSION_CHARS]} if run.session else {}
        self.tags = {OWN_TAG: str(run.scripted).lower()}
        self.tags |= {"session": main.id} if (main := conversations.get(MAIN_ROLE)) else {}
        self.tags |= {"cached_from": result.cached.run} if result.cached else {}
        self.feedback = [
            Feedback(f"check/{name}", None if verdict.score is None else verdict.passed, verdict.reason)
            for name, verdict in result.checks.items()
        ]
        self.feedback += [Feedback(name, verdict.score, verdict.reason) for name, verdict in result.scores.items()]
        self.spans: list[Span] = []
        self._add_work(work, result.unit, None, (start, end), inputs, outputs)

    def _add_work(self, work: Work, name: str, parent: str | None, times: Times, inputs: Any, outputs: Any) -> None:
        result, start, unmatched = work.result, times[0], Unmatched(work.charges)
        attributes = {"prompt": result.prompt, "skills_loaded": result.skills_loaded, "sources": result.sources}
        root = self._add_span(
            name, "CHAIN" if work.parts else "AGENT", parent, times, inputs, outputs, result.error, attributes
        )
        for part in work.parts:
            own, said = (
                part.result.unit.removeprefix(f"{result.unit}/"),
                part.result.model_dump(include={"text", "data"}),
            )
            self._add_work(part, own, root, part.times(start), {"prompt": part.result.prompt}, said)
        for role, conversation in work.conversations.items():
            self._add_conversation(role, conversation.calls, root, unmatched)
        # Earlier attempts and judges, embeddings, and calls whose usage was estimated.
        for group in unmatched.groups():
            about = {"role": group[0].role, "calls": len(group), **self._billing(group)}
            self._add_span(f"other calls ({group[0].role})", "LLM", root, (start, start), None, None, None, about)

    def _add_conversation(self, role: str, calls: list[ModelCall], parent: str, unmatched: Unmatched) -> None:
        if role != MAIN_ROLE and calls:
            times = (calls[0].started, calls[-1].ended)
            parent = self._add_span(role, "EVALUATOR" if is_judge(role) else "AGENT", parent, times, None, None)
        for call in calls:
            self._add_model_call(call, parent, unmatched.take(role, call))

    def _add_model_call(self, call: ModelCall, parent: str, charge: Charge | None) -> None:
        messages = [{"role": "system" if who == "system" else "user", "content": text} for who, text in call.heard]
        tools = [
            {"id": t.id, "type": "function", "function": {"name": t.name, "arguments": t.arguments}} for t in call.tools
        ]
        message = {"role": "assistant", "content": call.text, **({"tool_calls": tools} if tools else {})}
        attributes = {"model": call.model, **(self._billing([charge]) if charge else {})}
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
        times: Times,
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
        billing = values.get(MODEL), values.get(PROVIDER), values.get(COST, {}).get("total_cost")
        self.spans.append(Span(span_id, parent, kind, status, content, *billing))
        return span_id

    def _billing(self, charges: list[Charge]) -> dict[str, Any]:
        """Return the attributes of a span that stands for these calls to one model."""
        first, usage = charges[0], Usage.sum(charge.usage for charge in charges)
        return {
            "mlflow.chat.tokenUsage": _usage(usage.tokens),
            MODEL: f"{first.model} (judge)" if first.is_judge else first.model,
            PROVIDER: self._providers.get(first.model, UNKNOWN),
            # Empty and not absent when the price is unknown, or a server would guess one from the model's name.
            COST: {} if usage.cost_usd is None else {"total_cost": usage.cost_usd},
        }


def as_json(value: Any) -> str:
    return _ENCODER.encode(value)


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
