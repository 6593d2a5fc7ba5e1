"""A comparison on the terminal."""

from runner.cli.words import print_table, printable
from runner.sweep import wording
from runner.sweep.comparison import Comparison


def print_comparison(comparison: Comparison) -> None:
    for header, *rows in (wording.arms_table(comparison), wording.differences_table(comparison)):
        if rows:
            print_table(header, rows)
            print()
    lines = [*wording.verdicts(comparison), *wording.caveats(comparison), wording.method(comparison)]
    print(printable("\n".join(lines)))
