"""The types of value that tasks and checks take."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field


def _name(name: str) -> str:
    if not re.fullmatch(r"\w+(-\w+)*", name) or len(name.encode()) > 120:
        raise ValueError(f"'{name}' cannot be a name. Use up to 40 letters, digits, '_' and '-'.")
    return name


def inside_workspace(path: str) -> str:
    clean = PurePosixPath(path)
    if clean.is_absolute() or ".." in clean.parts or not path or "\0" in path:
        raise ValueError(f"'{path}' must be a relative path inside the workspace.")
    if any("**" in part and part != "**" for part in clean.parts):
        raise ValueError(f"in '{path}', ** must be a whole folder name, as in **/*.md.")
    return str(clean)


def _argv(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("write a list, one element per argument: [python, test.py]. For a shell: [sh, -c, '...'].")
    # `[true]` is the command of that name.
    return (
        [str(part).lower() if isinstance(part, bool) else part for part in value] if isinstance(value, list) else value
    )


def _function(target: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", target):
        raise ValueError("write it as module:function, such as scripts.stats:summarise.")
    return target


def _expression(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    wrapped = re.fullmatch(r"\s*\{\{((?:(?!\}\}).)*)\}\}\s*", value, re.DOTALL) if isinstance(value, str) else None
    return wrapped[1].strip() if wrapped else value


Name = Annotated[str, AfterValidator(_name)]
WorkspacePath = Annotated[str, AfterValidator(inside_workspace)]
Argv = Annotated[tuple[str, ...], BeforeValidator(_argv), Field(min_length=1)]
Function = Annotated[str, AfterValidator(_function)]
Expression = Annotated[str, BeforeValidator(_expression)]
