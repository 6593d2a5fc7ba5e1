"""The top-level keys that say where a sweep runs and what it is after."""

from runner.spec.base import Spec


class SweepSettings(Spec):
    objective: str | None = None
