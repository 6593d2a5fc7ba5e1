"""Freezes the files that a pipeline names, and checks them before anything is spent."""

import glob
import os
from copy import copy
from fnmatch import fnmatch, fnmatchcase
from typing import Any

from runner.config.datasets import Datasets
from runner.config.paths import KnownInputs
from runner.errors import UserError, error_context, unknown
from runner.graph.order import Graph
from runner.graph.references import LOOP_VARIABLES, check_template
from runner.knowledge.quoting import file_text, session_text
from runner.spec.pipeline import Pipeline
from runner.spec.run import INNER_FILES, Source
from runner.spec.task import Check, Dataset, FileText, Task, TaskOrCheck
from runner.store.snapshots import SINGLE_FILE, Snapshots


class PipelineFiles:
    def __init__(self, pipeline: Pipeline, inputs: dict[str, Any], snapshots: Snapshots, datasets: Datasets) -> None:
        self._pipeline = pipeline
        self._graph = Graph.of(pipeline)
        self._inputs = KnownInputs(snapshots.project.root, datasets, [inputs])
        # For a pipeline inside a task: that task's path and a slash, and whether it may be handed any files.
        self._prefix, self._has_outer_files = "", False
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
        if not self._inputs.is_fixed(written):
            raise UserError(f"{written} must be the same for every call of this pipeline.")
        return self._inputs.render(written)

    def inside(self, name: str, task: Task) -> PipelineFiles:
        """Go on with the pipeline that a task calls. Its `files` may differ for each call."""
        inner = copy(self)
        inner._pipeline = task.inner.model_copy(update={"workspace": self._pipeline.workspace})
        inner._graph, inner._inputs = Graph.of(task.inner), self._inputs.inside(task)
        inner._prefix = f"{self._prefix}{name}/"
        inner._has_outer_files = self._may_get_files(name) or bool(task.inner.files or task.until)
        inner._workspace_files = self._workspace_files | {*task.files, *task.inner.files}
        for target, entry in task.inner.files.items():
            with error_context(f"files.{target}"):
                if self._pipeline.workspace:
                    raise UserError("its own `files` need a folder for each task. Remove the caller's `workspace`.")
                template = entry if isinstance(entry, str) else entry.text
                check_template(task.inner, "a path can use only inputs", template, ["inputs"])
                inner._add_own_files(self._prefix + name, Task(), INNER_FILES, target, entry)
        return inner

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
                check_template(self._pipeline, "a path can use only inputs", task.for_each.template, ["inputs"])
                if self._inputs.paths(task, task.for_each.template) is None:
                    raise UserError("a dataset is read before the run, so its path cannot come from another task.")
                for inputs in self._inputs.sets:
                    source = self._datasets.load(task.for_each, inputs)[0]
                    self.data[source.path] = source
        for prefix, part in task.parts.items():
            self._check_workspace(prefix, part)
            for target, entry in part.files.items():
                with error_context(f"{prefix}files.{target}"):
                    self._add_own_files(self._prefix + name, task, f"{prefix}files.", target, entry)
        for attachment in task.uses.attachments:
            with error_context("context"):
                if attachment.file and self._inputs.is_fixed(attachment.file):
                    self._add_attachment(name, self._render_path(attachment.file), self.data)
                elif attachment.file:
                    self._add_templated(name, task, attachment.file)
                elif attachment.session:
                    check_template(self._pipeline, "a session can use only inputs", attachment.session, ["inputs"])
                    session_text(self._project, self._render_path(attachment.session))

    def _add_own_files(self, path: str, task: Task, prefix: str, target: str, entry: str | FileText) -> None:
        sources = self._own_sources(task, entry) if isinstance(entry, str) else {}
        is_file = not isinstance(entry, str) or any(SINGLE_FILE in each.files for each in sources.values())
        _check_name(target, is_file=is_file)
        if sources:
            self.task_files.setdefault(path, {})[prefix + target] = sources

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
        known = ["inputs", "tasks", *(["item"] if task.for_each is not None else []), *LOOP_VARIABLES]
        check_template(self._pipeline, "a path cannot depend on the work", template, known)
        if (paths := self._inputs.paths(task, template)) is not None:
            return {path: self._snapshots.take(path) for path in paths}
        if not (folder := self._inputs.pattern(template)[1]):
            raise UserError(f"another task decides what {template} is, so start it with a folder of the project.")
        return {os.path.normpath(folder): self._snapshots.take(folder)}

    def _add_templated(self, name: str, task: Task, template: str) -> None:
        """Take each item's file. Where a model's answer decides the path, take all that fit inside a named folder."""
        if (paths := self._inputs.paths(task, template)) is not None:
            for path in paths:
                self._add_attachment(name, path, self.context_files)
            return
        pattern, folder = self._inputs.pattern(template)
        if folder and (root := self._project.locate(folder)).is_dir() and root.resolve() != self._project.root:
            wanted = "*" if "{%" in pattern else glob.escape(os.path.normpath(pattern)).replace("\0", "*")
            for inner in self._snapshots.names(folder):
                if fnmatchcase(path := os.path.normpath(f"{folder}/{inner}"), wanted):
                    self.context_files[path] = self._snapshots.take(path)
        elif not (self._workspace_files or self._may_get_files(name)):
            raise UserError(
                f"no file can be found at {template}. Start the path with a folder of the project, or list the files "
                "under `files`."
            )

    def _may_get_files(self, name: str) -> bool:
        """Whether the task's workspace may hold files whose names are not known here."""
        task = self._pipeline.tasks[name]
        return bool(self._has_outer_files or self.workspace or task.files or task.until or self._graph.needs[name])

    def _upstream_tasks(self, task: str) -> list[Task]:
        return [each for name, each in self._pipeline.tasks.items() if self._graph.precedes(name, task)]

    def _add_attachment(self, task: str, path: str, sources: dict[str, Source]) -> None:
        """Check and snapshot an attached file of the project, unless the workspace will have that file."""
        upstream = self._upstream_tasks(task)
        outputs = [output for task in upstream for each in task.with_inner_tasks for output in each.outputs]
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
        elif not self._may_get_files(task):
            siblings = [self._project.display_path(each) for each in self._project.locate(path).parent.glob("*")]
            raise UserError(unknown("file", path, [*self._workspace_files, *siblings]))


def _check_name(name: str, *, is_file: bool) -> None:
    if name == "." and is_file:
        raise UserError("only a folder can be the whole workspace. Give the file a name.")
