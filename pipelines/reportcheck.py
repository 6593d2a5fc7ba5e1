"""The `figures` score of the `report` pipeline: the share of a report's figures that the statistics bear out."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from runner.numerals import numerals, plain
from runner.text import read_text

MAX_LISTED = 20
# The more figures are combined, the likelier it is that a wrong one is derived by chance.
MAX_COMPARED, MAX_QUOTED = 4, 12
# Figures of a group that are no results.
COUNTS = {"n", "missing", "rank"}


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.ASCII | re.IGNORECASE)


HEADING = _pattern(r" *(#+) | *\*\*[^*]+\*\*:? *$")
PLANS = _pattern(r"[\W\d]{0,12}next steps?\W*$|.{0,12}(?:下一步|后续)")
NO_FIGURE = _pattern(
    r"^[ #>*|-]*\(?\d{1,2}(?:[.)](?=[ *])|、)|^ *#+ \d[\d.]* |https?://\S+|\[\^?\d{1,2}\]|#\d+|(?<!\d)\d+(?:st|nd|rd|th)\b"
    r"|(?:\b(?:table|figure|section|step|top|first|last)|[表图第前]) ?\d+(?![\d%]|\.\d)|(?<!\d)\d{1,4} ?[年月日]"
    r"|95 ?%(?= ?(?:ci\b|conf|interval|margin|的?置信|的?区间|的?误差))"
)
DECIMAL_COMMA = _pattern(r"(?<![\d,.])(0(?=,)|\d+(?=,(?:\d{1,2}|\d{4,})(?!\d))),(?=\d+(?![\d,.]\d))")
COMPARES = _pattern(
    r"\b(?:by|than|gaps?|differ\w*|leads?|ahead|behind|trails?|above|below|more|less|fewer|higher|lower|faster|slower"
    r"|cheaper|better|worse|apart|within|spread|drops?|gains?|of)\b|[+±Δ]|[比差高低多少快慢贵省升降]|领先|落后|便宜"
)
TIMES = _pattern(r"\**(?: ?(?:[x×](?![a-z])|times\b|倍)|-?fold)")
RATIOS = _pattern(r"speed.?up|ratio|倍|加速|' in [x×]")
POINTS = _pattern(r"\**[ -]?(?:(?:percentage[ -])?points?\b|pp\b|pts?\b|个?百分点|分(?!钟)|cents?\b|美分)")
MILLI = _pattern(r" ?(?:ms\b|milliseconds?\b|毫秒)")
INTERVAL = _pattern(r"interval|\bci\b|\d ?(?:-|~|to|至|到|, ) ?\d|区间")


class Figure(NamedTuple):
    text: str
    value: float
    # Half of what its last digit counts.
    tolerance: float
    # "", "percent", "points", "milli" or "times".
    unit: str = ""

    def is_near(self, other: Figure) -> bool:
        return abs(self.value - other.value) <= (self.tolerance + other.tolerance) * (1 + 1e-9)

    def scaled(self, factor: float) -> Figure:
        return self._replace(value=self.value * factor, tolerance=self.tolerance * factor)

    def readings(self) -> list[Figure]:
        """82% may be the statistics' 82 or 0.82, and 1,083 ms their 1.083."""
        factors = {"percent": [1, 0.01], "points": [1, 0.01], "milli": [1, 0.001]}.get(self.unit, [1])
        return [self.scaled(factor) for factor in factors]


