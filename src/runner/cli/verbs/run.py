"""With no verb: run a pipeline, or with -m a sweep."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.cli.help import help_text
from runner.errors import UserError
from runner.project_dir import ProjectDir

# The flags that Hydra answers.
HYDRA_FLAGS = ("--cfg", "--package", "--resolve", "--info", "--hydra-help")
INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-h", "--help", action="store_true")
    _add_hydra_flags(parser)


def _add_hydra_flags(parser: ArgumentParser) -> None:
    switch: dict[str, Any] = {"action": "store_const", "const": ""}
    parser.add_argument(
        "--cfg", "-c", dest="--cfg", choices=("job", "hydra", "all"), help="print job, hydra or all config"
    )
    parser.add_argument("--package", "-p", dest="--package", metavar="KEY", help="with --cfg, print only this part")
    parser.add_argument("--resolve", dest="--resolve", help="with --cfg, fill in interpolations", **switch)
    parser.add_argument("--info", "-i", dest="--info", nargs="?", const="all", choices=INFO, help=", ".join(INFO))
    parser.add_argument("--hydra-help", dest="--hydra-help", help="print this", **switch)


def main(project: ProjectDir, options: Namespace) -> int:
    if options.help:
        print(help_text(project, options.verbs))
        return 0
    if options.version:
        from importlib.metadata import version

        print(f"dsh-runner {version('dsh-runner')}")
        return 0
    given = {flag: value for flag in HYDRA_FLAGS if (value := getattr(options, flag)) is not None}
    if given:
        return _run_hydra_flags(project, given, options.overrides)

    from runner.harness.prewarm import prewarmed_pool

    pool = prewarmed_pool(project)  # the runtime starts while Hydra is imported and the config is composed

    from runner.config.build import Builder
    from runner.launch.command import Command

    command = Command.of(Builder(project), options.overrides, multirun=options.multirun)

    # Only now, so that a config error does not wait for the engine's imports.
    from runner.cli.summary import report
    from runner.cli.terminal import run_with_progress

    return report(run_with_progress(project, lambda runner: runner.run(command), pool), as_json=options.json)


def _run_hydra_flags(project: ProjectDir, flags: dict[str, str], overrides: list[str]) -> int:
    from runner.config.compose import Composer
    from runner.config.hydra_flags import job_yaml, run_hydra

    if flags.keys() <= {"--package", "--resolve"}:
        raise UserError("--package and --resolve go with --cfg job.")
    config = Composer(project).compose(overrides)
    if flags.get("--cfg") == "job":
        print(project.redact(job_yaml(config, flags.get("--package"), resolve="--resolve" in flags)), end="")
    else:
        _add_hydra_flags(parser := ArgumentParser(add_help=False))
        parser.add_argument("overrides", help="KEY=VALUE, as for a run")
        run_hydra(config, flags, parser)
    return 0
