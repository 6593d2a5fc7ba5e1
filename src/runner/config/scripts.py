"""Loads what `model=demo` says: the file that `model.script` names, or conf/demo/PIPELINE.yaml."""

from pathlib import Path

from pydantic import RootModel

from runner.config.compose import Config
from runner.config.layout import option_file
from runner.errors import UserError, error_context, unknown
from runner.graph.references import LOOP_VARIABLES, check_template, templates_in
from runner.spec.agent import Model
from runner.spec.base import validate
from runner.spec.pipeline import Pipeline
from runner.spec.script import Script
from runner.yamlfile import read_yaml

VARIABLES = [
    "inputs",
    "tasks",
    "item",
    "persona",
    "plugins",
    "attempt",
    "repeat",
    "result",
    "messages",
    *LOOP_VARIABLES,
]


def load_script(config: Config, model: Model, pipeline: Pipeline, called: dict[str, str]) -> Script:
    """`called` names, by task, the pipelines that are called. A caller's script overrides theirs."""
    script: Script = {}
    for path, name in reversed(called.items()):
        inner = _read(config, _own_file(config, name), pipeline.all_tasks()[path].inner)
        script |= {f"{path}/{key}": steps for key, steps in inner.items()}
    file = config.composer.project.locate(model.script) if model.script else None
    return script | _read(config, file or _own_file(config, config.choices["pipeline"]), pipeline)


def _own_file(config: Config, name: str) -> Path | None:
    root = config.composer.project.root
    # A shipped script knows nothing of a pipeline that only shares a name with the shipped one.
    is_shadowed = option_file(root, f"pipeline/{name}") and not option_file(root, f"demo/{name}")
    return None if is_shadowed else config.composer.file("demo", name)


def _read(config: Config, path: Path | None, pipeline: Pipeline) -> Script:
    if path is None:
        return {}
    file, tasks = config.composer.project.display_path(path), pipeline.all_tasks()
    script = validate(RootModel[Script], read_yaml(path) or {}, file).root
    with error_context(file):
        for key, steps in script.items():
            caller, _, name = (task := key.partition(".")[0]).rpartition("/")
            own = (tasks[caller].inner if caller in tasks else None) if caller else pipeline
            if own is None or (name != "*" and task not in tasks):
                raise UserError(unknown("task", task, tasks))
            for step in steps:
                conditions = [f"{{{{ {step.when} }}}}"] if step.when else []
                for _, source in templates_in([step.text, step.args, *conditions], key):
                    check_template(own, key, source, VARIABLES)
    return script
