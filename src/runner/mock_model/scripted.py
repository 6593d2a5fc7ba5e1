"""The replies of `model=demo`: a user's script, or else the least that satisfies the task."""

from collections.abc import Iterator, Sequence
from typing import Any

from runner.graph.schemas import SUBMIT_TOOL
from runner.graph.templates import Variables, evaluate, render, render_data
from runner.mock_model.messages import Reply, Request
from runner.spec.script import Script, Step
from runner.workers import run_blocking

NOTICE = "(Scripted reply from model=demo. No model was called.)"


def steps_for(script: Script, task: str, role: str | None) -> tuple[Step, ...]:
    names = [f"{task}.{role}", f"*.{role}"] if role else [task, "*"]
    return next((script[name] for name in names if name in script), ())


class Scripted:
    """Answers one conversation, a step per model call."""

    def __init__(
        self, steps: Sequence[Step], variables: Variables, outputs: Sequence[str] = (), given: int = 0
    ) -> None:
        """`given` is how many replies an earlier attempt has had from it."""
        self._given = given
        self._steps: Iterator[Step] = iter(steps)
        self._variables = variables
        self._unwritten = [] if steps or given else list(outputs)
        self._submitted = bool(steps)

    def __call__(self, request: Request) -> Reply:
        if "x-deepseek-harness-compact" in request.headers:
            return Reply(NOTICE)
        results = request.tool_results
        latest = {"result": results[-1] if results else "", "messages": request.texts_from("user")}
        variables = {**self._variables, **latest}
        for step in self._steps:
            if step.when is None or run_blocking(evaluate(step.when, variables)):
                if not self._given:
                    return _reply(step, variables)
                self._given -= step.fault is None
        return self._default_reply(request)

    def _default_reply(self, request: Request) -> Reply:
        if self._unwritten and "write" in request.tools:
            paths, self._unwritten = self._unwritten, []
            return Reply(tools=[("write", {"file_path": path, "content": f"{NOTICE}\n"}) for path in paths])
        if SUBMIT_TOOL in request.tools and not self._submitted:
            self._submitted = True
            schema = request.tools[SUBMIT_TOOL]
            return Reply(tools=[(SUBMIT_TOOL, _example(schema, schema))])
        return Reply(NOTICE)


def _reply(step: Step, variables: Variables) -> Reply:
    return Reply(
        text=run_blocking(render(step.text or "", variables)),
        tools=[(step.tool, run_blocking(render_data(step.args, variables)))] if step.tool else [],
        delay=step.delay,
        fault=step.fault,
        retry_after=step.retry_after,
        usage=None if step.usage is None else {str(bucket): count for bucket, count in step.usage.items()},
    )


def _example(schema: Any, root: dict[str, Any], depth: int = 0) -> Any:
    """Return a simple value that fits the schema. A pattern or other fine rules need a script."""
    if not isinstance(schema, dict) or depth > 8:
        return None
    if "$ref" in schema:
        *_, section, name = f"/{schema['$ref']}".split("/")
        return _example(root.get(section, {}).get(name), root, depth + 1)
    if choices := [schema["const"]] if "const" in schema else schema.get("enum") or schema.get("examples"):
        return choices[0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _example(options[0], root, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {name: _example(each, root, depth + 1) for name, each in schema.get("properties", {}).items()}
        case "array":
            return [_example(schema.get("items", {}), root, depth + 1)] * (schema.get("minItems") or 1)
        case "integer" | "number":
            return min(max(1, schema.get("minimum", 1)), schema.get("maximum", float("inf")))
        case "string":
            return "scripted".ljust(schema.get("minLength", 0), ".")[: schema.get("maxLength")]
    return True if kind == "boolean" else None
