import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

from runner.cli import FAILED
from runner.cli.format import eprint, print_table, printable
from runner.cli.options import refuse_overrides
from runner.comparison import text_report
from runner.comparison.baseline_file import SUFFIX, baseline_text
from runner.comparison.exports import as_csv
from runner.comparison.gate import Finding, as_junit, findings
from runner.comparison.records import Comparison
from runner.errors import UserError
from runner.launch.compared_runs import find_arms
from runner.project_dir import ProjectDir
from runner.store.files import write_atomically


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="runs, sweeps, MLflow ids, FILE.json; by default `last`")
    parser.add_argument("--baseline", metavar="ARM", help="an arm's name, KEY=VALUE or run id; by default the first")
    parser.add_argument("--lower-is-better", action="append", default=[], metavar="SCORE", help="as for an error count")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the figures as JSON")
    formats.add_argument("--csv", action="store_true", help="print the figures as CSV")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the comparison page")
    parser.add_argument("--by", metavar="item.FIELD", help="also compare on each group of items")
    parser.add_argument("--flips", action="store_true", help="also list the items on which the arms differ")
    parser.add_argument("--pass-at", type=int, action="append", default=[], metavar="K", help="also pass@K and pass^K")
    parser.add_argument(
        "--save", type=Path, metavar="FILE.json", help="write a small baseline, to use in place of a run"
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write what the gate finds as JUnit XML")
    parser.add_argument("--gate", action="store_true", help="exit with 1 if an arm scores worse than the baseline")
    parser.add_argument("--tolerance", type=float, metavar="X", help="a gate that needs any loss shown to be at most X")


def main(project: ProjectDir, options: Namespace) -> int:
    try:
        return _compare(project, options)
    except UserError as error:
        if options.junit:  # or a CI server would show nothing, or the last job's result
            write_atomically(options.junit, as_junit([Finding("compare", "the runs", f"cannot be compared: {error}")]))
        raise


def _compare(project: ProjectDir, options: Namespace) -> int:
    words = [*options.runs, *options.overrides]
    names, of_mlflow = [word for word in words if "=" not in word], [w for w in words if w.startswith("mlflow.")]
    options.overrides = [word for word in words if word not in (*names, *of_mlflow)]
    refuse_overrides(options)
    if options.save and options.save.suffix.lower() != SUFFIX:
        raise UserError(f"--save takes a name that ends in {SUFFIX}, by which `compare` tells it from a run's id.")
    if options.tolerance is not None and not 0 <= options.tolerance < math.inf:
        raise UserError("--tolerance takes a loss of 0 or more, in the score's own unit, such as 0.05.")
    if options.html and options.html.is_dir():
        raise UserError(
            f"--html takes a file, and {options.html} is a folder. Write {options.html / 'comparison.html'}."
        )
    arms = find_arms(project, names, of_mlflow)

    # Only now, so that --help and a mistyped id do not wait for SciPy.
    from runner.comparison.breakdown import add_breakdown
    from runner.comparison.compare import compare
    from runner.comparison.grouping import versions_of_each_arm
    from runner.comparison.html_report import page

    comparison = compare(arms, options.baseline, options.lower_is_better)
    add_breakdown(comparison, arms, options.by, options.pass_at, flips=options.flips)
    is_gate = options.gate or options.tolerance is not None
    # A gate asks whether anything has got worse, and not which arm is best.
    groups = versions_of_each_arm(arms) if (is_gate or options.junit) and not options.baseline else []
    gated = [compare(group, None, options.lower_is_better, groups=len(groups)) for group in groups] or [comparison]
    for each, group in zip(gated, groups, strict=False):
        add_breakdown(each, group, options.by, options.pass_at, flips=options.flips)
    found = [one for each in gated for one in findings(each, options.tolerance)] if is_gate or options.junit else []
    problems = [f"{arm}: {subject} {problem}" for arm, subject, problem in found if problem and is_gate]
    if options.save and not problems:  # a loss must not become the baseline
        write_atomically(options.save, baseline_text([arm for arm in arms if not arm.saved]))
    if options.save:
        eprint(f"{options.save} was not written, since the gate fails." if problems else f"Saved {options.save}.")
    if options.junit:
        write_atomically(options.junit, as_junit(found))
    if options.html:
        write_atomically(options.html, page(comparison, arms))
    if options.json:
        print(comparison.model_dump_json(indent=1))
    elif options.csv:
        print(as_csv(comparison), end="")
    else:
        for number, each in enumerate(gated):
            print(end="\n" if number else "")
            print_comparison(each)
    sweeps = {arm.top: folder.parent for arm in arms if (folder := arm.runs[0].folder)}.values()
    for newer in filter(None, (each.read().continued_in for each in sweeps if each and each.journal.exists())):
        eprint(f"This sweep has gone on as {newer}. Compare that one for the finished results.")
    if comparison.scripted:
        eprint("Scripted: no model was called.")
    if is_gate:
        eprint("\n  ".join(["The gate fails:", *problems]) if problems else "The gate passes.")
    return FAILED if problems else 0


def print_comparison(comparison: Comparison) -> None:
    for header, *rows in text_report.tables(comparison):
        if rows:
            print_table(header, rows)
            print()
    lines = [*text_report.verdicts(comparison), *text_report.caveats(comparison), text_report.method(comparison)]
    print(printable("\n".join(lines)))
