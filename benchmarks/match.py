"""How often `match` agrees with the published labels of public replies, beside Inspect AI's matcher."""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks.contenders import PEERS, peers_python
from runner.scoring.match import compare


class Case(NamedTuple):
    reply: str
    expected: str
    kind: str
    is_right: bool


def gsm8k(path: Path) -> dict[str, list[Case]]:
    cases = [
        Case(each["solution"], row["ground_truth"].rpartition("A:")[2].strip(), "number", each["is_correct"])
        for row in map(json.loads, path.read_text(encoding="utf-8").splitlines())
        for each in row.values()
        if isinstance(each, dict)
    ]
    return {
        "GSM8K": cases,
        "GSM8K without the marker `A:`": without(r"(?m)^A: ?", cases),
        "GSM8K without that line and the calculator notes": without(r"\nA:.*|<<[^<>]*>>", cases),
    }


def gaokao(folder: Path) -> dict[str, list[Case]]:
    """Its label is whether the benchmark's own script extracted the standard answer."""
    rows = [row for path in sorted(folder.glob("*.json")) for row in json.loads(path.read_bytes())["example"]]
    cases = [
        Case(row["model_output"], row["standard_answer"][0], "choice", row["model_answer"] == row["standard_answer"])
        for row in rows
        if len(row["standard_answer"]) == 1
    ]
    return {"GAOKAO-Bench": cases, "GAOKAO-Bench without its markers": without("【答案】|<eo[ae]>", cases)}


def without(pattern: str, cases: list[Case]) -> list[Case]:
    return [case._replace(reply=re.sub(pattern, "", case.reply)) for case in cases]


def measure(title: str, cases: list[Case], python: str, show: bool) -> Iterator[str]:
    ours, seconds = [], []
    for case in cases:
        began = time.thread_time()
        is_right, read = compare(case.reply, [case.expected], case.kind)
        seconds.append(time.thread_time() - began)
        ours.append(is_right)
        if show and is_right != case.is_right:
            yield f"  labelled {case.is_right}, expected {case.expected}, read {read}: {case.reply[-160:]!r}"
    rows = json.dumps([case[:3] for case in cases])
    peer = subprocess.run(
        [python, PEERS / "inspect_match.py"], input=rows, stdout=subprocess.PIPE, text=True, check=True
    )
    yield f"{title}: {len(cases)} replies, {sum(case.is_right for case in cases)} labelled right"
    for name, verdicts in (("match", ours), ("Inspect", json.loads(peer.stdout))):
        differing = [verdict for verdict, case in zip(verdicts, cases, strict=True) if verdict != case.is_right]
        counts = f"accepts {sum(differing)} labelled wrong, rejects {differing.count(False)} labelled right"
        yield f"  {name}: agrees on {1 - len(differing) / len(cases):.2%}; {counts}"
    yield f"  match takes {median(seconds) * 1000:.2f} ms, and {quantiles(seconds, n=100)[-1] * 1000:.2f} ms at p99"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "path",
        type=Path,
        help="example_model_solutions.jsonl of openai/grade-school-math, "
        "or the folder Results/gpt_4_0314_obj of OpenLMLab/GAOKAO-Bench",
    )
    parser.add_argument("--python", help="a Python that has Inspect AI; by default the peers' is installed")
    parser.add_argument("--show", action="store_true", help="print the replies on which match differs from the label")
    args = parser.parse_args()
    if not args.path.exists():
        parser.error(f"{args.path} does not exist.")
    for title, cases in (gaokao if args.path.is_dir() else gsm8k)(args.path).items():
        print(*measure(title, cases, args.python or peers_python(), args.show), sep="\n")


if __name__ == "__main__":
    main()
