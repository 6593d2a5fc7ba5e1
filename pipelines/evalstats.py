"""Statistics for the `report` pipeline: rankings for a leaderboard, and means for groups of samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipelines.reportstats.entries import Entries, find_entries
from pipelines.reportstats.groups import breakdown_table, describe_by, overall_table
from pipelines.reportstats.markdown import listed, short
from pipelines.reportstats.measures import Roles, check_job_count, find_roles, is_flag, read_measures
from pipelines.reportstats.ranking import rank_all
from pipelines.reportstats.rankingtext import brief_text, full_text
from pipelines.reportstats.sheet import Sheet, read_sheet, spelled_alike
from pipelines.reportstats.titles import GROUP, IDENTIFIER, WORDING
from runner.errors import UserError, unknown

MAX_GROUPS, MAX_LEVELS, MAX_BREAKDOWNS, MAX_MEASURES = 200, 12, 3, 40
MAX_RANKINGS, MAX_NOTES = 500, 20
# Places over all measures in the task's data, which has a size limit. stats.md has every one.
MAX_PLACES = 20_000


def summarise(
    workspace: Path, file: str, group_by: str = "", name: str = "", lower_is_better: Sequence[str] = ()
) -> dict[str, Any]:
    sheet = read_sheet(workspace / file, name or file)
    if group_by and group_by not in sheet.columns:
        raise UserError(f"inputs.group_by: {unknown('column', group_by, sheet.columns)}")
    column = group_by or next(filter(GROUP.fullmatch, sheet.columns), "")
    roles = find_roles(sheet, [column])
    if entries := find_entries(sheet, roles, column, chosen=bool(group_by)):
        data, text = _leaderboard(sheet, roles, entries, list(map(str, lower_is_better)))
    else:
        data, text = _samples(sheet, roles, column)
    (workspace / "stats.md").write_text(text, encoding="utf-8")
    return {"rows": sheet.rows, "ranked": bool(entries)} | data


def _leaderboard(sheet: Sheet, roles: Roles, entries: Entries, lower: list[str]) -> tuple[dict[str, Any], str]:
    """The task's data, and the text of stats.md."""
    labels = [*entries.key, *entries.split_by]
    results = [title for title in roles.measures if title not in labels]
    # One yes or no for an entry describes it, as `open_weights` does.
    roles = replace(roles, measures=[title for title in results if not is_flag(sheet.columns[title])] or results)
    measures = read_measures(sheet, roles, entries.split_by)
    check_job_count(measures, sheet, MAX_RANKINGS)
    used = {*labels, *(measure.column for measure in measures.values())}
    for title in lower:
        if title not in measures and title not in used:
            raise UserError(f"inputs.lower_is_better: {unknown('measure', title, measures)}")
    notes = [f"{entries.numbered} rows share a name, and carry their row number."] if entries.numbered else []
    rankings, also_used = rank_all(sheet, roles, entries, measures, lower, notes)
    key = " and ".join(entries.key)
    each = f" for each {' and '.join(entries.split_by)}" if entries.split_by else ""
    opening = f"{sheet.rows} rows, one per {key}{each}, ranked on each measure."
    kept = MAX_PLACES // len(rankings)
    absent = {"n": 0, "missing": 1} | dict.fromkeys(["mean", "margin", "median", "min", "max", "rank", "near_leader"])
    figures = {
        title: {place.name: place.figures() for place in ranking.places[:kept]}
        | dict.fromkeys(ranking.missing[: max(0, kept - len(ranking.places))], absent)
        for title, ranking in rankings.items()
    }
    bundle, full = (_preface(opening, sheet, roles, used | also_used, notes, most) for most in (MAX_NOTES, None))
    data = {"group_by": entries.key[0], "measures": figures, "tables": f"{bundle}\n{brief_text(rankings, key)}"}
    return data, f"{full}\n{full_text(rankings, key)}"


def _samples(sheet: Sheet, roles: Roles, group_by: str) -> tuple[dict[str, Any], str]:
    """The task's data, and the text of stats.md."""
    metric = [roles.metric] if roles.metric else []
    measures = read_measures(sheet, roles, metric)
    check_job_count(measures, sheet, MAX_MEASURES)
    used = {*metric, *(measure.column for measure in measures.values())}
    labels = {title: spelled_alike(cells) for title, cells in sheet.columns.items() if title not in used}
    few = [
        t for t in labels if t not in (group_by, *roles.aside) and not (IDENTIFIER.search(t) or WORDING.fullmatch(t))
    ]
    few = [title for title in few if 1 < len(set(labels[title])) <= (MAX_GROUPS if title == "name" else MAX_LEVELS)]
    group_by = group_by or next(iter([*filter(GROUP.search, few), *few]), "")
    groups = labels[group_by] if group_by else ["all"] * sheet.rows
    if len(set(groups)) > MAX_GROUPS:
        raise UserError(
            f"{sheet.name}: '{group_by}' has over {MAX_GROUPS} values. Name another column in inputs.group_by."
        )
    breakdowns = [t for t in few if t != group_by and len(set(labels[t])) <= MAX_LEVELS][:MAX_BREAKDOWNS]
    notes = []
    if summaries := [*roles.errors, *roles.errors_in_cells, *roles.sizes]:
        notes.append(
            "A group has several rows, and each counts as one sample of equal weight. The margins come from the spread "
            f"between rows, and not from the errors or sizes in {listed(summaries, MAX_NOTES)}."
        )
    opening = f"{sheet.rows} rows, grouped by {group_by or 'nothing'}."
    overall = {title: describe_by(groups, measure) for title, measure in measures.items()}
    tables = [_preface(opening, sheet, roles, used | {group_by, *breakdowns}, notes, None)]
    tables += [overall_table(title, group_by, stats) for title, stats in overall.items()]
    for label in breakdowns:
        tables += [breakdown_table(title, label, groups, labels[label], each) for title, each in measures.items()]
    text = "\n".join(tables)
    return {"group_by": group_by, "measures": overall, "tables": text}, text


def _preface(opening: str, sheet: Sheet, roles: Roles, used: set[str], notes: list[str], most: int | None) -> str:
    """What was read, what was not, and what was assumed. `most` bounds each list."""

    def bounded(items: list[str]) -> list[str]:
        return [*items[:most], f"{len(items) - most} more in stats.md"] if most and len(items) > most else items

    why = {title: f" ({reason})" for title, reason in roles.aside.items()}
    unused = sheet.left_out + [f"the column '{short(t)}'{why.get(t, '')}" for t in sorted(sheet.columns.keys() - used)]
    units = [f"'{short(title)}' in {short(unit)}" for title, unit in sheet.units.items()]
    lists = [
        f" {label}: {', '.join(bounded(items))}." for label, items in (("Not used", unused), ("Units", units)) if items
    ]
    bullets = "".join(f"- {note}\n" for note in bounded(list(dict.fromkeys(notes))))
    return f"{opening}{''.join(lists)}\n" + (f"\n{bullets}" if bullets else "")
