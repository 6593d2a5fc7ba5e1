from argparse import ArgumentParser, Namespace
from functools import partial

from runner.cli.attend import attend
from runner.cli.options import add_run
from runner.cli.outcome import report
from runner.project import Project
from runner.store.index import find
from runner.sweep.sitting import decide


def arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK", help="the task that is waiting")
    parser.add_argument("--reject", action="store_true", help="fail the task, which skips those that need it")
    parser.add_argument("--comment", default="", help="becomes the task's text")


def main(project: Project, options: Namespace) -> int:
    folder = find(project, options.run)
    answer = partial(decide, folder, options.task, approved=not options.reject, comment=options.comment)
    return report(
        attend(project, lambda sitting: sitting.resume(folder, options.overrides, answer)), as_json=options.json
    )
