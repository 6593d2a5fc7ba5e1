"""With no verb: run a pipeline, or with -m a sweep."""

from argparse import ArgumentParser, Namespace

from runner.cli.help import help_text
from runner.project_dir import ProjectDir

# Hydra answers these itself. The options have short forms, and may take a value.
HYDRA_SWITCHES = ("--hydra-help", "--resolve")
HYDRA_OPTIONS = {"--cfg": ["-c"], "--package": ["-p"], "--info": ["-i"]}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-h", "--help", action="store_true")
    for flag in HYDRA_SWITCHES:
        parser.add_argument(flag, dest=flag, action="store_const", const="")
    for flag, others in HYDRA_OPTIONS.items():
        parser.add_argument(flag, *others, dest=flag, nargs="?", const="", metavar="WHAT")


def main(project: ProjectDir, options: Namespace) -> int:
    if options.help:
        print(help_text(project, options.verbs))
        return 0
    if options.version:
        from importlib.metadata import version

        print(f"dsh-runner {version('dsh-runner')}")
        return 0
    given = {flag: value for flag in (*HYDRA_SWITCHES, *HYDRA_OPTIONS) if (value := getattr(options, flag)) is not None}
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

    config = Composer(project).compose(overrides)
    if flags.get("--cfg") == "job":
        print(project.redact(job_yaml(config, flags.get("--package"), resolve="--resolve" in flags)), end="")
    else:
        run_hydra(config, [word for pair in flags.items() for word in pair if word])
    return 0
