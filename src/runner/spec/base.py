"""What all specs share: their base class, and the types of their values."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from runner.errors import UserError, unknown

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    model_config |= ConfigDict(coerce_numbers_to_str=True, serialize_by_alias=True)

    # Keys of its base class that a subclass does not take.
    unsupported_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def known_keys(cls) -> set[str]:
        return {field.alias or name for name, field in cls.model_fields.items()} - {*cls.unsupported_keys}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in sorted(data.keys() - cls.known_keys(), key=str):
                raise ValueError(unknown("key", str(key), cls.known_keys()))
            # A key whose entries are commented out is as good as absent.
            return {key: value for key, value in data.items() if value is not None}
        return data

    def plain(self, *, exclude: set[str] | None = None) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude=exclude)


def validate[SpecT: BaseModel](kind: type[SpecT], data: Any, source: str, prefix: str = "") -> SpecT:
    """Build a spec, or say which key of `source` is wrong."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        # Of a union's complaints, the deepest is about the form that the user meant.
        problem = max(error.errors(), key=lambda each: (each["type"] == "value_error", len(each["loc"])))
        steps = [
            step
            for step in map(str, problem["loc"])
            if not re.search(r"\[|^(str|int|float|bool|Dataset|FileText|Pipeline)$", step)
        ]
        key = ".".join(filter(None, [prefix, *steps]))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            message = "this key is required."
        elif problem["type"] in ("model_type", "dict_type"):
            message = "write this as keys and values."
            if isinstance(problem["input"], str):
                message += f" It is the text {problem['input'][:40]!r}. A key ends with ': '."
        elif problem["type"] in ("tuple_type", "list_type"):
            message = "write this as a list, [a, b]."
        elif problem["type"] != "value_error":
            message = f"{message}, not {str(problem['input'])[:60]!r}."
        raise UserError(": ".join(filter(None, [source, key, message]))) from error


def digest(value: Any) -> str:
    """Hash JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|$)\s*"
    if not re.fullmatch(f"(?:{part})+", value):
        raise ValueError(f"'{value}' is not a duration. Write seconds, or 90s, 30m, 2h.")
    return sum(float(number) * _UNIT_SECONDS[unit or "s"] for number, unit in re.findall(part, value))


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
# Workspace path -> `SHA256`, `SHA256:x` for a program, `link:TARGET` or `dir` for an empty folder.
Manifest = dict[str, str]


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
    return [str(arg).lower() if isinstance(arg, bool) else arg for arg in value] if isinstance(value, list) else value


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
