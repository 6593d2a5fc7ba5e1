"""Ranks a leaderboard's entries on each measure, and compares each with the leader."""

from dataclasses import dataclass
from math import hypot
from typing import Any

from pipelines.reportstats import titles
from pipelines.reportstats.entries import Entries
from pipelines.reportstats.margins import Margins, Reach, UnusableError, find_margins, sample_sizes
from pipelines.reportstats.measures import Measure, Roles, Values
from pipelines.reportstats.pairing import Source, pair
from pipelines.reportstats.sheet import Sheet


@dataclass(slots=True)
class Place:
    name: str
    value: float
    n: int | None
    stated: float | None  # the standard error or deviation
    reach: Reach | None
    rank: int = 1
    near_leader: bool | None = None  # None where the margins cannot say

    def figures(self) -> dict[str, Any]:
        """The keys that a group of samples has, and the place in the ranking."""
        margin = self.reach and float(f"{sum(self.reach) / 2:.10g}")
        value = float(f"{self.value:.10g}")
        stats = {"n": self.n or 1, "missing": 0, "mean": value, "margin": margin}
        return (
            stats
            | dict.fromkeys(["median", "min", "max"], value)
            | {"rank": self.rank, "near_leader": self.near_leader}
        )


@dataclass
class Ranking:
    places: list[Place]
    missing: list[str]  # entries without a value
    lower_is_better: bool | None
    method: str  # how the margins were found
    stated_heading: str
    reverse: Ranking | None = None  # lowest first, where the better direction is not known


def rank_all(
    sheet: Sheet, roles: Roles, entries: Entries, measures: dict[str, Measure], lower: list[str], notes: list[str]
) -> tuple[dict[str, Ranking], set[str]]:
    """The rankings, and the columns of errors and sizes that they use. `lower` names measures where less is better."""
    sources, rankings, used = pair(sheet, roles, measures, notes), {}, set()
    for title, measure in measures.items():
        n = sample_sizes(sheet, roles, measure, notes)
        margins, source = _margins(sources[measure.column], sheet, roles, measure, n, notes)
        used |= {*(n[:1] if n else ()), *(source.columns if source else ())}
        direction = True if title in lower or measure.column in lower else _direction(measure, bool(roles.metric))
        values = _without_placeholders(measure, direction, notes)
        rankings[title] = _rank([entries.names[row] for row in measure.rows], values, n and n[1], margins, direction)
    notes += _doubts(measures)
    return rankings, used


def _margins(
    sources: list[Source], sheet: Sheet, roles: Roles, measure: Measure, n: tuple[str, Values] | None, notes: list[str]
) -> tuple[Margins, Source | None]:
    for source in sources:
        try:
            margins = find_margins(source, sheet, roles, measure, n)
        except UnusableError as error:
            notes.append(f"{source.label} is not used for '{measure.column}': {error}.")
            continue
        if source.reason:
            notes.append(
                f"The uncertainty in {source.label} is taken to be that of '{measure.column}': {source.reason}."
            )
        return margins, source
    return Margins([None] * len(measure.rows), ""), None


def _direction(measure: Measure, has_metric: bool) -> bool | None:
    """In long form the metric decides, since its column has a general title such as `score`."""
    if has_metric and (direction := titles.lower_is_better(measure.part)) is not None:
        return direction
    return titles.lower_is_better(measure.column)


def _without_placeholders(measure: Measure, lower: bool | None, notes: list[str]) -> Values:
    """Some leaderboards write -1 for no result, which would lead on a cost or a latency."""
    present = {value for value in measure.values if value is not None}
    if {value for value in present if value < 0} != {-1} or max(present) <= 0:
        return measure.values
    treated = "It is taken as no result" if lower else "It may mean no result, but is ranked as written"
    notes.append(f"The only negative value of '{measure.column}' is -1. {treated}.")
    return [None if lower and value == -1 else value for value in measure.values]


def _rank(names: list[str], values: Values, sizes: Values | None, margins: Margins, lower: bool | None) -> Ranking:
    blank = [None] * len(names)
    rows = zip(names, values, sizes or blank, margins.stated or blank, margins.reach, strict=True)
    places = [
        Place(name, value, int(n) if n else None, error, reach)
        for name, value, n, error, reach in rows
        if value is not None
    ]
    places.sort(key=lambda place: (place.value if lower else -place.value, place.name))
    for index, place in enumerate(places[1:], 1):
        place.rank = places[index - 1].rank if place.value == places[index - 1].value else index + 1
    # The sides of two intervals that face each other. Of joint leaders, the least certain one counts.
    behind, ahead = (1, 0) if lower else (0, 1)
    leader = max((place.reach[behind] for place in places if place.rank == 1 and place.reach), default=None)
    for place in places:
        if place.rank == 1:
            place.near_leader = True
        elif leader is not None and place.reach:
            place.near_leader = abs(place.value - places[0].value) <= hypot(leader, place.reach[ahead])
    missing = [name for name, value in zip(names, values, strict=True) if value is None]
    reverse = _rank(names, values, sizes, margins, True) if lower is None and any(margins.reach) else None
    return Ranking(places, missing, lower, margins.method, margins.heading, reverse)


def _doubts(measures: dict[str, Measure]) -> list[str]:
    """`error` and `acc_err` may be error rates or uncertainties. A rate adds up to a whole with its measure."""
    notes = []
    for measure in measures.values():
        if match := titles.DOUBTFUL.fullmatch(titles.plain(measure.column)):
            others = [other for other in measures.values() if other.part == measure.part and other is not measure]
            others = [other for other in others if not match[1] or titles.core(titles.plain(other.column)) == match[1]]
            if others and not any(_add_up(measure.values, other.values) for other in others):
                notes.append(
                    f"'{measure.column}' is ranked as a measure, but may be an uncertainty. "
                    f"If it is, give it a title such as '{others[0].column}_se'."
                )
    return notes


def _add_up(first: Values, second: Values) -> bool:
    sums = [a + b for a, b in zip(first, second, strict=True) if a is not None and b is not None]
    return any(all(abs(each / whole - 1) < 0.002 for each in sums) for whole in (1, 100))
