"""Gets an answer out of a session: its last words, or data handed in through `submit_result`."""

from typing import Any

from runner.errors import TaskError
from runner.graph.schemas import Schema, as_parameters, is_object, violations
from runner.graph.templates import as_text
from runner.harness.session import Session, Tool

TOOL = "submit_result"
MOST_REJECTIONS = 3
REMINDERS = 1
REQUEST = f"When the work is done, hand in the result by calling `{TOOL}`. That ends your turn."


class GaveUp(Exception):
    """Not a TaskError, which would go back to the model as one more rejection."""


class Submission:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._accepted: list[Any] = []
        self._rejections = 0
        self.tool = Tool(TOOL, "Hand in the final result. Call it last.", as_parameters(schema), self._take, True)

    async def _take(self, arguments: Any) -> str:
        wrapped = not is_object(self._schema)
        data = arguments.get("result") if wrapped else arguments
        if problems := violations(self._schema, data):
            self._rejections += 1
            if self._rejections > MOST_REJECTIONS:
                raise GaveUp(f"the result broke the schema {self._rejections} times. Last: {'; '.join(problems)}")
            raise TaskError("The result does not fit the schema. Fix these and call again:\n" + "\n".join(problems))
        self._accepted.append(data)
        return "Accepted."

    async def ask(self, session: Session, prompt: str, max_steps: int) -> tuple[str, Any]:
        """The agent's words and its data."""
        self._accepted, self._rejections = [], 0
        for message in (
            f"{prompt.rstrip()}\n\n{REQUEST}",
            *[f"You have not called `{TOOL}`. Call it now."] * REMINDERS,
        ):
            try:
                text = await session.turn(message, max_steps)
            except GaveUp as error:
                raise TaskError(str(error)) from None
            if self._accepted:
                return text.strip() or as_text(self._accepted[-1]), self._accepted[-1]
        raise TaskError(f"the agent never handed in a valid result through {TOOL}.")
