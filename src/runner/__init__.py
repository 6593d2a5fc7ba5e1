"""Repeatable DeepSeek Harness agent pipelines. `run`, `run_many` and `compare` are the Python API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import compare, run, run_many
    from runner.errors import UserError

__all__ = ["UserError", "compare", "run", "run_many"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Lazy, because worker processes import this package and need none of the engine.
    if name not in __all__:
        raise AttributeError(name)
    from importlib import import_module

    return getattr(import_module("runner.errors" if name == "UserError" else "runner.api"), name)
