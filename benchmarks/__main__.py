"""Times dsh-runner and its peers in turn, against one loopback model with a fixed delay."""

import argparse
import os
import platform
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Invalid
from benchmarks.model import Model
from benchmarks.sections import QUICK, SECTIONS, Bench, Sizes
from runner.errors import unknown


def parse() -> argparse.Namespace:
    listed = "\n".join(f"  {name:<11}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"sections:\n{listed}\n\nThe exit code is 1 if a contender did not do all its work.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all by default")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=[*CONTENDERS], help="who runs `sweeps`")
    parser.add_argument("--runs", nargs="+", type=int, help="the sizes of `sweeps`")
    parser.add_argument("--samples", type=int, default=3, help="how many times to take each figure")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that the benchmarks work")
    options = parser.parse_args()
    for name in set(options.sections) - set(SECTIONS):
        parser.error(unknown("section", name, SECTIONS))
    if min([options.samples, *(options.runs or [])]) < 1:
        parser.error("--samples and --runs must be 1 or more.")
    return options


def main() -> int:
    options, failed = parse(), []
    sizes = QUICK if options.quick else Sizes()
    sizes = replace(sizes, sweeps=tuple(options.runs or sizes.sweeps))
    sys.stdout.reconfigure(line_buffering=True)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"{machine}, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory(prefix="benchmark-") as root, Model() as model:
        bench = Bench(Path(root), model, options.only, sizes, options.samples)
        for name in options.sections or SECTIONS:
            print(f"\n{name}: {SECTIONS[name].__doc__}")
            try:
                SECTIONS[name](bench)
            except Invalid as error:
                failed.append(f"  INVALID {name}: {error}")
                print(failed[-1])
    print(
        "\nTargets" + (", at sizes too small to judge them" if options.quick else ""),
        *bench.verdicts,
        *failed,
        sep="\n",
    )
    return 1 if failed else 0


sys.exit(main())
