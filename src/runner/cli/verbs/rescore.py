from argparse import Namespace

from runner.cli.options import add_run_arguments
from runner.cli.summary import report
from runner.cli.terminal import run_with_progress
from runner.harness.pool import Pool
from runner.project_dir import ProjectDir
from runner.store.index import find

add_arguments = add_run_arguments


def main(project: ProjectDir, options: Namespace) -> int:
    folder = find(project, options.run)
    # With a pool of its own, no runtime starts unless a judge needs one.
    runner = run_with_progress(project, lambda runner: runner.rescore(folder, options.overrides), Pool(project))
    return report(runner, as_json=options.json)
