"""When one option can take another's place in a composed tree, which saves Hydra's 0.1 s for each arm."""

import json
from collections.abc import Iterable
from pathlib import Path

from runner.config import source


def is_plain(path: Path) -> bool:
    """Whether an option's file gives its group's node and nothing else."""
    content, text = source.load(path)
    return "defaults" not in content and "@package" not in text[:512]


def untouched(groups: Iterable[str], loaded: Iterable[tuple[str, Path]]) -> set[str]:
    """The groups that no other file of a composition adds to or depends on. `loaded` has each file's group."""
    free = set(groups)
    for group, path in loaded:
        content, text = source.load(path)
        defaults = json.dumps(content.get("defaults"))
        is_global = group in ("", "experiment")
        if "${" in defaults or "@" in defaults or ("@package" in text[:512].replace("@package _global_", "")):
            return set()
        if is_global or "@package" in text[:512]:
            free -= {key for key, value in content.items() if not isinstance(value, str)}
    return free
