"""JSON Schema of a pipeline file, for completion in editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from runner.scoring import FORMS
from runner.spec.pipeline import Pipeline
from runner.spec.task import classes_of
from runner.tasks import KINDS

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
    """Build the schema, with the keys of every kind under Task and those of every form under Check."""
    subclasses = {"Task": classes_of("tasks", KINDS, KINDS), "Check": classes_of("scoring", FORMS, FORMS)}
    models = dict.fromkeys([Pipeline, *subclasses["Task"], *subclasses["Check"]])
    definitions = models_json_schema([(model, "validation") for model in models])[1]["$defs"]
    for base, classes in subclasses.items():
        for each in dict.fromkeys(classes):
            definitions[base]["properties"] |= definitions.pop(each.__name__)["properties"]
    task, schema = definitions["Task"]["properties"], definitions["Pipeline"]
    task |= {key: {"anyOf": [task[key], form]} for key, form in SHORT_FORMS.items()}
    check = definitions["Check"]["properties"]
    check["keep"] = {"anyOf": [check["keep"], TEXT]}
    schema["properties"]["defaults"] = {"type": "array", "description": "Hydra's defaults list, to extend a pipeline"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "$defs": definitions, "required": []}
