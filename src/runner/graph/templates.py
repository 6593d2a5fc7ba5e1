"""`{{ }}` templates and bare expressions: sandboxed, strict, and rendered once.

One that only looks values up and compares them is worked out in place. Any other may be endless, and needs a worker.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError, Undefined, UndefinedError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from runner import workers
from runner.errors import TaskError, unknown
from runner.graph.number_filters import MissingValue, NotANumber, to_float, to_int
from runner.limits import DATA_DEPTH, PROMPT_CHARS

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
# What takes no more time or memory than its arguments are large.
_QUICK_NODES = (
    *(nodes.Output, nodes.Literal, nodes.Pair, nodes.Name, nodes.Getattr, nodes.Getitem, nodes.Slice),
    *(nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not, nodes.Test),
    *(nodes.Add, nodes.Sub, nodes.Neg, nodes.Div, nodes.Concat),
)
_QUICK_FILTERS = {"abs", "count", "default", "first", "float", "int", "last", "length", "lower", "trim", "upper"}
_QUICK_FILTERS |= {"string"}
MAX_QUICK_NODES = 200
# Filters that take the name of a filter or a test, and which argument that is.
_NAMING_FILTERS = {"map": ("filter", 0), "select": ("test", 0), "reject": ("test", 0)}
_NAMING_FILTERS |= {"selectattr": ("test", 1), "rejectattr": ("test", 1)}
# A bare expression is parsed inside braces, so any of its own open before those close.
_NESTED_BRACES = re.compile(r"\{\{ (?:(?!\}\}).)*?\{[{%]", re.DOTALL)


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
    """Return the value as JSON data. A missing key, a NaN or a method that was not called is an error."""
    if isinstance(value, Undefined | NotANumber):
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


def _code(reply: Any) -> str:
    """Return a reply's longest fenced block of code, or without one the reply. Thinking does not count."""
    from markdown_it import MarkdownIt

    text = as_text(reply).rpartition("</think>")[2]
    blocks = [token.content for token in MarkdownIt().disable("html_block").parse(text) if token.type == "fence"]
    return max(reversed(blocks), key=len, default=text)


# No `{# #}` comments: shell scripts write `${#list}`, and Markdown writes `{#anchor}`.
_ENVIRONMENT = _Environment(
    undefined=StrictUndefined,
    finalize=as_text,
    keep_trailing_newline=True,
    comment_start_string="{\0#",
    comment_end_string="#\0}",
)
_ENVIRONMENT.filters["tojson"] = lambda value, indent=None: json.dumps(_data(value), ensure_ascii=False, indent=indent)
_ENVIRONMENT.filters |= {"int": to_int, "float": to_float, "code": _code}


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


async def render(source: str, variables: Variables) -> str:
    if not is_template(source):
        return source
    with _as_task_error("render", source):
        if is_cheap(source):
            return _render(source, variables)
        return await workers.call(_render, source, _read_by(source, variables))


async def evaluate(source: str, variables: Variables) -> Any:
    with _as_task_error("evaluate", source):
        if is_cheap(template := f"{{{{ {source} }}}}"):
            return _evaluate(source, variables)
        return await workers.call(_evaluate, source, _read_by(template, variables))


async def render_data(value: Any, variables: Variables) -> Any:
    """Render every string in `value`. One that is a single `{{ }}` keeps the type of its value."""
    if isinstance(value, str):
        whole = _WHOLE_EXPRESSION.fullmatch(value)
        return await (evaluate(whole[1], variables) if whole else render(value, variables))
    if isinstance(value, Mapping):
        return {key: await render_data(each, variables) for key, each in value.items()}
    return [await render_data(each, variables) for each in value] if isinstance(value, list | tuple) else value


def trimmed(value: Any) -> Any:
    """Drop the space around each single `{{ }}` in `value`. A YAML block adds a newline, which would make it text."""
    if isinstance(value, str):
        return value.strip() if _WHOLE_EXPRESSION.fullmatch(value.strip()) else value
    if isinstance(value, Mapping):
        return {key: trimmed(each) for key, each in value.items()}
    return [trimmed(each) for each in value] if isinstance(value, list | tuple) else value


