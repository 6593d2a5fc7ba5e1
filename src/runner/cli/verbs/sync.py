from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import replace

from runner.cli import FAILED
from runner.cli.format import eprint
from runner.cli.options import load_settings
from runner.project_dir import ProjectDir
from runner.spec.settings import Mlflow
from runner.store.index import find
from runner.tracking.pending import pending
from runner.tracking.relocate import relocate_artifacts
from runner.tracking.target import Target
from runner.tracking.tracker import Tracker

# How long the server may neither answer nor take any more bytes.
TIMEOUT_SECONDS = 40


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="upload this run or sweep, even if untracked or deleted")


def main(project: ProjectDir, options: Namespace) -> int:
    if options.run and "=" in options.run:
        options.run, options.overrides = None, [options.run, *options.overrides]
    work = {folder.id: (folder, target) for folder, target in pending(project) if not folder.is_live}
    if options.run or options.overrides:
        chosen = Target.of(project, load_settings(project, options).mlflow)
        top = find(project, options.run) if options.run else None
        named = [top, *top.runs()] if top else [folder for folder, _ in work.values()]
        work = {f.id: (f, work[f.id][1] if f.id in work and not options.overrides else chosen) for f in named}
    if options.run:
        work = {name: (folder, replace(target, even_if_deleted=True)) for name, (folder, target) in work.items()}
    relocate_artifacts(Target.of(project, Mlflow()))
    with closing(Tracker(project, waits_for_slow_links=True)) as tracker:
        tracker.close_abandoned()
        for folder, target in work.values():
            tracker.upload(folder, target)
        tracker.wait(TIMEOUT_SECONDS)
    failures = {run_id: why for run_id, why in tracker.failures.items() if run_id in work}
    for run_id, why in failures.items():
        eprint(f"{run_id} was not uploaded to {work[run_id][1].display_uri}: {why}")
    print(f"Uploaded {len(work) - len(failures)} of {len(work)} runs." if work else "MLflow has every run.")
    return FAILED if failures else 0
