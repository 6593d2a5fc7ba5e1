"""The items of a fan-out, where they are known before the run."""

import glob
import json
import os
import re
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.graph.items import item_sources
from runner.graph.templates import evaluate, render, render_data
from runner.limits import ITEMS
from runner.spec.run import Source
from runner.spec.task import Dataset, Task
from runner.store.snapshots import IGNORED_NAMES, Snapshots
from runner.tables import read_rows
from runner.workers import run_blocking

# What Windows, macOS and editors leave beside people's files.
CLUTTER = re.compile(r"__MACOSX|Thumbs\.db|desktop\.ini|~\$.*|.*~|.*:Zone\.Identifier", re.IGNORECASE)


class Datasets:
    """Each is read once, so all jobs of a sweep get the same items."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots, self._project = snapshots, snapshots.project
        self._read: dict[tuple[str, str | None], tuple[Source, list[Any]]] = {}

    def load(self, dataset: Dataset, inputs: dict[str, Any]) -> tuple[Source, list[Any]]:
        """Freeze a dataset, and return it with its items."""
        path = run_blocking(render(dataset.template, {"inputs": inputs}))
        if (key := (dataset.key(path), dataset.sheet)) not in self._read:
            if dataset.glob:
                items = self._matches(path)
                self._read[key] = self._snapshots.of_text(dataset.key(path), json.dumps(items)), items
            elif (file := self._project.locate(path)).is_dir():
                raise UserError(f"{path} is a folder. Name a file in it, or write {{glob: {path.rstrip('/')}/*}}.")
            else:
                self._read[key] = self._snapshots.take(path), read_rows(file, path, ITEMS, dataset.sheet)
        return self._read[key]

    def items(self, task: Task, inputs: dict[str, Any]) -> list[Any] | None:
        """Return None if the task has no items, or gets them from another."""
        if isinstance(task.for_each, Dataset):
            return self.load(task.for_each, inputs)[1]
        if task.for_each is None or item_sources(task):
            return None
        written, variables = task.for_each, {"inputs": inputs}
        items = run_blocking(
            evaluate(written, variables) if isinstance(written, str) else render_data(written, variables)
        )
        return items if isinstance(items, list) else None

    def _matches(self, pattern: str) -> list[dict[str, str]]:
        parts = Path(pattern).parts
        fixed = list(takewhile(lambda part: not glob.has_magic(part) or self._is_folder(parts, part), parts[:-1]))
        folder, rest = os.path.join(*fixed or "."), parts[len(fixed) :]
        self._snapshots.check(folder, root := self._project.locate(folder).resolve())
        found = glob.iglob("/".join(rest) + "/" * pattern.endswith("/"), root_dir=root, recursive=True)
        names = sorted({*islice((os.path.normpath(name) for name in found if self._is_item(root, name)), ITEMS + 1)})
        if not names:
            raise UserError(f"nothing fits {pattern}. Paths start at {self._project.root}, and case matters.")
        if len(names) > ITEMS:
            raise UserError(f"{pattern} has over {ITEMS:,} matches, which is the limit.")
        ending = _fixed_ending(rest)
        return [
            {"id": name.removesuffix(ending), "name": os.path.basename(name), "path": str(Path(folder, name))}
            for name in names
        ]

    def _is_folder(self, parts: Sequence[str], part: str) -> bool:
        """Whether this part of a pattern is a folder's real name, such as `data [old]`."""
        return self._project.locate(os.path.join(*parts[: parts.index(part) + 1])).is_dir()

    def _is_item(self, root: Path, name: str) -> bool:
        if name != name.encode(errors="replace").decode():
            raise UserError(f"the file name {name!a} is not UTF-8. Rename it, for example with convmv.")
        is_clutter = any(part in IGNORED_NAMES or CLUTTER.fullmatch(part) for part in name.split("/"))
        return bool(name) and not is_clutter and not self._snapshots.is_left_out(root / name, root)


def _fixed_ending(parts: Sequence[str]) -> str:
    """Return what every match of a pattern ends with, such as `.md` or `/README.md`. It says nothing about an item."""
    ending = re.split(r"[]*?]", "/".join(parts))[-1]
    return ending if ending.startswith((".", "/")) and glob.has_magic("".join(parts)) else ""
