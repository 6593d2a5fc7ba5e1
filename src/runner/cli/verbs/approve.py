from argparse import ArgumentParser, Namespace

from runner.cli.options import add_run_arguments
from runner.cli.summary import report
from runner.cli.terminal import run_with_progress
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.store.index import find
from runner.tasks.approval import record_decision


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("task", metavar="TASK", help="the task that is waiting")
    parser.add_argument("--reject", action="store_true", help="fail the task, which skips those that need it")
    parser.add_argument("--comment", default="", help="becomes the task's text")


def main(project: ProjectDir, options: Namespace) -> int:
    folder = find(project, options.run)

    def answer(_: RunFolder) -> None:
        record_decision(folder, options.task, approved=not options.reject, comment=options.comment)

    runner = run_with_progress(project, lambda runner: runner.resume(folder, options.overrides, answer))
    return report(runner, as_json=options.json)
