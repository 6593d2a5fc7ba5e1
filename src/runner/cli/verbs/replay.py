from argparse import Namespace

from runner.cli import FAILED, INTERRUPTED
from runner.cli.format import print_json, printable
from runner.cli.options import add_run_arguments
from runner.cli.terminal import run_with_progress
from runner.config.build import Builder, load_stored_spec
from runner.errors import UserError
from runner.launch import past_runs
from runner.launch.command import Command
from runner.launch.replay_diff import divergences
from runner.project_dir import ProjectDir
from runner.spec.run import Job
from runner.store.index import find

add_arguments = add_run_arguments


def main(project: ProjectDir, options: Namespace) -> int:
    runs, builder = find(project, options.run).runs(), Builder(project)
    recorded = [folder for folder in runs if folder.read().status != "skipped"] or runs
    for folder in recorded:
        logs = [log for result in folder.state.results.values() for log in result.sessions.values()]
        if missing := [log for log in logs if not (project.root / log).is_file()]:
            raise UserError(f"a replay needs the run's session logs, and {missing[0]} is gone.")
        if teams := [unit for unit, board in folder.state.boards.items() if not board.is_uninterrupted]:
            raise UserError(f"the team of '{teams[0]}' did not run in one go, so it cannot be replayed. Use `rerun`.")
    past = {folder.id: load_stored_spec(folder) for folder in recorded}
    jobs = [Job(past_runs.replayed(builder, spec, run_id, options.overrides), None) for run_id, spec in past.items()]
    top = run_with_progress(project, lambda runner: runner.run(Command(jobs, sweep=len(jobs) > 1))).latest
    assert top
    if top.read().status == "interrupted":
        return INTERRUPTED
    verdicts = [
        {"run": old.id, "replay": new.id, "divergences": divergences(old, new)}
        for old, new in zip(recorded, top.runs(), strict=True)
    ]
    if options.json:
        print_json(verdicts)
    else:
        for verdict in verdicts:
            outcome = "diverged:" if verdict["divergences"] else "is byte-identical"
            headline = f"replay {verdict['replay']} of {verdict['run']} {outcome}"
            print(printable("\n  ".join([headline, *verdict["divergences"]])))
    return FAILED if any(verdict["divergences"] for verdict in verdicts) else 0
