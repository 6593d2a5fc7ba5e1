"""Fixed names for the runner's temporary folders, so that the same work sends the same bytes on any machine.

Tools show the workspace as `.`, so that a model writes relative paths, which also hold in later tasks and in scores.
They show other folders by an alias, and get the real one when they are given that. A user's folder keeps its name.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

WORKSPACE, TEMPORARY, SPILL, SCRATCH = ".", "/dsh/tmp", "/dsh/spill", "/dsh/run"
# Their arguments are words for another model, which has the same names.
MESSAGE_TOOLS = ["subagent", "subagent_fork", "send_message", "todo_write"]
# The harness's hint after a refusal, to use an argument that the model is not offered.
ESCALATION_HINT = r"\n\[sandbox: escalation available[^\]\n]*\]"


def skill_alias(name: str) -> str:
    return f"/dsh/skills/{name}"


def alias_options(scratch: Path, folders: Mapping[str, Path], own_tools: Sequence[str]) -> dict[str, Any]:
    """Return the options of the adapter's `open` command that give these folders their aliases."""
    real = {alias: str(path) for alias, path in {**folders, SCRATCH: scratch}.items() if path.is_relative_to(scratch)}
    return {
        "inArguments": [(rf"(?<![\w.~-]){_whole(alias)}", path) for alias, path in real.items() if alias != WORKSPACE],
        "inResults": [*((_whole(path), alias) for alias, path in real.items()), (ESCALATION_HINT, "")],
        "verbatimTools": [*own_tools, *MESSAGE_TOOLS],
    }


def _whole(path: str) -> str:
    """Make a JavaScript pattern for the path, but not for a longer name that starts with it."""
    return re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", path) + r"(?![\w-])"
