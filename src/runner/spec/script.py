"""What the scripted model says."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, model_validator

from runner.spec.base import Expression, Spec


class Step(Spec):
    """One reply to one model call."""

    text: str | None = None
    tool: str | None = None
    args: dict[str, Any] = {}
    fault: Literal["drop", "stall", "empty", "cut"] | int | None = None
    retry_after: NonNegativeFloat | None = None
    delay: NonNegativeFloat = 0
    usage: dict[Literal["input", "cache_read", "cache_write", "output"], NonNegativeInt] | None = None
    when: Expression | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.text is None and self.tool is None and self.fault is None:
            raise ValueError("a step needs `text`, `tool` or `fault`.")
        if isinstance(self.fault, int) and not 400 <= self.fault < 600:
            raise ValueError("a fault is an HTTP status from 400 to 599, or drop, stall, empty or cut.")
        return self


# `TASK`, `TASK.ROLE` or `*` -> the replies in order.
Script = dict[str, tuple[Step, ...]]