@contextmanager
def _as_task_error(verb: str, source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template can raise whatever Python's operators and methods can
        kind = MissingValue if isinstance(error, MissingValue) else TaskError
        raise kind(f"cannot {verb} '{_shorten(source)}': {error}") from error


def _render(source: str, variables: Variables) -> str:
    parts, size = [], 0
    for part in _template(source).generate(variables):
        parts.append(part)
        size += len(part)
        if size > PROMPT_CHARS:
            raise TemplateError(f"it is over the limit of {PROMPT_CHARS:,} characters.")
    return "".join(parts)


def _evaluate(source: str, variables: Variables) -> Any:
    try:
        return check_depth(_data(_expression(source)(variables)))
    except UndefinedError as error:
        raise MissingValue(str(error)) from error


def check_depth[T](data: T) -> T:
    """Raise TaskError for data that is nested too deeply to be stored."""
    level: list[Any] = [data]
    for _ in range(DATA_DEPTH + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return data
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    raise TaskError(f"the data is nested deeper than the limit of {DATA_DEPTH} levels.")


@lru_cache(maxsize=8192)
def is_cheap(source: str) -> bool:
    found = list(_ENVIRONMENT.parse(_prepare(source)).find_all(nodes.Node))
    return len(found) <= MAX_QUICK_NODES and all(
        node.name in _QUICK_FILTERS if isinstance(node, nodes.Filter) else isinstance(node, _QUICK_NODES)
        for node in found
    )


def _read_by(source: str, variables: Variables) -> Variables:
    """Select the variables that a template reads, since they are copied for each item of a fan-out."""
    return dict(_pruned(variables, references(source)))


def _pruned(value: Any, paths: Collection[Reference]) -> Any:
    if not isinstance(value, Mapping) or not all(paths):
        return value
    keys = {path[0] for path in paths}
    if keys <= value.keys():
        return {key: _pruned(value[key], [path[1:] for path in paths if path[0] == key]) for key in keys}
    return value  # the message for a missing key lists the others


@lru_cache(maxsize=8192)
def references(source: str) -> frozenset[Reference]:
    """Return what a template reads. Raises ValueError when it is not valid."""
    if not is_template(source):
        return frozenset()
    try:
        tree = _ENVIRONMENT.parse(_prepare(source))
        _check_filters(tree)
        # Jinja would work out what is constant, such as 'x' * 10**9.
        free = meta.find_undeclared_variables(_WithoutConstants().visit(_ENVIRONMENT.parse(_prepare(source))))
    except (TemplateSyntaxError, RecursionError) as error:
        if _NESTED_BRACES.match(source):
            raise ValueError("an expression is written without braces: text == 1, not {{ text }} == 1.") from error
        problem = str(getattr(error, "message", error)).rstrip(".")
        raise ValueError(f"{problem}. For literal braces, write {{% raw %}}...{{% endraw %}}.") from error
    return frozenset(reference for reference in _chains(tree) if reference[0] in free)


def _check_filters(tree: nodes.Template) -> None:
    """Refuse unknown filters and tests. Jinja lets those in a condition pass until they are reached."""
    used = [("test", node.name) for node in tree.find_all(nodes.Test)]
    for node in tree.find_all(nodes.Filter):
        used.append(("filter", node.name))
        if node.name in _NAMING_FILTERS:
            kind, place = _NAMING_FILTERS[node.name]
            used += [(kind, str(each.value)) for each in node.args[place : place + 1] if isinstance(each, nodes.Const)]
    for kind, name in used:
        if name not in (known := _ENVIRONMENT.filters if kind == "filter" else _ENVIRONMENT.tests):
            raise ValueError(unknown(kind, name, known))


class _WithoutConstants(NodeTransformer):
    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        return nodes.Name("_", "load", lineno=node.lineno, environment=node.environment)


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


def _shorten(source: str) -> str:
    line = " ".join(source.split())
    return line if len(line) <= 60 else f"{line[:57]}..."


def is_found(pattern: str, text: str) -> bool:
    """Search with a user's regex. That can take for ever, so call this in a worker."""
    try:
        return bool(re.search(pattern, text, re.MULTILINE))
    except re.error as error:
        raise TaskError(f"the regex is not valid: {error}") from error
