"""Finds the measure that each column of uncertainty belongs to."""

from dataclasses import dataclass

from pipelines.reportstats import titles
from pipelines.reportstats.figures import is_missing, read_column, split_ends, split_error
from pipelines.reportstats.markdown import listed
from pipelines.reportstats.measures import Measure, Roles, named_by
from pipelines.reportstats.sheet import Sheet
from runner.errors import UserError

MAX_NAMES = 8
# Where a measure has several, the one that needs the least assumed comes first.
PREFERRED = ["ends", "se", "margin", "interval", "sd", "variance", "unnamed"]


@dataclass
class Source:
    """Where an uncertainty is written."""

    columns: list[str]
    stated: titles.Stated
    cells: list[list[str]]  # one column, or an interval's two ends
    reason: str = ""  # why it goes with its measure, if the titles do not say

    @property
    def label(self) -> str:
        return " and ".join(f"'{title}'" for title in self.columns)


def pair(sheet: Sheet, roles: Roles, measures: dict[str, Measure], notes: list[str]) -> dict[str, list[Source]]:
    """Each measure column's sources, the best first. What stays unpaired is explained in `notes`."""
    columns = list(dict.fromkeys(measure.column for measure in measures.values()))
    paired: dict[str, list[Source]] = {title: [] for title in columns}
    for title in (title for title in columns if title in roles.errors_in_cells):
        errors = [split_error(cell)[1] for cell in sheet.columns[title]]
        paired[title].append(_source([title], titles.stated(title) or titles.Stated("unnamed", ""), errors))
    # Named ones go first, since a bare `stderr` is not for a measure that has its own.
    for source in sorted(_sources(sheet, roles), key=lambda source: not source.stated.stem):
        found = _candidates(source, sheet, roles, measures, paired)
        if len(found) == 1:
            paired[found[0]].append(source)
        else:
            which = f"may belong to any of {listed(found, MAX_NAMES)}" if found else "names no measure"
            example = f"{(found or columns)[0]}_{source.stated.kind if source.stated.kind in ('se', 'sd') else 'ci'}"
            notes.append(f"{source.label} {which}, so it is not used. Put the measure in its title, as in '{example}'.")
    for sources in paired.values():
        sources.sort(key=lambda each: PREFERRED.index("ends" if len(each.cells) == 2 else each.stated.kind))
    return paired


def _sources(sheet: Sheet, roles: Roles) -> list[Source]:
    sources = []
    for title, stated in roles.errors.items():
        if stated.kind == "low":
            highs = [t for t, each in roles.errors.items() if each == titles.Stated("high", stated.stem, stated.level)]
            sources += [Source([title, t], stated, [sheet.columns[title], sheet.columns[t]]) for t in highs[:1]]
        elif stated.kind != "high":
            sources.append(_source([title], stated, sheet.columns[title]))
    return [source for source in sources if source.cells]


def _source(columns: list[str], stated: titles.Stated, cells: list[str]) -> Source:
    ends = [split_ends(cell) for cell in cells]
    if sum(map(bool, ends)) * 2 > sum(not is_missing(cell) for cell in cells):
        return Source(columns, stated, [[both[side] if both else "" for both in ends] for side in (0, 1)])
    if stated.kind in ("low", "high"):
        stated = titles.Stated("unnamed", stated.stem)
    return Source(columns, stated, [[cell.removeprefix("±").removeprefix("+/-") for cell in cells]])


def _candidates(
    source: Source, sheet: Sheet, roles: Roles, measures: dict[str, Measure], paired: dict[str, list[Source]]
) -> list[str]:
    stem = source.stated.stem
    found = named_by(stem, list(paired))
    if len(found) == 1:
        exact = titles.core(titles.plain(found[0])).replace(" ", "") == stem.replace(" ", "")
        source.reason = "" if exact else "its title shortens that measure's"
        return found
    inside = [title for title in found or paired if _encloses(source, title, measures, roles.mark)]
    if len(inside) == 1:
        source.reason = "no other measure lies between these bounds"
        return inside
    if stem and not found:
        return []
    free = [title for title in found or paired if all(each.stated.kind != source.stated.kind for each in paired[title])]
    free = [title for title in free if not titles.DESCRIPTIVE.search(titles.plain(title))] or free
    if len(free) == 1:
        source.reason = "no other measure could be meant" if len(paired) > 1 else ""
        return free
    # After two measures it may belong to either, and after one there is little doubt.
    order = list(sheet.columns)
    before = [title for title in free if order.index(title) < order.index(source.columns[0])]
    if len(before) == 1:
        source.reason = "its title does not say which measure is meant, and this is the only one before it"
        return before
    return free


def _encloses(source: Source, column: str, measures: dict[str, Measure], mark: str | None) -> bool:
    if len(source.cells) != 2:
        return False
    try:
        lows, highs = (read_column(cells, column, "", mark) for cells in source.cells)
    except UserError:
        return False
    rows = [
        (low, value, high)
        for measure in measures.values()
        if measure.column == column and lows and highs
        for row, value in zip(measure.rows, measure.values, strict=True)
        if value is not None and (low := lows[row]) is not None and (high := highs[row]) is not None
    ]
    return bool(rows) and all(low <= value <= high for low, value, high in rows)
