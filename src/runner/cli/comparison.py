"""A comparison on the terminal."""

from runner.cli.format import print_table, printable
from runner.comparison import text_report
from runner.comparison.figures import Comparison


def print_comparison(comparison: Comparison) -> None:
    for header, *rows in (text_report.arms_table(comparison), text_report.differences_table(comparison)):
        if rows:
            print_table(header, rows)
            print()
    lines = [*text_report.verdicts(comparison), *text_report.caveats(comparison), text_report.method(comparison)]
    print(printable("\n".join(lines)))
