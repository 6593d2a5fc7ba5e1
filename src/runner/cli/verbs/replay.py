import json
from argparse import Namespace

from runner.cli.attend import attend
from runner.cli.main import FAILED, INTERRUPTED
from runner.cli.options import add_run
from runner.cli.words import printable
from runner.config import again
from runner.config.build import Builder
from runner.errors import UserError
from runner.project import Project
from runner.spec.run import Job
from runner.store.index import find
from runner.sweep.replay import divergences

arguments = add_run


def main(project: Project, options: Namespace) -> int:
    recorded, builder = find(project, options.run).runs(), Builder(project)
    for folder in recorded:
        logs = [log for result in folder.state.results.values() for log in result.sessions.values()]
        if missing := [log for log in logs if not (project.root / log).is_file()]:
            raise UserError(f"a replay needs the run's session logs, and {missing[0]} is gone.")
        if teams := [unit for unit, board in folder.state.boards.items() if not board.ran_in_one_go]:
            raise UserError(f"the team of '{teams[0]}' did not run in one go, so it cannot be replayed. Use `rerun`.")
    past = {folder.id: again.stored_spec(project, folder) for folder in recorded}
    jobs = [Job(again.replayed(builder, spec, run_id, options.overrides), None) for run_id, spec in past.items()]
    top = attend(project, lambda sitting: sitting.start(jobs, sweep=len(jobs) > 1)).top
    assert top
    if top.read().status == "interrupted":
        return INTERRUPTED
    verdicts = [
        {"run": old.id, "replay": new.id, "divergences": divergences(old, new)}
        for old, new in zip(recorded, top.runs(), strict=True)
    ]
    if options.json:
        print(json.dumps(verdicts, ensure_ascii=False, indent=1))
    for verdict in [] if options.json else verdicts:
        outcome = "diverged:" if verdict["divergences"] else "is byte-identical"
        print(
            printable(
                "\n  ".join([f"replay {verdict['replay']} of {verdict['run']} {outcome}", *verdict["divergences"]])
            )
        )
    return FAILED if any(verdict["divergences"] for verdict in verdicts) else 0
