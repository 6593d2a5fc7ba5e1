"""JSON Schema for the data that agents hand in."""

from itertools import islice
from typing import Any

from runner.graph.references import templates_in

Schema = dict[str, Any]
SUBMIT_TOOL = "submit_result"


def check_schema(schema: Schema) -> None:
    """Raise ValueError unless data can be checked against `schema` without the network."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not valid JSON Schema at {error.json_path}: {error.message}.") from error
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for key, target in templates_in(schema, ""):
        try:
            if key.endswith(".$ref"):
                resolver.lookup(target)
        except Unresolvable as error:
            raise ValueError(f"$ref '{target}' must point inside this schema, such as #/$defs/NAME.") from error


def violations(schema: Schema, data: Any) -> list[str]:
    from jsonschema import Draft202012Validator, validators

    errors = validators.validator_for(schema, Draft202012Validator)(schema).iter_errors(data)
    return [f"{error.json_path}: {error.message[:300]}" for error in islice(errors, 10)]


def is_object(schema: Schema) -> bool:
    return bool(schema.get("type", "object" if "properties" in schema else None) == "object")


def as_parameters(schema: Schema) -> Schema:
    """Turn a schema into a tool's parameters. Those are an object, so any other value goes under `result`."""
    if is_object(schema):
        return {"type": "object", **schema}
    definitions: Schema = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return {"type": "object", "properties": {"result": schema}, "required": ["result"], **definitions}
