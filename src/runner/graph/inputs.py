"""How a pipeline declares its inputs, and what a calling task's values become."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from runner.errors import UserError, unknown

REQUIRED = "???"
DECLARATION_KEYS = {"type", "default", "description", "required"}
TYPES: dict[str, type] = {
    **dict.fromkeys(["string", "str", "text"], str),
    **dict.fromkeys(["integer", "int"], int),
    **dict.fromkeys(["number", "float"], float),
    **dict.fromkeys(["boolean", "bool"], bool),
    **dict.fromkeys(["array", "list"], list),
    **dict.fromkeys(["object", "dict"], dict),
}
EXAMPLES = {int: "a whole number", float: "a number", bool: "true or false", list: "a list, [a,b]", dict: "{key:value}"}


def parse_declaration(written: Any, where: str) -> tuple[type, Any]:
    """Return an input's type and default, from a bare default or from a mapping of DECLARATION_KEYS."""
    is_declaration = isinstance(written, dict) and written and written.keys() <= DECLARATION_KEYS
    fields = written if is_declaration else {"default": written}
    default = fields.get("default", REQUIRED if fields.get("required", True) else None)
    if "type" not in fields:
        return str if default is None else type(default), default
    if str(fields["type"]) not in TYPES:
        raise UserError(f"{where}: {unknown('type', str(fields['type']), TYPES)}")
    return TYPES[fields["type"]], default


def convert(value: Any, kind: type, key: str) -> Any:
    if value is None or type(value) is kind:
        return value
    adapter: TypeAdapter[Any] = TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False))
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise UserError(f"{key} takes {EXAMPLES.get(kind, 'text')}, not {value!r:.80}.") from error


def bind(declared: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs of a called pipeline. One with neither a type nor a default takes any value."""
    for name in given.keys() - declared.keys():
        raise UserError(f"with: {unknown('input', name, declared)}")
    values = {}
    for name, declaration in declared.items():
        kind, default = parse_declaration(declaration, f"inputs.{name}")
        if name not in given and default == REQUIRED:
            raise UserError(f"with: the pipeline's input '{name}' is required. Add it.")
        is_free = default in (REQUIRED, None) and not (isinstance(declaration, dict) and "type" in declaration)
        value = given.get(name, default)
        value = {**default, **value} if isinstance(default, dict) and isinstance(value, dict) else value
        values[name] = value if is_free else convert(value, kind, f"with.{name}")
    return values
