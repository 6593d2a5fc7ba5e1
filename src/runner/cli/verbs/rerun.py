from argparse import Namespace

from runner.cli.format import eprint
from runner.cli.options import add_run_arguments, load_settings
from runner.cli.summary import report
from runner.cli.terminal import run_with_progress
from runner.config.build import Builder, load_stored_spec
from runner.launch import past_runs
from runner.launch.command import Command
from runner.project_dir import ProjectDir
from runner.spec.run import Job, RunSpec
from runner.store.index import find
from runner.tracking.queries import MLFLOW_ID, fetch_spec
from runner.tracking.target import Target

MAX_DIFFERENCES_SHOWN = 20
add_arguments = add_run_arguments


def main(project: ProjectDir, options: Namespace) -> int:
    builder = Builder(project)
    past = _past_specs(builder, options)
    jobs = [Job(past_runs.rerun(builder, spec, run_id, options.overrides), None) for run_id, spec in past.items()]
    checker = Builder(project, dry=True)
    differences = list(dict.fromkeys(line for spec in past.values() for line in past_runs.differences(checker, spec)))
    if differences:
        eprint("The project differs from this run now. The rerun uses what was frozen, except for `call` code:")
    for line in differences[:MAX_DIFFERENCES_SHOWN]:
        eprint(f"  {line}")
    if len(differences) > MAX_DIFFERENCES_SHOWN:
        eprint(f"  and {len(differences) - MAX_DIFFERENCES_SHOWN} more")
    runner = run_with_progress(project, lambda runner: runner.run(Command(jobs, sweep=len(jobs) > 1)))
    return report(runner, as_json=options.json)


def _past_specs(builder: Builder, options: Namespace) -> dict[str, RunSpec]:
    if MLFLOW_ID.fullmatch(options.run):
        target = Target.of(builder.project, load_settings(builder.project, options).mlflow)
        spec = fetch_spec(builder.project, target, options.run, builder.snapshots.blobs)
        # The other machine's address for the store may mean nothing here.
        here = spec.settings.model_copy(update={"mlflow": spec.settings.mlflow.model_copy(update={"uri": None})})
        return {options.run: spec.model_copy(update={"settings": here})}
    return {folder.id: load_stored_spec(folder) for folder in find(builder.project, options.run).runs()}