class Statistics:
    """The figures of the statistics, and which of them may be compared."""

    def __init__(self, text: str, measures: Mapping[str, Mapping[str, Mapping[str, Any]]], topic: str) -> None:
        # A group's name -> a measure, or a measure in one category -> its value.
        self.groups: dict[str, dict[str, Figure]] = defaultdict(dict)
        self.margins: dict[str, dict[str, float]] = defaultdict(dict)
        self.exact: dict[str, list[float]] = defaultdict(list)
        self.measured: set[float] = set()
        for title, groups in measures.items():
            for name, row in groups.items():
                if row["mean"] is not None:
                    self.groups[_key(name)][title] = Figure("", row["mean"], 0)
                    self.margins[_key(name)][title] = row["margin"] or 0
                values = {key: abs(each) for key, each in row.items() if type(each) in (int, float)}
                self.exact[_key(name)] += values.values()
                self.measured |= {each for key, each in values.items() if key not in COUNTS}
        counts = [len(measures), *map(len, measures.values()), *self._read_breakdowns(text)]
        near = [sum(bool(row.get("near_leader")) for row in groups.values()) for groups in measures.values()]
        counts += [count + leader for count in near if count for leader in (-1, 0, 1)]
        self.has_ratios = bool(RATIOS.search(text))
        self.names = {*self.groups, *map(_key, measures)}
        self.lengths = sorted({len(name) for name in self.names if name}, reverse=True)
        known = [each.value for line in f"{text}\n{topic}".splitlines() for each in _figures(self.mask(line)[0])]
        known += [int(year) for year in re.findall(r"(?<!\d)20\d\d(?!\d)", f"{text}\n{topic}")]
        self.values = sorted({*known, *map(abs, known), *counts})

    def _read_breakdowns(self, text: str) -> Iterator[int]:
        """Add the means by category to the groups, and yield how many categories each table has."""
        for title, table in re.findall(r"(?m)^### (.*: mean by .*)\n\n((?:\|.*\n?)+)", text):
            header, _, *rows = (re.split(r" ?(?<!\\)\| ?", line)[1:-1] for line in table.splitlines())
            yield len(header) - 1
            for name, *cells in rows:
                for level, cell in zip(header[1:], cells, strict=False):
                    for mean in _figures(cell)[:1]:
                        self.groups[_key(name)][f"{title}\n{_key(level)}"] = mean._replace(tolerance=0)
                        self.measured.add(abs(mean.value))

    def mask(self, line: str) -> tuple[str, list[str]]:
        """Return the line without the names in it, so that "Llama 3.1" is no figure, and the groups that it names."""
        text, named, parts, end = _key(line), [], [], 0
        for word in re.finditer(r"[a-z0-9]+|[^\sa-z0-9]", text):
            start = word.start()
            for length in self.lengths if start >= end else ():
                name = text[start : (end_of_name := start + length)]
                if name in self.names and not re.match(r"[a-z0-9]{2}|\d\.\d", text[end_of_name - 1 : end_of_name + 2]):
                    named += [name] * (name in self.groups)
                    if re.search(r"[^\W\d]", name):
                        parts += [text[end:start], "_"]
                        end = end_of_name
                    break
        return "".join([*parts, text[end:]]), list(dict.fromkeys(named))

    def has(self, figure: Figure, named: list[str]) -> bool:
        if figure.unit == "times" and not self.has_ratios:
            return False
        # A long ranking is cut short in the text, so the figures of a named entry are looked up too.
        own = [Figure("", value, 0) for name in named[:MAX_QUOTED] for value in self.exact[name]]
        for each in figure.readings():
            place = bisect_left(self.values, each.value)
            nearest = [Figure("", value, 0) for value in self.values[max(0, place - 1) : place + 1]]
            if any(map(each.is_near, [*nearest, *own])):
                return True
        return False

    def pairs(self, named: list[str], line: str) -> Iterator[tuple[Figure, Figure]]:
        """Yield the values that the line may compare: those of its groups, and one group's in two categories."""
        names = named[:MAX_COMPARED] if len(named) > 1 or len(self.groups) > MAX_COMPARED else list(self.groups)
        shown = {
            name: {
                key: each for key, each in self.groups[name].items() if "\n" not in key or key.split("\n")[1] in line
            }
            for name in names
        }
        for one, other in permutations(names, 2):
            if not named or one in named or other in named:
                yield from ((shown[one][key], shown[other][key]) for key in shown[one].keys() & shown[other].keys())
        for name in named[:MAX_COMPARED]:
            levels = [(key.split("\n")[0], each) for key, each in shown[name].items() if "\n" in key]
            yield from ((one, other) for (first, one), (second, other) in permutations(levels, 2) if first == second)

    def interval_ends(self, named: list[str]) -> Iterator[Figure]:
        for name in named[:MAX_COMPARED]:
            for title, margin in self.margins[name].items():
                yield from (Figure("", self.groups[name][title].value + side, 0) for side in (-margin, margin))


def figures(workspace: Path, file: str, tables: str, measures: dict[str, Any], topic: str = "") -> dict[str, Any]:
    """Score the report. The statistics are arguments, since the agent could have rewritten stats.md."""
    return score(read_text(workspace / file, name=file), Statistics(tables, measures, topic))


