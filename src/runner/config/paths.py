"""What a path template can stand for, as far as that is known before the run."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.config.datasets import Datasets
from runner.errors import UserError
from runner.graph.inputs import bind
from runner.graph.references import templates_in
from runner.graph.templates import Variables, references, render, render_data
from runner.limits import ITEMS
from runner.spec.base import digest
from runner.spec.task import Dataset, Task
from runner.workers import run_blocking

UNKNOWN = "\0"
_ONE_INPUT = re.compile(r"\{\{-?\s*inputs\.([\w-]+)\s*-?\}\}")


@dataclass(frozen=True)
class KnownInputs:
    """A pipeline's inputs. One that is called for each item has a set of them for each."""

    root: Path
    datasets: Datasets
    sets: list[dict[str, Any]]
    # The inputs that differ between calls, each as a `pattern`, and of those the ones that only the run will know.
    patterns: dict[str, str] = field(default_factory=dict)
    late: frozenset[str] = frozenset()
    # Whether the items behind them are the project's own paths.
    is_trusted: bool = True

    def is_fixed(self, template: str) -> bool:
        found = references(template)
        return all(each[0] == "inputs" and not (self.patterns.keys() & (each[1:2] or self.patterns)) for each in found)

    def is_late(self, template: str) -> bool:
        return any(
            bool(self.late.intersection(keys[:1] or self.late)) if root == "inputs" else root != "item"
            for root, *keys in references(template)
        )

    def render(self, template: str) -> str:
        """Render a template that `is_fixed`."""
        return run_blocking(render(template, {"inputs": self.sets[0]}))

    def pattern(self, template: str) -> tuple[str, str]:
        """Return a path with UNKNOWN for each value that varies, and the folder that it starts with."""
        pattern = "".join(self._pattern_part(part) for part in re.split(r"(\{\{.*?\}\})", template))
        return pattern, os.path.dirname(re.split(r"\0|\{%", pattern)[0])

    def _pattern_part(self, part: str) -> str:
        if not part.startswith("{{"):
            return part
        if self.is_fixed(part):
            return self.render(part)
        return self.patterns[whole[1]] if (whole := _ONE_INPUT.fullmatch(part)) else UNKNOWN

    def variables(self, task: Task, *, with_items: bool) -> list[Variables] | None:
        """List what each of a task's units will see. Returns None if its items are not known yet."""
        if not with_items or task.for_each is None:
            return [{"inputs": inputs} for inputs in self.sets]
        written = task.for_each.template if isinstance(task.for_each, Dataset) else task.for_each
        sources = templates_in(
            f"{{{{ {written} }}}}" if written is task.for_each and isinstance(written, str) else written, ""
        )
        if any(self.is_late(source) for _, source in sources):
            return None
        found: list[Variables] = []
        for inputs in self.sets:
            if (items := self.datasets.items(task, inputs)) is None:
                return None
            found += [{"inputs": inputs, "item": item} for item in items]
            if len(found) > ITEMS:
                raise UserError(f"with the fan-outs around it, it has over {ITEMS:,} items, which is the limit.")
        return found

    def paths(self, task: Task, template: str) -> list[str] | None:
        """Render a path for each unit. Returns None if that takes another task's result."""
        if self.is_fixed(template):
            return [os.path.normpath(self.render(template) or "''")]
        reads_item = any(reference[0] == "item" for reference in references(template))
        if self.is_late(template) or (units := self.variables(task, with_items=reads_item)) is None:
            return None
        paths = list(dict.fromkeys(os.path.normpath(run_blocking(render(template, each))) for each in units))
        folder = self.pattern(template)[1]
        top = os.path.abspath(self.root / folder)
        # A data set may come from anyone, so an item names no file outside the folder that the path starts in.
        for path in () if self.is_trusted and (_has_own_paths(task) or not reads_item) else paths:
            if (own := os.path.abspath(self.root / path)) == top:
                raise UserError(f"an item leaves {template} without a name. Fill in its empty field.")
            if not Path(own).is_relative_to(top) or path.startswith("~") != folder.startswith("~"):
                raise UserError(f"an item leads to {path}, which is outside {folder or 'the project'}.")
        return paths

    def inside(self, task: Task) -> KnownInputs:
        """Work out the inputs of the pipeline that a task calls."""
        given = task.plain(exclude={"pipeline"}).get("with", {})
        texts = {name: [text for _, text in templates_in(value, "")] for name, value in given.items()}
        varying = [name for name in given if not all(map(self.is_fixed, texts[name]))]
        late = {name for name in varying if any(map(self.is_late, texts[name]))}
        if (
            units := self.variables(task, with_items=bool({*varying} - late)) if varying else None
        ) is None or not units:
            late, units = {*varying}, [{"inputs": self.sets[0]}]
        known = {name: value for name, value in given.items() if name not in late}
        values = (
            bind(task.inner.inputs, run_blocking(render_data(known, each)) | dict.fromkeys(late)) for each in units
        )
        patterns = {name: self.pattern(given[name])[0] if isinstance(given[name], str) else UNKNOWN for name in varying}
        is_trusted = self.is_trusted and (task.for_each is None or _has_own_paths(task))
        sets = list({digest(each): each for each in values}.values())
        return KnownInputs(self.root, self.datasets, sets, patterns, frozenset(late), is_trusted)


def _has_own_paths(task: Task) -> bool:
    return isinstance(task.for_each, Dataset) and task.for_each.glob is not None
