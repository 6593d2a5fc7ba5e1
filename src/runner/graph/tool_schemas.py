"""Rewrites a tool's JSON Schema so that every provider takes it. What is lost is said in words.

The model sees this form, and its data is still checked against the original.
"""

import json
from typing import Any
from urllib.parse import unquote

from runner.graph.schemas import Schema

COMBINATORS = ("allOf", "anyOf", "oneOf")
MAPS = ("properties", "patternProperties", "dependentSchemas")
CHILDREN = (*COMBINATORS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else", "contains")
DROPPED = ("$defs", "definitions", "$schema", "$id", "$comment", "$anchor")
# llama.cpp turns a schema into a grammar, and refuses most patterns and any larger count.
COUNTS, MAX_COUNT = ("minLength", "maxLength", "minItems", "maxItems"), 1000
# References may repeat each other until the copies are endless.
MAX_INLINED, MAX_RULE_CHARS = 200, 2000


def portable_tool(description: str, schema: Schema) -> dict[str, Any]:
    """Return a tool's description and parameters. OpenAI refuses combinators at the top, and Anthropic gets no more."""
    top = _Inliner(schema).convert(schema, ())
    parts = [top, *(part for key in COMBINATORS for part in top.get(key, ()) if isinstance(part, dict))]
    versions: dict[str, list[Any]] = {}
    for name, each in (pair for part in parts for pair in part.get("properties", {}).items()):
        if each not in versions.setdefault(name, []):
            versions[name].append(each)
    properties = {
        name: top.get("properties", {}).get(name) or (found[0] if len(found) == 1 else {"anyOf": found})
        for name, found in versions.items()
    }
    always = [top, *(part for part in top.get("allOf", ()) if isinstance(part, dict))]
    required = list(dict.fromkeys(name for part in always for name in part.get("required", ())))
    parameters: Schema = {"type": "object", "properties": properties, **({"required": required} if required else {})}
    if "additionalProperties" in top:
        parameters["additionalProperties"] = top["additionalProperties"]
    rules = {key: value for key, value in top.items() if key not in (*parameters, "required", "title", "description")}
    if isinstance(top.get("additionalProperties"), dict):
        rules["additionalProperties"] = top["additionalProperties"]
    also = f"The arguments must also fit: {json.dumps(rules, ensure_ascii=False)[:MAX_RULE_CHARS]}" if rules else ""
    return {
        "description": " ".join(filter(None, [description, top.get("description"), also])),
        "parameters": parameters,
    }


class _Inliner:
    def __init__(self, root: Schema) -> None:
        self._root, self._left = root, MAX_INLINED

    def convert(self, schema: Any, open_references: tuple[str, ...]) -> Any:
        if isinstance(schema, list):
            return [self.convert(each, open_references) for each in schema]
        if not isinstance(schema, dict):
            return schema
        own = {key: value for key, value in schema.items() if key not in DROPPED}
        if isinstance(reference := own.pop("$ref", None), str):
            target, self._left = self._target(reference), self._left - 1
            if reference in open_references or self._left < 0:
                like = f"It has the same form as {reference.rpartition('/')[2].replace('#', 'the whole')} above."
                target = {**({"type": target["type"]} if "type" in target else {}), "description": like}
            inlined = self.convert(target, (*open_references, reference))
            return {**inlined, **self.convert(own, open_references)}
        for key in own.keys() & CHILDREN:
            own[key] = self.convert(own[key], open_references)
        for key in own.keys() & MAPS:
            own[key] = {name: self.convert(each, open_references) for name, each in own[key].items()}
        return _without_grammar_limits(own)

    def _target(self, reference: str) -> Schema:
        found: Any = self._root if reference == "#" or reference.startswith("#/") else {}
        for step in (unquote(each).replace("~1", "/").replace("~0", "~") for each in reference.split("/")[1:]):
            steps = dict(zip(map(str, range(len(found))), found, strict=True)) if isinstance(found, list) else found
            found = steps.get(step, {}) if isinstance(steps, dict) else {}
        return found if isinstance(found, dict) else {}


def _without_grammar_limits(schema: Schema) -> Schema:
    notes = [f"{key}: {schema.pop(key)}." for key in COUNTS if schema.get(key, 0) > MAX_COUNT]
    if (pattern := schema.pop("pattern", None)) == r"\S":
        schema["minLength"] = schema.get("minLength") or 1
    elif pattern:
        notes.append(f"It must match /{pattern}/.")
    return {**schema, "description": " ".join([schema.get("description", ""), *notes]).strip()} if notes else schema
