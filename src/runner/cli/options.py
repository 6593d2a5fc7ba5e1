"""Arguments that several verbs take."""

from argparse import ArgumentParser, Namespace

from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.spec.settings import Settings


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run id, the start of one, or `last`")
    parser.add_argument("--json", action="store_true", help="print run.json instead of the result")


def load_settings(project: ProjectDir, options: Namespace) -> Settings:
    """Read the top-level keys of the project's config, with the command's overrides."""
    from runner.config.compose import Composer

    return Composer(project).compose(options.overrides).settings()


def refuse_overrides(options: Namespace) -> None:
    if options.overrides:
        raise UserError(f"'{options.overrides[0]}' means nothing to this verb. See its --help.")
