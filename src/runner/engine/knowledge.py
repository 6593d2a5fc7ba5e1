"""Knowledge bases as a task meets them."""

from runner.engine.unit import Attempt, Unit
from runner.harness.session import Tool


def knowledge_tools(attempt: Attempt) -> list[Tool]:
    return []


def outside_state(unit: Unit) -> list[str]:
    """Hashes of the knowledge bases and sessions that the task can read, for its fingerprint."""
    return []
