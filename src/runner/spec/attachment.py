"""An entry of a task's `context`."""

from typing import Self

from pydantic import Field, model_validator

from runner.spec.base import Spec

PASSAGES = 8
MAX_PASSAGES = 50


class Attachment(Spec):
    file: str | None = Field(None, min_length=1)
    knowledge: str | None = Field(None, min_length=1)
    # By default, the task's prompt.
    query: str | None = None
    passages: int = Field(PASSAGES, ge=1, le=MAX_PASSAGES)
    session: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(each is not None for each in (self.file, self.knowledge, self.session)) != 1:
            raise ValueError("an entry has exactly one of file, knowledge and session.")
        if self.knowledge is None and (self.query is not None or self.passages != PASSAGES):
            raise ValueError("`query` and `passages` go with `knowledge`.")
        return self


def passages_each(bases: int) -> int:
    """Return how many passages each base gives when one question goes to several."""
    return max(3, min(PASSAGES, 2 * PASSAGES // bases))
