"""Puts the pipelines that tasks call, and the files that tasks take their text from, in place."""

import json
import re
from functools import partial

from runner.config.compose import Config
from runner.errors import UserError, error_context
from runner.graph.inputs import bind
from runner.graph.references import templates_in
from runner.graph.templates import is_template
from runner.limits import PIPELINE_DEPTH, TASKS
from runner.spec.base import validate
from runner.spec.pipeline import Pipeline
from runner.spec.task import Task
from runner.store.snapshots import Snapshots
from runner.text import read_text


class Expansion:
    def __init__(self, config: Config, snapshots: Snapshots, pipeline: Pipeline) -> None:
        self._config, self._snapshots = config, snapshots
        self._tasks = 0
        # By the path of the calling task: the name of each pipeline that has a file.
        self.called: dict[str, str] = {}
        self.pipeline = self._expand(pipeline, "", [config.choices["pipeline"]])

    def _expand(self, pipeline: Pipeline, prefix: str, files: list[str]) -> Pipeline:
        """`files` names the pipelines that lead here. The last is the one that this is written in."""
        self._tasks += len(pipeline.tasks)
        if self._tasks > TASKS:
            raise UserError(f"with the pipelines that it calls, it has over {TASKS:,} tasks, which is the limit.")
        tasks = {}
        for name, task in pipeline.tasks.items():
            with error_context(f"tasks.{name}", "."):
                tasks[name] = task.with_files_read(partial(self._read, files[-1]))
                if task.kind == "pipeline":
                    tasks[name] = self._with_inner(task, prefix + name, files)
        return pipeline.model_copy(update={"tasks": tasks})

    def _with_inner(self, task: Task, path: str, files: list[str]) -> Task:
        written = task.plain(exclude={"pipeline"} if task.inner else None)
        with error_context("pipeline", "." if task.inner else ": "):
            if path.count("/") >= PIPELINE_DEPTH:
                raise UserError(f"tasks: pipelines are nested deeper than the limit of {PIPELINE_DEPTH} levels.")
            if task.inner:
                inner = self._expand(_callable(task.inner), f"{path}/", files)
            else:
                inner = self._named(written["pipeline"], path, files)
        # A value that is a template gets its type when the task runs.
        given = written.get("with", {})
        late = [name for name in given if any(is_template(text) for _, text in templates_in(given[name], ""))]
        bind(inner.inputs, given | dict.fromkeys(late))
        for name in (name for each in inner.tasks.values() for name in each.all_scores if name in task.scores):
            raise UserError(f"scores.{name}: a task inside has a score of this name. Rename one.")
        return task.model_copy(update={"pipeline": inner})

    def _named(self, name: str, path: str, files: list[str]) -> Pipeline:
        name = self.called[path] = name.removesuffix(".yaml").removesuffix(".yml")
        if name in files:
            raise UserError(
                f"a cycle, {' -> '.join([*files[files.index(name) :], name])}. To repeat work, use `until`."
            )
        if re.search(r"(?<!\\)\$\{\s*inputs\b", json.dumps(self._config.composer.option("pipeline", name))):
            raise UserError(
                f"{name} uses ${{inputs...}}, which Hydra would fill in from its caller. Write {{{{ inputs.NAME }}}}."
            )
        written, file, _ = self._config.mount("pipeline", name)
        pipeline = validate(Pipeline, written, file)
        with error_context(file):
            return self._expand(_callable(pipeline), f"{path}/", [*files, name])

    def _read(self, pipeline: str, written: str) -> str:
        """Read a file that lies in the project, or beside its pipeline."""
        own_file = self._config.composer.file("pipeline", pipeline)
        places = [self._snapshots.project.locate(written), *([own_file.parent / written] if own_file else [])]
        self._snapshots.check(written, path := next((each for each in places if each.is_file()), places[0]))
        if not (text := read_text(path)).strip():
            raise UserError(f"{written} is empty.")
        return text


def _callable(pipeline: Pipeline) -> Pipeline:
    if pipeline.workspace:
        raise UserError("workspace: a called pipeline works in its caller's workspace. Move this key to the caller.")
    return pipeline
