from argparse import Namespace

from runner.cli.attend import attend
from runner.cli.options import add_run
from runner.cli.outcome import report
from runner.project import Project
from runner.store.index import find

arguments = add_run


def main(project: Project, options: Namespace) -> int:
    folder = find(project, options.run)
    return report(attend(project, lambda sitting: sitting.resume(folder, options.overrides)), as_json=options.json)
