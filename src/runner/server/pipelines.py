"""The pipelines that clients may start, and the inputs that they may set."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from runner.config.build import Builder
from runner.config.compose import Composer
from runner.config.layout import SUFFIXES
from runner.config.overrides import quote
from runner.errors import UserError, error_context, unknown
from runner.graph.references import templates_in
from runner.graph.templates import Reference, references
from runner.server.schemas import ApiError, Offer
from runner.spec.run import Job
from runner.spec.settings import Serve
from runner.text import read_text

# The keys of a task where an input is only text. Anywhere else it may pick a file, a command or a function's argument.
TEXT_KEYS = re.compile(
    r"prompt|goal|approve|when|until|for_each|description|schema\..*|context\.query"
    r"|(checks|scores)\.[^.]+\.(judge|prefer|contains|expr|match|as|value)"
)
INTERPOLATION = re.compile(r"(?<!\\)\$\{[^}]*")


class PipelineCatalog:
    """Lists and builds the pipelines for clients. Make one call at a time: its composer is not thread-safe."""

    def __init__(self, composer: Composer, serve: Serve, overrides: Sequence[str]) -> None:
        self._composer = composer
        self._serve = serve
        self._overrides = [each for each in overrides if not each.lstrip("+~").startswith("pipeline.")]
        self._describe = cache(self._read_pipeline)
        known = composer.options("pipeline")
        self._names = known if serve.pipelines is None else serve.pipelines
        for key, names in (("pipelines", self._names), ("open_inputs", serve.open_inputs)):
            for name in names:
                if (pipeline := name.rpartition(".")[0] if key == "open_inputs" else name) not in known:
                    raise UserError(f"serve.{key}: {unknown('pipeline', pipeline or name, known)}")

    def list_pipelines(self) -> Iterator[Offer]:
        for name in self._names:
            with suppress(UserError):  # starting a broken pipeline says what is wrong with it
                yield self._describe(name)[0]

    def job(self, name: str, inputs: Mapping[str, Any]) -> Job:
        if name not in self._names:
            raise ApiError(404, unknown("pipeline", name, self._names))
        info, protected = self._describe(name)
        for key in inputs:
            if key in protected:
                raise ApiError(
                    403,
                    f"inputs.{key} reaches a path, a command or a setting, so a client cannot set it. "
                    f"To allow it, add {name}.{key} to serve.open_inputs.",
                )
            if key not in info.inputs:
                raise UserError(unknown("input", key, info.inputs))
        given = [f"inputs.{key}={quote(value)}" for key, value in inputs.items() if value is not None]
        return Builder(self._composer.project, self._composer).job([*self._arguments(name), *given])

    def _arguments(self, name: str) -> list[str]:
        return [*self._overrides, f"pipeline={quote(name)}", "repeats=1"]

    def _read_pipeline(self, name: str) -> tuple[Offer, set[str]]:
        """Return the pipeline as clients see it, and the inputs that they may not set."""
        config = self._composer.compose(self._arguments(name))
        pipeline = config.tree["pipeline"]
        declared = pipeline.get("inputs") or {}
        if not isinstance(declared, dict):
            raise UserError(f"{config.label('pipeline')}: inputs: write them as NAME: DEFAULT.")
        with error_context(config.label("pipeline")):
            read = {reference[1:2] for reference in _sensitive_references(pipeline) if reference[0] == "inputs"}
        # An option that a task names is not in the tree yet, so all of the project's config is looked through.
        files = (path for path in self._composer.project.root.glob("conf/**/*") if path.suffix in SUFFIXES)
        for text in (*(text for _, text in templates_in(config.tree, "")), *map(read_text, files)):
            for interpolation in INTERPOLATION.findall(text):
                words = re.findall(r"[\w-]+", interpolation)
                read |= {()} if words[-1:] == ["inputs"] else {(word,) for word in words}
        protected = {key for key in declared if read & {(), (key,)} and f"{name}.{key}" not in self._serve.open_inputs}
        inputs = {key: value for key, value in declared.items() if key not in protected}
        return Offer(name=name, description=str(pipeline.get("description") or ""), inputs=inputs), protected


def _sensitive_references(pipeline: dict[str, Any]) -> set[Reference]:
    """Return what the pipeline's templates read outside the keys that hold only text."""
    places = {key: pipeline.get(key) for key in ("files", "workspace")}
    found = {reference for _, source in templates_in(places, "") for reference in references(source)}
    tasks = pipeline.get("tasks")
    for task in tasks.values() if isinstance(tasks, dict) else ():
        sources = [source for key, source in templates_in(task, "") if not TEXT_KEYS.fullmatch(key[1:])]
        own = {reference for source in sources for reference in references(source)}
        if any(reference[0] == "item" for reference in own):
            items = task.get("for_each")
            for _, source in templates_in(f"{{{{ {items} }}}}" if isinstance(items, str) else items, ""):
                own |= references(source)
        found |= own
    return found