def score(report: str, statistics: Statistics) -> dict[str, Any]:
    verdicts = [verdict for line in _claims(report) for verdict in _check(line, statistics)]
    missing = [figure.text for figure, is_found in verdicts if not is_found]
    # "3 models" is true of the statistics, and reports no result.
    if not missing and not any(_is_result(figure, statistics) for figure, _ in verdicts):
        return {"score": 0, "reason": "the report gives no figure from the statistics"}
    listed = list(dict.fromkeys(missing))
    more = f" and {len(listed) - MAX_LISTED} more" if len(listed) > MAX_LISTED else ""
    reason = (
        f"{len(missing)} of {len(verdicts)} figures are not in the statistics: {'; '.join(listed[:MAX_LISTED])}{more}"
    )
    return {"score": 1 - len(missing) / len(verdicts), "passed": not missing, "reason": reason if missing else ""}


def _is_result(figure: Figure, statistics: Statistics) -> bool:
    is_count = not figure.unit and figure.tolerance == 0.5 and abs(figure.value) < 100
    tolerance = 0.5 if abs(figure.value) >= 10 else 0
    return not is_count or any(abs(abs(figure.value) - each) <= tolerance for each in statistics.measured)


def _claims(report: str) -> Iterator[str]:
    """Yield the report's lines, but not its next steps, whose figures are proposals."""
    plans_level = 0
    for line in report.splitlines():
        if heading := HEADING.match(line):
            level = len(heading[1] or "#######")
            if not plans_level or level <= plans_level:
                plans_level = level if PLANS.match(line) else 0
        if not plans_level:
            yield line


def _check(line: str, statistics: Statistics) -> Iterator[tuple[Figure, bool]]:
    """Yield each figure of a line, and whether it is in the statistics or follows from two of their figures."""
    text, named = statistics.mask(line)
    written = _figures(NO_FIGURE.sub("_", text))
    found = [statistics.has(figure, named) for figure in written]
    if all(found):
        yield from zip(written, found, strict=True)
        return
    quoted = [figure._replace(tolerance=0) for figure, is_found in zip(written, found, strict=True) if is_found]
    pairs = [*permutations(quoted[:MAX_QUOTED], 2)] if not text.startswith("|") else []
    pairs += statistics.pairs(named, text)
    ends = list(statistics.interval_ends(named)) if INTERVAL.search(text) else []
    for figure, is_found in zip(written, found, strict=True):
        derived = _derived(figure, pairs) if figure.unit == "times" or COMPARES.search(text) else ()
        size = figure._replace(value=abs(figure.value))
        is_end = any(each.is_near(end) for each in figure.readings() for end in ends)
        yield figure, is_found or is_end or any(map(size.is_near, derived))


def _derived(figure: Figure, pairs: Iterable[tuple[Figure, Figure]]) -> Iterator[Figure]:
    """Yield the gaps and ratios that a figure with this unit may be."""
    for one, other in pairs:
        gap, ratio = abs(one.value - other.value), abs(one.value / other.value) if other.value else None
        are_shares = max(abs(one.value), abs(other.value)) <= 1
        values = {
            "": [gap],
            "milli": [gap, gap * 1000],
            "points": [gap, gap * 100 if are_shares else None],
            "times": [ratio],
            "percent": [gap * 100 if are_shares else gap, ratio and ratio * 100, ratio and abs(ratio - 1) * 100],
        }
        yield from (Figure("", value, 0) for value in values[figure.unit] if value is not None)


def _figures(text: str) -> list[Figure]:
    found, text = [], DECIMAL_COMMA.sub(r"\1.", text)
    # A count such as 18/24 is two figures.
    for each in numerals(text := re.sub(r"(?<=\d) ?/ ?(?=\d)", " ; ", text)):
        if each.value is None or abs(each.value) > 1e300 or (each.is_spelled and not each.is_percent):
            continue
        units = {"times": TIMES, "points": POINTS, "milli": MILLI}
        unit = "percent" if each.is_percent else next((k for k, v in units.items() if v.match(text, each.end)), "")
        # 1,200 may be 1,234 rounded, while 20 is not 24.
        zeros = re.fullmatch(r"\D*\d\d+?(0*)", each.text.replace(",", ""))
        step = float(min(each.step, 10**300)) * 10 ** len(zeros[1] if zeros else "")
        found.append(Figure(each.text, float(each.value), step / 2, unit))
    return found


def _key(text: str) -> str:
    return " ".join(plain(text.replace("\\|", "|")).lower().split())
