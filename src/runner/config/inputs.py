"""A pipeline's inputs: declared with defaults, and given in config or on the command line."""

from typing import Any

from runner.config.compose import Config
from runner.config.interpolation import escape
from runner.config.table_inputs import as_used, is_stored_frame
from runner.errors import UserError, unknown
from runner.graph.inputs import REQUIRED, convert, parse_declaration


def bind_inputs(config: Config) -> dict[str, Any]:
    """Return every input's value, in its declared type."""
    kinds, missing = set_inputs(config)
    if missing:
        key = f"inputs.{missing[0]}"
        raise UserError(f"{config.label('pipeline')}: {key} is required. Add {key}=VALUE to the command.")
    return {name: convert(value, kinds[name], f"inputs.{name}") for name, value in config.get("inputs").items()}


def set_inputs(config: Config) -> tuple[dict[str, type], list[str]]:
    """Set every input in the tree, for `${inputs.NAME}`. Return their types, and the names that lack a value."""
    file = config.label("pipeline")
    declared, given = config.tree["pipeline"].get("inputs") or {}, config.tree.get("inputs") or {}
    if not isinstance(declared, dict) or not isinstance(given, dict):
        raise UserError(f"{file}: inputs: write them as NAME: DEFAULT, with '{REQUIRED}' for a required one.")
    typed = {each.key.removeprefix("inputs."): each for each in config.overrides if each.key.startswith("inputs.")}
    for name in (*given, *(key.partition(".")[0] for key in typed)):
        if name not in declared:
            from_config = "" if name in {key.partition(".")[0] for key in typed} else ", which config sets"
            raise UserError(f"{file}: inputs.{name}{from_config}: {unknown('input', name, declared)}")
    values, kinds = {}, {}
    for name, declaration in declared.items():
        kinds[name], default = parse_declaration(declaration, f"{file}: inputs.{name}")
        value = given.get(name, default)
        values[name] = {**default, **value} if isinstance(default, dict) and isinstance(value, dict) else value
        if override := typed.get(name):
            value = override.as_text if kinds[name] is str else override.value
            if is_stored_frame(override.as_text):
                value = as_used(config.composer.project, config.tree["pipeline"], name, override.as_text)
                kinds[name] = type(value)
            elif kinds[name] is list and not isinstance(value, list | None):
                value = override.as_list
            values[name] = escape(value)
    config.tree["inputs"] = values
    return kinds, [name for name, value in values.items() if value == REQUIRED and name not in (*typed, *given)]
