"""Freezes the files that a pipeline names, and checks them before anything is spent."""

import glob
import os
import re
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path
from typing import Any

from runner.errors import UserError, error_context, unknown
from runner.graph.order import Graph
from runner.graph.references import check_template, templates_in
from runner.graph.templates import evaluate, references, render, render_data
from runner.knowledge.quoting import file_text, session_text
from runner.limits import ITEMS
from runner.spec.pipeline import Pipeline
from runner.spec.run import Source
from runner.spec.task import ItemFile, Task
from runner.store.snapshots import SINGLE_FILE, Snapshots
from runner.tables import read_rows
from runner.workers import run_blocking


class PipelineFiles:
    def __init__(self, pipeline: Pipeline, graph: Graph, inputs: dict[str, Any], snapshots: Snapshots) -> None:
        self._pipeline = pipeline
        self._graph = graph
        self._inputs = inputs
        self._snapshots = snapshots
        self._project = snapshots.project
        self.data: dict[str, Source] = {}
        self.context_files: dict[str, Source] = {}
        self.files: dict[str, Source] = {}
        for name, written in pipeline.files.items():
            with error_context(f"files.{name}"):
                self.files[name] = snapshots.take(self._render_path(written))
                if name == "." and SINGLE_FILE in self.files[name].files:
                    raise UserError("only a folder can be the whole workspace. Give the file a name.")
        self.workspace = self._workspace()
        self._workspace_files = {path for name, source in self.files.items() for path in source.mounted_at(name)}

    def _render_path(self, written: str) -> str:
        check_template(self._pipeline, "a path can use only inputs", written, ["inputs"])
        return run_blocking(render(written, {"inputs": self._inputs}))

    def _workspace(self) -> Source | None:
        shared = self._pipeline.workspace
        with error_context("workspace"):
            if shared is None:
                return None
            if shared.path is not None:
                if self.files:
                    raise UserError("`files` would overwrite what is in the folder. Put them there, or use git.")
                return Source(path=self._render_path(shared.path), files={})
            source = self._snapshots.take(self._render_path(shared.git or ""), git=True)
            if SINGLE_FILE in source.files:
                raise UserError(f"{source.path} must be a folder with files in it.")
            return source

    def add_task(self, name: str, task: Task) -> None:
        if isinstance(task.for_each, ItemFile):
            with error_context("for_each.file"):
                path = self._render_path(task.for_each.file)
                self.data[path] = self._snapshots.take(path)
                read_rows(self._project.locate(path), path, most=ITEMS)
        for attachment in task.uses.attachments:
            with error_context("context"):
                if attachment.file and all(reference[0] == "inputs" for reference in references(attachment.file)):
                    self._add_attachment(name, self._render_path(attachment.file), self.data)
                elif attachment.file:
                    self._add_templated(name, task, attachment.file)
                elif attachment.session:
                    check_template(self._pipeline, "a session can use only inputs", attachment.session, ["inputs"])
                    session_text(self._project, self._render_path(attachment.session))

    def _add_templated(self, name: str, task: Task, template: str) -> None:
        """Take each item's file. Where a model's answer decides the path, take all that fit inside a named folder."""
        pattern = "".join(self._pattern_part(part) for part in re.split(r"(\{\{.*?\}\})", template))
        folder, items = os.path.dirname(re.split(r"\0|\{%", pattern)[0]), self._known_items(task)
        top = os.path.abspath(self._project.root / folder)
        if items is not None and all(reference[0] != "tasks" for reference in references(template)):
            paths = (run_blocking(render(template, {"inputs": self._inputs, "item": item})) for item in items)
            for path in dict.fromkeys(map(os.path.normpath, paths)):
                # A data set may come from anyone, so an item names no file outside the folder that the path starts in.
                if not Path(os.path.abspath(self._project.root / path)).is_relative_to(top):
                    raise UserError(f"an item leads to {path}, which is outside {folder or 'the project'}.")
                self._add_attachment(name, path, self.context_files)
            return
        if folder and (root := self._project.locate(folder)).is_dir() and root.resolve() != self._project.root:
            wanted = "*" if "{%" in pattern else glob.escape(os.path.normpath(pattern)).replace("\0", "*")
            for inner in self._snapshots.names(folder):
                if fnmatchcase(path := os.path.normpath(f"{folder}/{inner}"), wanted):
                    self.context_files[path] = self._snapshots.take(path)
        elif not (self._workspace_files or self.workspace or self._upstream_tasks(name)):
            raise UserError(
                f"no file can be found at {template}. Start the path with a folder of the project, or list the files "
                "under `files`."
            )

    def _pattern_part(self, part: str) -> str:
        """Render one part of a path template, with a NUL for a value that is not known yet."""
        if not part.startswith("{{"):
            return part
        return self._render_path(part) if all(reference[0] == "inputs" for reference in references(part)) else "\0"

    def _known_items(self, task: Task) -> list[Any] | None:
        if isinstance(task.for_each, ItemFile):
            return read_rows(self._project.locate(path := self._render_path(task.for_each.file)), path)
        written = f"{{{{ {task.for_each} }}}}" if isinstance(task.for_each, str) else task.for_each
        if any(reference[0] == "tasks" for _, text in templates_in(written, "") for reference in references(text)):
            return None
        variables = {"inputs": self._inputs}
        items = run_blocking(
            evaluate(task.for_each, variables) if isinstance(task.for_each, str) else render_data(written, variables)
        )
        return items if isinstance(items, list) else None

    def _upstream_tasks(self, task: str) -> list[Task]:
        return [each for name, each in self._pipeline.tasks.items() if self._graph.precedes(name, task)]

    def _add_attachment(self, task: str, path: str, sources: dict[str, Source]) -> None:
        """Check and snapshot an attached file of the project, unless the workspace will have that file."""
        upstream = self._upstream_tasks(task)
        outputs = [output for each in upstream for output in each.outputs]
        is_output = any(fnmatch(path, output) or path.startswith(f"{output}/") for output in outputs)
        if path in self._workspace_files or is_output:
            return
        if (own := self._project.locate(path)).exists():
            self._snapshots.check(path, own)
            if not own.is_file():
                raise UserError(f"{path} is not a file. For a folder, make a knowledge base of it.")
            # Before it is copied, so that a file that is too large is refused at once.
            file_text(own, path)
            sources[path] = self._snapshots.take(path)
        elif not upstream and not self.workspace:
            siblings = [self._project.display_path(each) for each in self._project.locate(path).parent.glob("*")]
            raise UserError(unknown("file", path, [*self._workspace_files, *siblings]))
