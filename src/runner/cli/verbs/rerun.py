import re
from argparse import Namespace

from runner.cli.attend import attend
from runner.cli.options import add_run, settings
from runner.cli.outcome import report
from runner.cli.words import say
from runner.config import again
from runner.config.build import Builder
from runner.project import Project
from runner.spec.run import Job, RunSpec
from runner.store.index import find
from runner.tracking.fetch import fetch_spec
from runner.tracking.target import Target

MOST_DIFFERENCES_SHOWN = 20
arguments = add_run


def main(project: Project, options: Namespace) -> int:
    builder = Builder(project)
    past = _past_specs(builder, options)
    jobs = [Job(again.rerun(builder, spec, run_id, options.overrides), None) for run_id, spec in past.items()]
    checker = Builder(project, dry=True)
    differences = list(dict.fromkeys(line for spec in past.values() for line in again.differences(checker, spec)))
    if differences:
        say("The project differs from this run now. The rerun uses what was frozen, except for `call` code:")
    for line in differences[:MOST_DIFFERENCES_SHOWN]:
        say(f"  {line}")
    if len(differences) > MOST_DIFFERENCES_SHOWN:
        say(f"  and {len(differences) - MOST_DIFFERENCES_SHOWN} more")
    return report(attend(project, lambda sitting: sitting.start(jobs, sweep=len(jobs) > 1)), as_json=options.json)


def _past_specs(builder: Builder, options: Namespace) -> dict[str, RunSpec]:
    if re.fullmatch(r"[0-9a-f]{32}", options.run):
        target = Target.of(builder.project, settings(builder.project, options).mlflow)
        spec = fetch_spec(builder.project, target, options.run, builder.snapshots.blobs)
        # The other machine's address for the store may mean nothing here.
        here = spec.settings.model_copy(update={"mlflow": spec.settings.mlflow.model_copy(update={"uri": None})})
        return {options.run: spec.model_copy(update={"settings": here})}
    return {
        folder.id: again.stored_spec(builder.project, folder) for folder in find(builder.project, options.run).runs()
    }
