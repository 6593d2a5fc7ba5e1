"""YAML with the 1.2 rules for plain values, so `off`, `21:00`, `007` and dates stay text."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from runner.errors import UserError
from runner.limits import CONFIG_BYTES, MB, YAML_DEPTH, YAML_NODES
from runner.text import read_text

_MERGE = "tag:yaml.org,2002:merge"
# As in `prompt: Fix issue #12`.
_HASH_NUMBER = re.compile(r" (#\d+)")
_HINTS = {
    r" *[\t\u00a0\u3000]": "Indent with plain spaces, not tabs or wide spaces.",
    r" *[\w-]+:[\u00a0\u3000]": "Put a plain space after the colon, not a no-break or wide one.",
    r" *[\w-]+：": "Write ': ' after a key, not '：'.",
    r"```": "Remove the Markdown fence (```) around it.",
    r"---": "Keep one document in a file.",
    r'.*: *"[^"]*\\[^"nt\\]': "Put single quotes around a value that holds a backslash.",
    r".*: *\?\?\?": 'Inside braces, write "???" with its quotes.',
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {str(key.value): self.construct_object(value, deep=deep) for key, value in node.value}


for _tag, _pattern, _first in [
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("int", r"[-+]?(0|[1-9][0-9_]*)", "-+0123456789"),
    ("float", r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?", "-+.0123456789"),
    ("merge", r"<<", "<"),
]:
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list(_first))
# Cordis writes JavaScript expressions with this tag, and reads them back in this form.
_Loader.add_constructor("tag:yaml.org,2002:js", lambda _, node: {"__jsExpr": node.value})
# Config is stored as JSON, which has none of these. The table is _Loader's own copy by now.
for _tag in ("binary", "timestamp", "set", "omap", "pairs"):
    del _Loader.yaml_constructors[f"tag:yaml.org,2002:{_tag}"]


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, source: object) -> Any:
    try:
        _check_events(text, source)
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, source)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        hint = _hint(text.split("\n")[max(0, line - 2) : line + 1])
        raise UserError(f"{source}, line {line + 1}: not valid YAML ({error.problem}). {hint}") from error
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n")
        raise UserError(f"{source}, line {line + 1}: remove the control character U+{error.character:04X}.") from error
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise UserError(f"{source}: not valid YAML ({error}).") from error


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False)


def _hint(lines: list[str]) -> str:
    """Suggest a fix from these lines. The parser often notices a mistake a line or two after it."""
    found = (hint for line in reversed(lines) for pattern, hint in _HINTS.items() if re.match(pattern, line))
    return next(found, "Check the indentation, and quote values that hold ': ' or start with '{{'.")


def _check_events(text: str, source: object) -> None:
    """Refuse text lost to a `#`, and deep nesting, on which composing would crash since it recurses in C."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _check_depth(depth, source)
        is_plain = isinstance(event, yaml.ScalarEvent) and not event.style and event.value[:1].isalpha()
        if is_plain and event.end_mark and (cut := _HASH_NUMBER.match(text, event.end_mark.index)):
            raise UserError(
                f"{source}, line {event.end_mark.line + 1}: YAML would drop the text from '{cut[1]}' on. "
                "Quote the value, or put a space after the # of a comment."
            )


def _check_depth(depth: int, source: object) -> None:
    if depth > YAML_DEPTH:
        raise UserError(f"{source} is nested deeper than the limit of {YAML_DEPTH} levels.")


def _check_nodes(root: yaml.Node, source: object) -> None:
    """Check the keys, and the size and depth with aliases expanded."""
    pending, count, size = [(root, 0)], 1, 0
    while pending:
        node, depth = pending.pop()
        _check_depth(depth, source)
        size += len(node.value)
        if size > CONFIG_BYTES:
            raise UserError(f"{source} is over the limit of {CONFIG_BYTES // MB} MB once aliases are expanded.")
        children: list[yaml.Node] = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _check_keys([key for key, _ in node.value], source)
            children = [value for _, value in node.value]
        count += len(children)
        if count > YAML_NODES:
            raise UserError(f"{source} has over {YAML_NODES:,} values once aliases are expanded, which is the limit.")
        pending += [(child, depth + 1) for child in children]


def _check_keys(keys: list[yaml.Node], source: object) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{source}, line {line}: put quotes around a value that starts with '{{{{'.")
        if key.value in lines and key.tag != _MERGE:
            raise UserError(
                f"{source}, line {line}: the key '{key.value}' is also on line {lines[key.value]}. Keep one."
            )
        lines[key.value] = line
