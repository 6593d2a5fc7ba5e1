"""`${ }` is Hydra's in settings, and plain text in what is said to a model or a shell."""

import json
import re
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.scoring import FORMS
from runner.tasks import KINDS

TEXT_KEYS = {
    "role",
    "when",
    "until",
    "description",
    *(key for _, *keys in (*KINDS.values(), *FORMS.values()) for key in keys),
}
# Everything under these keys is text.
TEXT_TREES = {"schema", "__jsExpr"}
_OPENING = re.compile(r"(\\*)\$\{")


def escape(value: Any) -> Any:
    """Make every `${` in `value` resolve to itself."""
    if isinstance(value, str):
        return _OPENING.sub(lambda match: match[1] * 2 + "\\${", value)
    if isinstance(value, dict):
        return {key: escape(each) for key, each in value.items()}
    return [escape(each) for each in value] if isinstance(value, list) else value


def protect_text(value: Any, key: str = "") -> Any:
    """Escape the values of the keys that hold text. A mapping, such as a task called `run`, is not text."""
    if key in TEXT_TREES or (key in TEXT_KEYS and not isinstance(value, dict)):
        return escape(value)
    if key == "files" and isinstance(value, dict):
        return {name: escape(each) if _is_file_text(each) else protect_text(each, name) for name, each in value.items()}
    if isinstance(value, dict):
        return {name: protect_text(each, name) for name, each in value.items()}
    return [protect_text(each) for each in value] if isinstance(value, list) else value


def _is_file_text(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.keys() == {"text"}


def resolve(project: ProjectDir, tree: dict[str, Any], *path: str) -> Any:
    """Return the value at `path`, with its interpolations filled in from the whole tree."""
    value: Any = tree
    for key in path:
        value = value[key]
    if "${" not in json.dumps(value):
        return value
    try:
        with project.export_dotenv():  # for ${oc.env:NAME}
            node: Any = OmegaConf.create(tree)
            for key in path:
                node = node[key]
            return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
    except OmegaConfBaseException as error:
        raise UserError(describe_error(error)) from error


def describe_error(error: OmegaConfBaseException) -> str:
    return f"{error.full_key}: {str(error).splitlines()[0]}. For a literal ${{, write \\${{."
