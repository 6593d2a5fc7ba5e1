"""Writes rankings as Markdown: in full for stats.md, and within a fixed size for a prompt."""

from typing import Any

from pipelines.reportstats.markdown import cell, listed, section, short, table
from pipelines.reportstats.ranking import Place, Ranking

DIGITS = 6
# What a prompt gets: rows over all rankings, rankings with a table, leaders in the overview, and names in a list.
MAX_ROWS, MAX_TABLES, MAX_LEADERS, MAX_NAMES = 150, 12, 60, 10
ORDER = {
    True: "Lowest first: lower is taken to be better.",
    False: "Highest first: higher is taken to be better.",
    None: "Highest first. The title does not say which direction is better, so the first may be the worst.",
}
TEST = (
    "`near leader` means that an entry cannot be told from the leader: their gap is within the 95% margin of the "
    "difference, the root of the sum of their squared margins. Entries count as independent, and the number of "
    "comparisons is not allowed for.\n"
)


def full_text(rankings: dict[str, Ranking], key: str) -> str:
    return "\n".join([*_opening(rankings, None), *(_section(t, each, key, None) for t, each in rankings.items())])


def brief_text(rankings: dict[str, Ranking], key: str) -> str:
    # Measures with margins support the most conclusions.
    shown = set(sorted(rankings, key=lambda title: not rankings[title].method)[:MAX_TABLES])
    rows = MAX_ROWS // len(shown)
    parts = [*_opening(rankings, MAX_LEADERS), *(_section(t, r, key, rows) for t, r in rankings.items() if t in shown)]
    if len(rankings) > len(shown):
        parts.append(f"The rankings on {len(rankings) - len(shown)} more measures are in stats.md.\n")
    return "\n".join(parts)


def _opening(rankings: dict[str, Ranking], most: int | None) -> list[str]:
    rows: list[list[Any]] = [["measure", "order", "entries", "first", "value", "last", "value", "others near leader"]]
    for title, ranking in list(rankings.items())[:most]:
        first, last = ranking.places[0], ranking.places[-1]
        joint = sum(place.rank == 1 for place in ranking.places) - 1
        order = {True: "lowest first", False: "highest first", None: "highest first (better unknown)"}
        near = sum(bool(place.near_leader) for place in ranking.places[1:]) if _has_margins(ranking) else "unknown"
        leader = short(first.name) + (f" and {joint} equal" if joint else "")
        ends = [leader, first.value, short(last.name), last.value]
        rows.append([short(title), order[ranking.lower_is_better], len(ranking.places), *ends, near])
    overview = [section("Leaders", table(rows, DIGITS))] if len(rankings) > 1 else []
    return [TEST, *overview] if any(map(_has_margins, rankings.values())) else overview


def _has_margins(ranking: Ranking) -> bool:
    return any(place.reach for place in ranking.places)


def _section(title: str, ranking: Ranking, key: str, most: int | None) -> str:
    places, names = ranking.places[:most], MAX_NAMES if most else len(ranking.places) + len(ranking.missing)
    sentences = [ORDER[ranking.lower_is_better], ranking.method, _comparison(ranking, names)]
    if ranking.reverse:
        sentences.append(f"If lower is better, this holds instead: {_comparison(ranking.reverse, names)}")
    if ranking.missing:
        sentences.append(f"No value: {listed(ranking.missing, names)}.")
    if len(places) < len(ranking.places):
        sentences.append(f"These are the first {len(places)} of {len(ranking.places)}. stats.md has them all.")
    columns: dict[str, list[Any]] = {"value": [place.value for place in places]}
    if any(place.n for place in places):
        columns["n"] = [place.n for place in places]
    if ranking.stated_heading:
        columns[ranking.stated_heading] = [place.stated for place in places]
    if _has_margins(ranking):
        columns["margin"] = [_margin(place) for place in places]
        columns["near leader"] = [{True: "yes", False: "no", None: "unknown"}[place.near_leader] for place in places]
    rows = [
        [place.rank, short(place.name) if most else place.name, *cells]
        for place, *cells in zip(places, *columns.values(), strict=True)
    ]
    return section(
        short(title), " ".join(filter(None, sentences)) + "\n", table([["rank", key, *columns], *rows], DIGITS)
    )


def _comparison(ranking: Ranking, most: int) -> str:
    leader, *others = ranking.places
    if not _has_margins(ranking):
        return "There are no margins, so the data cannot say which gaps are more than chance."
    near = [place.name for place in others if place.near_leader]
    unknown = sum(place.near_leader is None for place in others)
    name = listed([leader.name], 1)
    sentences = [f"Cannot be told from the leader, {name}: {listed(near, most)}."] if near else []
    if not near and unknown < len(others):
        sentences.append(f"The leader, {name}, is ahead of every entry that has a margin.")
    if unknown:
        sentences.append(f"For lack of a margin, {unknown} cannot be compared with the leader.")
    return " ".join(sentences)


def _margin(place: Place) -> str | None:
    if place.reach is None:
        return None
    below, above = map(cell, place.reach)
    return below if below == above else f"-{below} / +{above}"
