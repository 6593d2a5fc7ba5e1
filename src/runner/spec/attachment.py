"""An entry of a task's `context`."""

from runner.spec.base import Spec


class Attachment(Spec):
    file: str | None = None
    knowledge: str | None = None
    query: str | None = None
    session: str | None = None
