"""`{{ }}` templates and bare expressions: sandboxed, strict, and rendered once."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from runner.errors import TaskError, unknown
from runner.limits import PROMPT_CHARS

Variables = Mapping[str, Any]
# A variable and the constant keys that follow it, such as ("tasks", "draft", "text").
Reference = tuple[str, ...]

_TAG = re.compile(r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
# A hyphen in a name is no minus. After `inputs.` it is one when a number or another variable follows.
_DOTTED_NAME = re.compile(
    r"""'[^']*'|"[^"]*"|(?<![\w.])(?:(tasks)\.(\w+(?:-\w+)*)"""
    r"|(inputs)\.(\w+(?:-(?!\d|inputs\b|tasks\b|item\b|loop\b)\w+)*))"
)
_WHOLE_EXPRESSION = re.compile(r"\{\{-?((?:(?!\}\}|\{\{).)*?)-?\}\}", re.DOTALL)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        if not isinstance(obj, Mapping):
            return super().getattr(obj, attribute)
        if attribute in obj:  # before methods, so that a key may be called `items` or `values`
            return obj[attribute]
        if attribute in ("items", "keys", "values", "get"):
            return super().getattr(obj, attribute)
        return self.undefined(unknown("key", attribute, map(str, obj)))

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Mapping) and isinstance(argument, str) and argument not in obj:
            return self.undefined(unknown("key", argument, map(str, obj)))
        return super().getitem(obj, argument)


def _data(value: Any) -> Any:
    """The value as JSON data. A missing key or a method that was not called is an error."""
    if isinstance(value, Undefined):
        str(value)
    if callable(value):
        raise TemplateError(f"there is no key '{getattr(value, '__name__', value)}'.")
    if isinstance(value, Mapping):
        return {key: _data(each) for key, each in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    return [_data(each) for each in value]


def as_text(value: Any) -> str:
    data = _data(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


# No `{# #}` comments: shell scripts write `${#list}`, and Markdown writes `{#anchor}`.
_ENVIRONMENT = _Environment(
    undefined=StrictUndefined,
    finalize=as_text,
    keep_trailing_newline=True,
    comment_start_string="{\0#",
    comment_end_string="#\0}",
)
_ENVIRONMENT.filters["tojson"] = lambda value, indent=None: json.dumps(_data(value), ensure_ascii=False, indent=indent)


def _bracket_names(code: str) -> str:
    def bracket(match: re.Match[str]) -> str:
        root, name = match[1] or match[3], match[2] or match[4]
        return f"{root}['{name}']" if root and not name.isidentifier() else match[0]

    return _DOTTED_NAME.sub(bracket, code)


def _prepare(source: str) -> str:
    return _TAG.sub(lambda tag: _bracket_names(tag[1]) if tag[1] else tag[0], source)


@lru_cache(maxsize=8192)
def _template(source: str) -> Template:
    return _ENVIRONMENT.from_string(_prepare(source))


@lru_cache(maxsize=8192)
def _expression(source: str) -> Any:
    return _ENVIRONMENT.compile_expression(_bracket_names(source), undefined_to_none=False)


def is_template(source: str) -> bool:
    return "{{" in source or "{%" in source


def render(source: str, variables: Variables) -> str:
    if not is_template(source):
        return source
    parts, size = [], 0
    try:
        for part in _template(source).generate(variables):
            parts.append(part)
            size += len(part)
            if size > PROMPT_CHARS:
                raise TemplateError(f"it is over the limit of {PROMPT_CHARS:,} characters.")
    except Exception as error:  # a template can raise whatever Python's operators and methods can
        raise TaskError(f"cannot render '{_brief(source)}': {error}") from error
    return "".join(parts)


def evaluate(source: str, variables: Variables) -> Any:
    try:
        return _data(_expression(source)(variables))
    except Exception as error:
        raise TaskError(f"cannot evaluate '{_brief(source)}': {error}") from error


def render_data(value: Any, variables: Variables) -> Any:
    """Render every string in `value`. One that is a single `{{ }}` keeps the type of its value."""
    if isinstance(value, str):
        whole = _WHOLE_EXPRESSION.fullmatch(value)
        return evaluate(whole[1], variables) if whole else render(value, variables)
    if isinstance(value, Mapping):
        return {key: render_data(each, variables) for key, each in value.items()}
    return [render_data(each, variables) for each in value] if isinstance(value, list | tuple) else value


@lru_cache(maxsize=8192)
def references(source: str) -> frozenset[Reference]:
    """What a template reads. Raises ValueError when it is not valid."""
    if not is_template(source):
        return frozenset()
    try:
        tree = _ENVIRONMENT.parse(_prepare(source))
        free = meta.find_undeclared_variables(tree)
    except (TemplateSyntaxError, RecursionError) as error:
        problem = str(getattr(error, "message", error)).rstrip(".")
        raise ValueError(f"{problem}. For literal braces, write {{% raw %}}...{{% endraw %}}.") from error
    return frozenset(reference for reference in _chains(tree) if reference[0] in free)


def _chains(node: nodes.Node) -> Iterator[Reference]:
    keys: list[str] = []
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        # The last name is a method, not a key.
        children = [node.node.node, *node.iter_child_nodes(exclude=["node"])]
    else:
        while isinstance(node, nodes.Getattr) or (
            isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const)
        ):
            keys.insert(0, node.attr if isinstance(node, nodes.Getattr) else str(node.arg.as_const()))
            node = node.node
        children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Name):
        yield (node.name, *keys)
    for child in children:
        yield from _chains(child)


def _brief(source: str) -> str:
    line = " ".join(source.split())
    return line if len(line) <= 60 else f"{line[:57]}..."
