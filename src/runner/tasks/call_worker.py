"""Calls one project function: the request is JSON on stdin, and the reply JSON on stdout."""

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def plain(value: Any) -> Any:
    for method in ("model_dump", "tolist", "isoformat", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"the value holds a {type(value).__name__}. Return lists, dicts, text and numbers.")


def call(request: dict[str, Any]) -> Any:
    sys.path[:0] = request["roots"]
    module, name = request["target"].split(":")
    function = getattr(import_module(module), name)
    arguments = request["arguments"]
    if request["offered"]:
        from inspect import signature

        arguments = {k: v for k, v in request["offered"].items() if k in signature(function).parameters} | arguments
    value = function(Path.cwd(), **arguments)
    if hasattr(value, "__await__"):
        import asyncio

        return asyncio.run(value)
    return value


def describe(error: Exception) -> str:
    if type(error).__module__ == "runner.errors":
        return str(error)
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    return f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames[-3:]))}".rstrip()


def main() -> None:
    request = json.load(sys.stdin)
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # the function may print
        try:
            reply.write(json.dumps({"value": call(request)}, default=plain))
        except Exception as error:
            reply.write(json.dumps({"error": describe(error)}))


if __name__ == "__main__":
    main()
