"""`match`: the answer that the reply gives is the expected text, number or choice."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from runner.engine.checks import Work
from runner.errors import TaskError, unknown
from runner.graph.number_filters import MissingValue
from runner.graph.templates import Reference, as_text, evaluate, is_template, references, render_data
from runner.scoring import match_choice, match_number, match_text
from runner.spec.base import Expression
from runner.spec.task import Check
from runner.store.records import Verdict

# Each kind, and what an expected answer of that kind is.
KINDS = {"text": "text", "number": "a number", "choice": "a choice, such as B or AC"}
SHOWN_CHARS, SHOWN_ANSWERS = 80, 5
Scalar = str | bool | int | float


def _answers(value: Any) -> Any:
    if value == [] or not all(isinstance(each, Scalar) for each in (value if isinstance(value, list) else [value])):
        raise ValueError(
            'write the expected answer, or a list of accepted ones. Quote a template: "{{ item.answer }}".'
        )
    return value


class MatchCheck(Check):
    expression_keys = ("value",)

    match: Annotated[Scalar | list[Scalar], BeforeValidator(_answers)]
    as_: str = Field("text", alias="as")
    value: Expression | None = None

    @model_validator(mode="after")
    def _is_of_its_kind(self) -> Self:
        if not is_template(self.as_):
            try:
                _expected([each for each in _accepted(self.match) if not is_template(each)], self.as_)
            except TaskError as error:
                raise ValueError(str(error)) from error
        return self

    async def evaluate(self, work: Work) -> Verdict:
        written = self.match.strip() if isinstance(self.match, str) else self.match
        if not (accepted := _accepted(await render_data(written, work.variables))):
            reason = f"there is no answer to expect: {as_text(written) or 'match'} is empty"
            return Verdict(score=None, passed=True, reason=reason, failure="check")
        kind = (await work.render(self.as_)).strip()
        value = work.text() if self.value is None else await _look_up(self.value, work)
        is_right, read = compare("" if value is None else as_text(value), accepted, kind)
        source = work.name if value == work.text() else self.value
        found = f"{source} gives " + (read or f"no {'answer' if kind == 'text' else kind}")
        if not work.is_score:  # the reason goes back to the agent
            return Verdict.of(is_right, f"{found}, which is not the expected answer" if read else found)
        more = " or others" if len(accepted) > SHOWN_ANSWERS else ""
        return Verdict.of(is_right, f"{found}; expected {' or '.join(map(_quoted, accepted[:SHOWN_ANSWERS]))}{more}")


def compare(reply: str, accepted: Sequence[str], kind: str) -> tuple[bool, str]:
    """Return whether the reply gives an accepted answer, and what it gives in words, which are empty for none."""
    wanted = _expected(accepted, kind)
    if kind == "text":
        readings = list(match_text.readings(reply, max(map(len, accepted))))
        is_right = any(match_text.is_same(found.value or "", each) for found in readings for each in wanted)
        return is_right, _quoted(readings[-1].text) if readings and readings[-1].text else ""
    reader: Any = match_number if kind == "number" else match_choice
    if not (found := reader.given(reply)):
        return False, ""
    if found.value is None:
        return False, f"{_quoted(found.text)} (not a definite {kind})"
    return any(reader.is_same(found.value, each) for each in wanted), _quoted(found.text)


def _accepted(value: Any) -> list[str]:
    """List the accepted answers as text, without the empty ones."""
    if isinstance(value, list):
        return [text for each in value for text in _accepted(each)]
    return [text] if value is not None and (text := as_text(value).strip()) else []


def _expected(accepted: Sequence[str], kind: str) -> list[Any]:
    if kind not in KINDS:
        raise TaskError(f"as: {unknown('kind', kind, KINDS)}")
    reader: Any = {"text": match_text, "number": match_number, "choice": match_choice}[kind]
    wanted = [reader.expected(each) for each in accepted]
    if None in wanted:
        text = _quoted(accepted[wanted.index(None)])
        raise TaskError(f"the expected answer {text} is not {KINDS[kind]}. Correct it, or change `as`.")
    return wanted


async def _look_up(expression: str, work: Work) -> Any:
    """Evaluate `value`. It is null if the work lacks it, while a mistake in the expression stays an error."""
    variables = {**work.variables, "text": work.text()}
    try:
        return await evaluate(expression, variables)
    except TaskError as error:
        lacking = [each for each in references(f"{{{{ {expression} }}}}") if _lacks(variables, each)]
        schema = work.attempt.unit.task.uses.schema or {}
        is_closed = schema.get("properties") and not schema.keys() & {"additionalProperties", "allOf", "anyOf", "oneOf"}
        for root, *keys in lacking:
            if root != "data":
                raise
            if keys and is_closed and keys[0] not in schema["properties"]:
                raise TaskError(f"value: data: {unknown('key', keys[0], schema['properties'])}") from error
        if lacking or isinstance(error, MissingValue):
            return None
        raise


def _lacks(value: Any, keys: Reference) -> bool:
    for key in keys:
        if not isinstance(value, Mapping):
            break
        value = value.get(key)
    return value is None


def _quoted(text: str) -> str:
    line = " ".join(text[: 4 * SHOWN_CHARS].split())
    return f"'{line}'" if len(line) <= SHOWN_CHARS else f"'{line[: SHOWN_CHARS - 3]}...'"
