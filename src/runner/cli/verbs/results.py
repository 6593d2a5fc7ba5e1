from argparse import ArgumentParser, Namespace

from runner.cli.format import eprint, format_cost, print_json, print_table
from runner.cli.options import refuse_overrides
from runner.comparison.arms import arm_name
from runner.comparison.exports import csv_text
from runner.comparison.text_report import one_line
from runner.project_dir import ProjectDir
from runner.store.index import find
from runner.store.result_rows import ResultRow, as_table, result_rows


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", default="last", metavar="RUN", help="a run or a sweep; by default `last`")
    parser.add_argument("--failed", action="store_true", help="only what has failed, missed a score or is unscored")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the rows as JSON, with items and whole replies")
    formats.add_argument("--csv", action="store_true", help="print the same as CSV")


def main(project: ProjectDir, options: Namespace) -> int:
    refuse_overrides(options)
    records = find(project, options.run).records()
    rows = [row for row in result_rows(records) if not (options.failed and row.passed)]
    if options.json:
        print_json([row.model_dump(mode="json") for row in rows])
    elif options.csv:
        print(csv_text(*as_table(rows)), end="")
    elif rows:
        _print_rows(rows)
    else:
        eprint("No result has failed." if options.failed else "There are no results.")
    if left := sum(task.not_started for record in records for task in record.tasks.values()):
        eprint(f"Items that never started, and so have no row: {left:,}.")
    return 0


def _print_rows(rows: list[ResultRow]) -> None:
    scores = dict.fromkeys(name for row in rows for name in row.scores)
    has_repeats = any(row.repeat for row in rows)
    header = ["arm", "repeat", "result", "status", *scores, "tokens", "cost", "reason", "transcript"]
    lines = [
        [
            *(arm_name(row.arm), str(row.repeat + 1) * has_repeats, "/".join(filter(None, [row.task, row.key]))),
            row.status,
            *(_score_cell(row, name) for name in scores),
            *(f"{row.tokens:,}", format_cost(row.cost_usd), one_line(row.reason), row.transcript or ""),
        ]
        for row in rows
    ]
    used = [index for index in range(len(header)) if any(line[index] for line in lines)]
    print_table([header[index] for index in used], [[line[index] or "-" for index in used] for line in lines])


def _score_cell(row: ResultRow, name: str) -> str:
    return "" if name not in row.scores else "unscored" if row.scores[name] is None else f"{row.scores[name]:.3g}"
