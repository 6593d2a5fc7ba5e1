"""Finds what a task's templates read, and checks that it exists."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runner.errors import UserError, unknown
from runner.graph.templates import Reference, is_template, references
from runner.spec.pipeline import Pipeline
from runner.spec.task import Check, Task

RESULT_KEYS = ("status", "text", "data", "error", "results", "scores")
# What a check sees of the work that it is checking.
ACTIVITY = ("tools", "tool_calls", "steps", "tokens", "cost", "seconds")
CHECK_VARIABLES = ("text", "data", *ACTIVITY)
LOOP_VARIABLES = ("round", "previous")
_TEMPLATE_IN_EXPRESSION = re.compile(r"\{\{-? *((?:item|inputs|tasks|data)\b[^{}]*?) *-?\}\}")


def templates_in(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Return every string in `value`, with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping):
        for name, each in value.items():
            if key.rpartition(".")[2] == "files" and is_template(str(name)):  # so may a file's name be
                yield f"{key}.{name}", name
            yield from templates_in(each, f"{key}.{name}")
    elif isinstance(value, list | tuple):
        for each in value:
            yield from templates_in(each, key)


def task_templates(task: Task) -> Iterator[tuple[str, str]]:
    """Yield (key, template) for all that a task renders. Bare expressions come wrapped in braces."""
    written = task.plain()
    yield from _pop_expressions(written, ("when", "for_each", "until"), "")
    for key in ("for_each", "files", *task.template_keys, "outputs"):
        yield from templates_in(written.get(key), key)
    for group, checks in (("checks", task.checks), ("scores", task.scores)):
        for name, check in checks.items():
            yield from check_templates(check, f"{group}.{name}")


def check_templates(check: Check, key: str = "") -> list[tuple[str, str]]:
    written = check.plain()
    return [*_pop_expressions(written, check.expression_keys, f"{key}."), *templates_in(written, key)]


def _pop_expressions(written: dict[str, Any], keys: Iterable[str], prefix: str) -> list[tuple[str, str]]:
    return [(prefix + key, f"{{{{ {written.pop(key)} }}}}") for key in keys if isinstance(written.get(key), str)]


def check_expressions(task: Task) -> None:
    """Raise UserError for a template inside a quoted part of an expression, where it would never be filled in."""
    groups = {"checks": task.checks, "scores": task.scores}
    found = {"when": task.when, "until": task.until} | {
        f"{group}.{name}.{key}": getattr(check, key)
        for group, checks in groups.items()
        for name, check in checks.items()
        for key in check.expression_keys
    }
    for key, expression in found.items():
        if template := _TEMPLATE_IN_EXPRESSION.search(expression or ""):
            raise UserError(f"{key}: an expression takes no templates. Write {template[1]} without braces and quotes.")


def check_task_references(pipeline: Pipeline, task: Task) -> set[str]:
    """Return the tasks that `task` refers to. Raises ValueError, starting with the key, on a bad reference."""
    needed = set()
    for key, source in task_templates(task):
        known = ["inputs", "tasks"]
        if task.for_each is not None and not key.startswith("for_each"):
            known.append("item")
        if task.until and not key.startswith(("when", "for_each")):
            known += LOOP_VARIABLES
        if key.startswith(("checks", "scores", "until")):
            known += ("text", "data") if key == "until" else CHECK_VARIABLES
        for root, *keys in check_template(pipeline, key, source, known):
            if root == "tasks":
                needed.add(keys[0])
            elif root == "previous" and keys[:1] not in ([], ["text"], ["data"]):
                raise ValueError(f"{key}: previous: {unknown('key', keys[0], ('text', 'data'))}")
            elif (root, key) == ("data", "until"):
                _check_data_keys("until: the task", "until: data", task, keys)
    return needed


def check_template(pipeline: Pipeline, key: str, source: str, known: list[str]) -> frozenset[Reference]:
    try:
        found = references(source)
        for reference in sorted(found):
            _check_reference(pipeline, reference, known)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from error
    return found


def _check_reference(pipeline: Pipeline, reference: Reference, known: list[str]) -> None:
    root, *keys = reference
    if root not in known:
        if root in pipeline.inputs or root in pipeline.tasks:
            raise ValueError(f"write {'inputs' if root in pipeline.inputs else 'tasks'}.{root}, not {root}.")
        if root == "item":
            raise ValueError(
                "`item` exists only in a task with for_each, and not in `for_each` itself. "
                "A pipeline inside gets it through `with`."
            )
        if root in LOOP_VARIABLES:
            raise ValueError(f"`{root}` exists only in a task with `until`. A pipeline inside gets it through `with`.")
        raise ValueError(unknown("variable", root, known))
    if root == "inputs" and keys and keys[0] not in pipeline.inputs:
        raise ValueError(unknown("input", keys[0], pipeline.inputs))
    if root == "tasks":
        if not keys:
            raise ValueError("name the task, as in tasks.NAME.text.")
        if keys[0] not in pipeline.tasks:
            for name in (name for name, task in pipeline.tasks.items() if task.inner and keys[0] in task.inner.tasks):
                raise ValueError(
                    f"'{keys[0]}' lies inside '{name}'. Name the value under `returns`, and read it as `data`."
                )
            raise ValueError(unknown("task", keys[0], pipeline.tasks))
        _check_result_keys(keys[0], pipeline.tasks[keys[0]], keys[1:])


def _check_result_keys(name: str, task: Task, keys: list[str]) -> None:
    if not keys:
        return
    if keys[0] not in RESULT_KEYS:
        raise ValueError(f"tasks.{name}: {unknown('key', keys[0], RESULT_KEYS)}")
    if keys[0] == "results" and task.for_each is None:
        raise ValueError(f"tasks.{name} has no for_each, so it has no results. Use its text or data.")
    if keys[0] == "data" and task.for_each is None:
        _check_data_keys(f"tasks.{name}", f"tasks.{name}.data", task, keys[1:])


def _check_data_keys(subject: str, written: str, task: Task, keys: list[str]) -> None:
    declared = None
    if task.inner and (declared := task.inner.returns) is None:
        raise ValueError(f"{subject} calls a pipeline that has no `returns`, so it has no data. Add that, or use text.")
    if task.uses.agent:
        if (schema := task.uses.schema) is None:
            raise ValueError(f"{subject} has no schema, so it has no data. Add a schema, or use its text.")
        is_open = schema.keys() & {"additionalProperties", "allOf", "anyOf", "oneOf", "$ref"}
        declared = None if is_open else schema.get("properties")
    if keys and declared and keys[0] not in declared:
        raise ValueError(f"{written}: {unknown('key', keys[0], declared)}")


def is_asked_of_items(task: Task) -> bool:
    """Whether its `when` decides for each item, and not for the whole task."""
    return any(reference[0] == "item" for reference in references(f"{{{{ {task.when or 1} }}}}"))
