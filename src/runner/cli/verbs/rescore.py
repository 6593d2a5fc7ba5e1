from argparse import Namespace

from runner.cli.options import add_run_arguments
from runner.cli.summary import report
from runner.cli.terminal import run_with_progress
from runner.project_dir import ProjectDir
from runner.store.index import find

add_arguments = add_run_arguments


def main(project: ProjectDir, options: Namespace) -> int:
    folder = find(project, options.run)
    runner = run_with_progress(project, lambda runner: runner.rescore(folder, options.overrides))
    return report(runner, as_json=options.json)
