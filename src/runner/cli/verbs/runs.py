import json
from argparse import ArgumentParser, Namespace
from datetime import datetime
from itertools import islice

from runner.cli.options import refuse_overrides
from runner.cli.words import dollars, print_table, say
from runner.project import Project
from runner.store.index import find, newest_first
from runner.store.records import RunRecord
from runner.tracking.tracker import close_abandoned


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sweep", nargs="?", metavar="SWEEP", help="list the runs of this sweep")
    parser.add_argument("-n", "--limit", type=int, default=20, help="how many of the newest to show; 0 for all")
    parser.epilog = "project=NAME lists only that project's runs."
    parser.add_argument("--json", action="store_true", help="print each run.json")


def main(project: Project, options: Namespace) -> int:
    if options.sweep and "=" in options.sweep:
        options.sweep, options.overrides = None, [options.sweep, *options.overrides]
    named = options.overrides.pop(0).partition("=")[2] if "".join(options.overrides).startswith("project=") else None
    refuse_overrides(options)
    close_abandoned(project)
    folders = find(project, options.sweep).runs() if options.sweep else newest_first(project)
    matching = (record for folder in folders if named in (None, (record := folder.read()).project))
    records = list(islice(matching, options.limit if options.limit > 0 and not options.sweep else None))
    if options.json:
        print(json.dumps([record.model_dump(mode="json") for record in records], ensure_ascii=False, indent=1))
    elif records:
        print_table(["id", "started", "status", "tokens", "cost", "what"], [_row(record) for record in records])
    else:
        say(f"There are no runs in {project.root} yet.")
    return 0


def _row(record: RunRecord) -> list[str]:
    what = record.name + (f" of {len(record.runs)}" if record.runs else "") + (" (scripted)" if record.scripted else "")
    what = ": ".join(filter(None, [record.project, what, record.session]))
    started = f"{datetime.fromtimestamp(record.created):%Y-%m-%d %H:%M}"
    return [record.id, started, record.status, f"{record.spent.tokens.total:,}", dollars(record.spent.cost_usd), what]
