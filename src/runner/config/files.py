"""Freezes the files that a pipeline names, and checks them before anything is spent."""

import glob
import os
import re
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path
from typing import Any

from runner.config.datasets import Datasets
from runner.errors import UserError, error_context, unknown
from runner.graph.order import Graph
from runner.graph.references import check_template
from runner.graph.templates import references, render
from runner.knowledge.quoting import file_text, session_text
from runner.spec.pipeline import Pipeline
from runner.spec.run import Source
from runner.spec.task import Check, Dataset, Task, TaskOrCheck
from runner.store.snapshots import SINGLE_FILE, Snapshots
from runner.workers import run_blocking


class PipelineFiles:
    def __init__(self, pipeline: Pipeline, inputs: dict[str, Any], snapshots: Snapshots, datasets: Datasets) -> None:
        self._pipeline = pipeline
        self._graph = Graph.of(pipeline)
        self._inputs = inputs
        self._snapshots = snapshots
        self._datasets = datasets
        self._project = snapshots.project
        self.data: dict[str, Source] = {}
        self.context_files: dict[str, Source] = {}
        self.task_files: dict[str, dict[str, dict[str, Source]]] = {}
        self.files: dict[str, Source] = {}
        for name, entry in pipeline.files.items():
            with error_context(f"files.{name}"):
                if isinstance(entry, str):
                    self.files[name] = snapshots.take(self._render_path(entry))
                else:
                    self.files[name] = snapshots.of_text(f"files.{name}", self._render_path(entry.text))
                _check_name(name, is_file=SINGLE_FILE in self.files[name].files)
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
        if isinstance(task.for_each, Dataset):
            with error_context(f"for_each.{'glob' if task.for_each.glob else 'file'}"):
                self._render_path(task.for_each.template)
                source = self._datasets.load(task.for_each, self._inputs)[0]
                self.data[source.path] = source
        for prefix, part in task.parts.items():
            self._check_workspace(prefix, part)
            for target, entry in part.files.items():
                with error_context(key := f"{prefix}files.{target}"):
                    sources = self._own_sources(task, entry) if isinstance(entry, str) else {}
                    _check_name(target, is_file=not sources or any(SINGLE_FILE in s.files for s in sources.values()))
                if sources:
                    self.task_files.setdefault(name, {})[key] = sources
        for attachment in task.uses.attachments:
            with error_context("context"):
                if attachment.file and all(reference[0] == "inputs" for reference in references(attachment.file)):
                    self._add_attachment(name, self._render_path(attachment.file), self.data)
                elif attachment.file:
                    self._add_templated(name, task, attachment.file)
                elif attachment.session:
                    check_template(self._pipeline, "a session can use only inputs", attachment.session, ["inputs"])
                    session_text(self._project, self._render_path(attachment.session))

    def _check_workspace(self, prefix: str, part: TaskOrCheck) -> None:
        if (shared := self._pipeline.workspace) and isinstance(part, Task) and part.files:
            raise UserError("a task's own `files` need a folder for each task. Remove `workspace`, or these files.")
        if shared and shared.path is not None and isinstance(part, Check) and part.has_own_folder:
            raise UserError(
                f"{prefix[:-1]}: `files` and `keep` need the task's starting files, which a workspace.path does not "
                "store. Use workspace.git."
            )

    def _own_sources(self, task: Task, template: str) -> dict[str, Source]:
        """Take each item's file or folder. Where a model's answer decides the path, take the folder it starts with."""
        known = ["inputs", "tasks", *(["item"] if task.for_each is not None else [])]
        check_template(self._pipeline, "a path cannot depend on the work", template, known)
        if (paths := self._known_paths(task, template)) is not None:
            return {path: self._snapshots.take(path) for path in paths}
        if not (folder := self._pattern(template)[1]):
            raise UserError(f"another task decides what {template} is, so start it with a folder of the project.")
        return {os.path.normpath(folder): self._snapshots.take(folder)}

    def _pattern(self, template: str) -> tuple[str, str]:
        """Return a path with a NUL for each value that is not known yet, and the folder that it starts with."""
        pattern = "".join(self._pattern_part(part) for part in re.split(r"(\{\{.*?\}\})", template))
        return pattern, os.path.dirname(re.split(r"\0|\{%", pattern)[0])

    def _known_paths(self, task: Task, template: str) -> list[str] | None:
        """Render a path for each item. Returns None if that takes another task's result."""
        roots = {reference[0] for reference in references(template)}
        if roots <= {"inputs"}:
            return [os.path.normpath(self._render_path(template) or "''")]
        if "tasks" in roots or (items := self._datasets.items(task, self._inputs)) is None:
            return None
        rendered = (run_blocking(render(template, {"inputs": self._inputs, "item": item})) for item in items)
        paths, folder = list(dict.fromkeys(map(os.path.normpath, rendered))), self._pattern(template)[1]
        top = os.path.abspath(self._project.root / folder)
        # A data set may come from anyone, so an item names no file outside the folder that the path starts in.
        for path in () if isinstance(task.for_each, Dataset) and task.for_each.glob else paths:
            if (own := os.path.abspath(self._project.root / path)) == top:
                raise UserError(f"an item leaves {template} without a name. Fill in its empty field.")
            if not Path(own).is_relative_to(top) or path.startswith("~") != folder.startswith("~"):
                raise UserError(f"an item leads to {path}, which is outside {folder or 'the project'}.")
        return paths

    def _add_templated(self, name: str, task: Task, template: str) -> None:
        """Take each item's file. Where a model's answer decides the path, take all that fit inside a named folder."""
        if (paths := self._known_paths(task, template)) is not None:
            for path in paths:
                self._add_attachment(name, path, self.context_files)
            return
        pattern, folder = self._pattern(template)
        if folder and (root := self._project.locate(folder)).is_dir() and root.resolve() != self._project.root:
            wanted = "*" if "{%" in pattern else glob.escape(os.path.normpath(pattern)).replace("\0", "*")
            for inner in self._snapshots.names(folder):
                if fnmatchcase(path := os.path.normpath(f"{folder}/{inner}"), wanted):
                    self.context_files[path] = self._snapshots.take(path)
        elif not (self._workspace_files or self.workspace or task.files or self._upstream_tasks(name)):
            raise UserError(
                f"no file can be found at {template}. Start the path with a folder of the project, or list the files "
                "under `files`."
            )

    def _pattern_part(self, part: str) -> str:
        """Render one part of a path template, with a NUL for a value that is not known yet."""
        if not part.startswith("{{"):
            return part
        return self._render_path(part) if all(reference[0] == "inputs" for reference in references(part)) else "\0"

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
        elif not (upstream or self.workspace or self._pipeline.tasks[task].files):
            siblings = [self._project.display_path(each) for each in self._project.locate(path).parent.glob("*")]
            raise UserError(unknown("file", path, [*self._workspace_files, *siblings]))


def _check_name(name: str, *, is_file: bool) -> None:
    if name == "." and is_file:
        raise UserError("only a folder can be the whole workspace. Give the file a name.")
