from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from runner.cli.format import eprint, format_time, print_json, print_table, usage_cells
from runner.errors import UserError, unknown
from runner.project_dir import ProjectDir
from runner.store.folder import RunFolder
from runner.store.index import find, matching, newest_first
from runner.store.records import RunRecord
from runner.tracking.tracker import close_abandoned

FILTERS = ("project", "pipeline", "session")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sweep", nargs="?", metavar="SWEEP", help="list the runs of this sweep")
    parser.add_argument("-n", "--limit", type=int, default=20, help="how many of the newest to show; 0 for all")
    parser.add_argument("--json", action="store_true", help="print each run.json")
    parser.epilog = "project=NAME, pipeline=NAME and session=NAME list only those runs. project=null lists the rest."


def main(project: ProjectDir, options: Namespace) -> int:
    if options.sweep and "=" in options.sweep:
        options.sweep, options.overrides = None, [options.sweep, *options.overrides]
    filters = dict(map(_parse_filter, options.overrides))
    close_abandoned(project)
    if options.sweep:
        runs = _read_records(find(project, options.sweep).runs())
        records: Iterable[RunRecord] = (run for run in runs if all(getattr(run, k) == filters[k] for k in filters))
    else:
        folders = matching(project, filters) if filters else newest_first(project)
        records = islice(_read_records(folders), options.limit if options.limit > 0 else None)
    rows = [record.model_dump(mode="json") if options.json else _row(record) for record in records]
    if not rows and (name := filters.get("project")):
        _check_project_exists(project, name, filters)
    if options.json:
        print_json(rows)
    elif rows:
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        print_table(columns, [[row[column] or "-" for column in columns] for row in rows])
    else:
        which = f" with {' '.join(options.overrides)}" if filters else ""
        eprint(f"There are no runs{which} in {project.root} yet.")
    return 0


def _parse_filter(word: str) -> tuple[str, str | None]:
    key, _, value = word.partition("=")
    if key not in FILTERS or not value:
        raise UserError(f"'{word}' means nothing to this verb, which takes {', '.join(f'{f}=NAME' for f in FILTERS)}.")
    return key, None if value == "null" else value


def _read_records(folders: Iterable[RunFolder]) -> Iterator[RunRecord]:
    """Yield each run's record. A damaged run gets a warning, and does not hide the others."""
    for folder in folders:
        try:
            yield folder.read()
        except (UserError, OSError) as error:
            eprint(f"warning: run {folder.id} is left out: {error}")


def _check_project_exists(project: ProjectDir, name: str, filters: dict[str, str | None]) -> None:
    from runner.config.compose import Composer

    names = Composer(project).options("project")
    if name not in names and (len(filters) == 1 or not any(matching(project, {"project": name}))):
        raise UserError(unknown("project", name, names))


def _row(record: RunRecord) -> dict[str, Any]:
    what = record.name + (f" of {len(record.runs)}" if record.runs else "") + " (scripted)" * record.scripted
    tokens, cost = usage_cells(record.spent)
    return {
        "id": record.id,
        "started": format_time(record.created),
        "status": record.status,
        "tokens": tokens,
        "cost": cost,
        "project": record.project,
        "what": ": ".join(filter(None, [what, record.session])),
    }
