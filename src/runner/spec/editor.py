"""JSON Schema of a pipeline file, for completion in editors."""

from typing import Any

from runner.spec.pipeline import Pipeline

TEXT = {"type": "string"}
# Short forms that validators widen before the field's own type is checked.
SHORT_FORMS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["needs", "outputs", "skills", "preload_skills", "mcp", "timeout"], TEXT),
    "when": {"type": "boolean"},
    "max_failures": {"type": "integer"},
    "run": {"type": "array", "items": {"type": ["string", "number", "boolean"]}},
    "context": {"anyOf": [TEXT, {"type": "array", "items": {"anyOf": [TEXT, {"$ref": "#/$defs/Attachment"}]}}]},
}


def pipeline_schema() -> dict[str, Any]:
    schema = Pipeline.model_json_schema()
    task = schema["$defs"]["Task"]["properties"]
    task |= {key: {"anyOf": [task[key], form]} for key, form in SHORT_FORMS.items()}
    schema["properties"]["defaults"] = {"type": "array", "description": "Hydra's defaults list, to extend a pipeline"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "required": []}
