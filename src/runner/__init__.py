"""Repeatable DeepSeek Harness agent pipelines. `runner.run` and `runner.run_many` are the Python API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import run, run_many
    from runner.errors import UserError

__all__ = ["UserError", "run", "run_many"]


def __getattr__(name: str) -> Any:
    # Lazy, because worker processes import this package and need none of the engine.
    if name not in __all__:
        raise AttributeError(name)
    from importlib import import_module

    return getattr(import_module("runner.errors" if name == "UserError" else "runner.api"), name)
