"""Gets an answer out of a session: its last words, or data handed in through `submit_result`."""

from typing import Any

from runner import workers
from runner.errors import CheckError, TaskError
from runner.graph.schemas import SUBMIT_TOOL, Schema, as_parameters, is_object, violations
from runner.graph.templates import as_text, check_depth
from runner.harness.session import Session, Tool, Unfinished

MAX_REJECTIONS = 3
REMINDERS = 1
REQUEST = f"Hand in your final result by calling `{SUBMIT_TOOL}`. That ends your turn."


class TooManyRejections(Exception):
    """Not a TaskError, which would go back to the model as one more rejection."""


class Submission:
    def __init__(self, schema: Schema, *, is_trusted: bool = False) -> None:
        """Unless the schema `is_trusted`, data is checked in a worker, since that may never end."""
        self._schema = schema
        self._is_trusted = is_trusted
        self._accepted: list[Any] = []
        self._rejections = 0
        self.tool = Tool(
            SUBMIT_TOOL, "Hand in the final result. Call it last.", as_parameters(schema), self._take, True
        )

    async def _take(self, arguments: Any) -> str:
        wrapped = not is_object(self._schema)
        data = arguments.get("result") if wrapped else arguments
        if problems := await self._violations(data):
            self._rejections += 1
            if self._rejections > MAX_REJECTIONS:
                raise TooManyRejections(
                    f"the result broke the schema {self._rejections} times. Last: {'; '.join(problems)}"
                )
            raise TaskError("The result does not fit the schema. Fix these and call again:\n" + "\n".join(problems))
        self._accepted.append(data)
        return "Accepted."

    async def _violations(self, data: Any) -> list[str]:
        try:
            check_depth(data)
        except TaskError as error:
            return [str(error)]
        if self._is_trusted:
            return violations(self._schema, data)
        try:
            return await workers.call(violations, self._schema, data)
        except TaskError as error:
            raise CheckError(f"the result could not be checked against the schema: {error}") from error

    async def ask(self, session: Session, prompt: str | Unfinished, max_steps: int) -> tuple[str, Any]:
        """Return the agent's words and its data."""
        self._accepted, self._rejections = [], 0
        reminders = [f"You have not called `{SUBMIT_TOOL}`. Call it now."] * REMINDERS
        for message in (f"{prompt.rstrip()}\n\n{REQUEST}" if isinstance(prompt, str) else prompt, *reminders):
            try:
                text = await session.turn(message, max_steps)
            except TooManyRejections as error:
                raise TaskError(str(error)) from None
            if self._accepted:
                return text.strip() or as_text(self._accepted[-1]), self._accepted[-1]
        raise TaskError(f"the agent never handed in a valid result through {SUBMIT_TOOL}.")
