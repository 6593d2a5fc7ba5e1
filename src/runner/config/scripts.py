"""Loads what `model=demo` says: the file that `model.script` names, or conf/demo/PIPELINE.yaml."""

from pydantic import RootModel

from runner.config.compose import Config
from runner.config.layout import option_file
from runner.errors import UserError, error_context, unknown
from runner.graph.references import check_template, templates_in
from runner.spec.agent import Model
from runner.spec.base import validate
from runner.spec.pipeline import Pipeline
from runner.spec.script import Script
from runner.yamlfile import read_yaml

VARIABLES = ["inputs", "tasks", "item", "persona", "plugins", "attempt", "repeat", "result", "messages"]


def load_script(config: Config, model: Model, pipeline: Pipeline) -> Script:
    project, name = config.composer.project, config.choices["pipeline"]
    path = project.locate(model.script) if model.script else config.composer.file("demo", name)
    # A shipped script knows nothing of a pipeline that only shares a name with the shipped one.
    is_shadowed = option_file(project.root, f"pipeline/{name}") and not option_file(project.root, f"demo/{name}")
    if path is None or (is_shadowed and not model.script):
        return {}
    file = project.display_path(path)
    script = validate(RootModel[Script], read_yaml(path) or {}, file).root
    with error_context(file):
        for key, steps in script.items():
            if (task := key.partition(".")[0]) != "*" and task not in pipeline.tasks:
                raise UserError(unknown("task", task, pipeline.tasks))
            for step in steps:
                conditions = [f"{{{{ {step.when} }}}}"] if step.when else []
                for _, source in templates_in([step.text, step.args, *conditions], key):
                    check_template(pipeline, key, source, VARIABLES)
    return script
