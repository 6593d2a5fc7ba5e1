"""How often the report pipeline's `figures` score notices one figure that was changed at random."""

import random
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from pipelines.evalstats import summarise
from pipelines.reportcheck import Statistics, score

SAMPLE = Path(__file__).parent.parent / "pipelines/data/eval_results.csv"
TRIALS = 2000
FIGURE = re.compile(r"(?<![\w.-])\d+(?:\.\d+)?(?![\de.-]*e-)", re.ASCII)
# True accounts of the sample, written by a model, with the rounding and the comparisons that reports have.
ENGLISH = """\
atlas-large has the highest score, 0.82 ± 0.04, and borealis follows at 0.79 ± 0.06. Each has 24 of the 72 rows.
atlas-large leads atlas-small by 0.26, which is 46% higher.
borealis is 3.3 points behind atlas-large, takes 1.93 s against 3.32 s, and is 51% cheaper.
atlas-small scores 56.3%, at $0.0021 a case and 1,083 ms.
atlas-large costs 5.0x as much as atlas-small, and is 3.1 times as slow.
The interval of borealis is 0.726-0.852.
On math, borealis falls to 0.59, which is 0.185 below atlas-large. It is best at writing, with 0.92.
"""
CHINESE = """\
atlas-large 得分最高，为 82.3%，borealis 为 78.9%，两者相差 3.3 个百分点。
atlas-small 的延迟只有1.08秒，比 atlas-large 快2.24秒，但得分仅0.56。
atlas-large 的成本是 borealis 的2.0倍（0.0105 对 0.0051 美元）。
在 coding 上，borealis（0.863）比 atlas-small（0.437）高 0.43。
"""


def one_digit(text: str, chance: random.Random) -> str:
    significant = [place for place, each in enumerate(text) if each.isdigit() and text[: place + 1].strip("0.")]
    place = chance.choice(significant or [0])
    return text[:place] + chance.choice([each for each in "0123456789" if each != text[place]]) + text[place + 1 :]


def by_a_factor(text: str, chance: random.Random) -> str:
    return f"{float(text) * (1 + chance.choice([-1, 1]) * chance.uniform(0.1, 0.5)):.{len(text.partition('.')[2])}f}"


def caught(report: str, statistics: Statistics, change: Callable[[str, random.Random], str], trials: int) -> float:
    if not (honest := score(report, statistics))["passed"]:
        raise ValueError(f"the true report fails: {honest['reason']}")
    chance, places, noticed = random.Random(0), list(FIGURE.finditer(report)), []
    while len(noticed) < trials:
        found = chance.choice(places)
        if (wrong := change(found[0], chance)) != found[0]:
            noticed.append(score(report[: found.start()] + wrong + report[found.end() :], statistics)["score"] < 1)
    return sum(noticed) / trials


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(SAMPLE, folder)
        data = summarise(Path(folder), SAMPLE.name)
    statistics = Statistics(data["tables"], data["measures"], "")
    for title, report in {
        "The tables, copied": data["tables"],
        "English prose": ENGLISH,
        "Chinese prose": CHINESE,
    }.items():
        digit, factor = (caught(report, statistics, change, TRIALS) for change in (one_digit, by_a_factor))
        print(f"{title}: {digit:.0%} with one digit changed, {factor:.0%} with a figure 10% to 50% off")


if __name__ == "__main__":
    main()
