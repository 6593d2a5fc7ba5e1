"""Sorts a table's columns into measures, uncertainties, ranks and counts, and reads the measures."""

from collections import defaultdict
from dataclasses import dataclass, field

from pipelines.reportstats import titles
from pipelines.reportstats.figures import (
    decimal_mark,
    is_missing,
    is_value,
    is_yes_no,
    read_column,
    split_ends,
    split_error,
)
from pipelines.reportstats.sheet import Sheet, spelled_alike
from runner.errors import UserError

Values = list[float | None]


@dataclass
class Roles:
    """Titles by what their columns hold, in the table's order."""

    measures: list[str] = field(default_factory=list)
    errors: dict[str, titles.Stated] = field(default_factory=dict)
    sizes: list[str] = field(default_factory=list)
    # Title -> why its column is no measure. This covers the errors and the sizes too.
    aside: dict[str, str] = field(default_factory=dict)
    metric: str | None = None  # in long form, the column that names each row's measure
    errors_in_cells: list[str] = field(default_factory=list)
    mark: str | None = None


@dataclass
class Measure:
    column: str
    part: str  # in long form, the label of its rows
    rows: list[int]
    values: Values


def find_roles(sheet: Sheet, names: list[str]) -> Roles:
    """`names` are the columns that name what is compared."""
    roles = Roles(metric=next((t for t in sheet.columns if t not in names and titles.METRIC.fullmatch(t)), None))
    figures: set[str] = set()
    for title, cells in sheet.columns.items():
        if title in (*names, roles.metric) or titles.IDENTIFIER.search(title) or _is_wording(title, cells):
            continue
        text, present = titles.plain(title), [cell for cell in set(cells) if not is_missing(cell)]
        split = [split_error(cell) for cell in present]
        figures |= {value for value, _ in split}
        numeric = any(is_value(cell) or split_ends(cell) or cell.startswith(("±", "+/-")) for cell in present)
        if titles.RANK.fullmatch(text):
            roles.aside[title] = "a rank"
        elif any(error for _, error in split):
            roles.measures.append(title)
            roles.errors_in_cells.append(title)
        elif numeric and not is_flag(present) and (stated := titles.stated(title)):
            roles.errors[title] = stated
        elif numeric and titles.SAMPLE_SIZE.fullmatch(text):
            roles.sizes.append(title)
        elif numeric and titles.TALLY.fullmatch(text):
            roles.aside[title] = "a count"
        elif numeric:
            roles.measures.append(title)
    roles.mark = decimal_mark(figures)
    _settle(roles, sheet)
    roles.aside |= dict.fromkeys(roles.errors, "an uncertainty") | dict.fromkeys(roles.sizes, "a sample size")
    return roles


def _settle(roles: Roles, sheet: Sheet) -> None:
    """Decides the titles whose meaning depends on the other columns."""
    for title, stated in list(roles.errors.items()):
        other = {"low": "high", "high": "low"}.get(stated.kind)
        # `high_school` and `MBPP+` are no bounds, and `sem_eval` and `sd_xl` are no errors.
        lone = other and not any(each.kind == other and each.stem == stated.stem for each in roles.errors.values())
        text = titles.plain(title)
        prefixed = stated.stem and text.split()[0] in ("se", "sem", "sd", "ci", "moe", "margin", "uncertainty")
        if (lone and "ci" not in text.split()) or (prefixed and not named_by(stated.stem, roles.measures)):
            del roles.errors[title]
            roles.measures.append(title)
    cores = {titles.core(titles.plain(title)) for title in roles.measures} - {""}
    for title in list(roles.measures):
        stem, _, last = titles.plain(title).rpartition(" ")
        if stem in cores and last in ("n", "count", "samples"):
            roles.sizes.append(title)
            roles.measures.remove(title)
        elif stem in cores and last in ("var", "variance", "方差"):
            roles.errors[title] = titles.Stated("variance", stem)
            roles.measures.remove(title)
    if not roles.measures:  # ranks or counts are then the results
        roles.measures = [*roles.aside, *roles.sizes]
        roles.aside, roles.sizes = {}, []
    roles.measures = [title for title in sheet.columns if title in roles.measures]


def named_by(stem: str, measures: list[str]) -> list[str]:
    """The measures that the stem spells out. Failing that, those that it shortens, as `lc` does length_controlled."""
    cores = {title: titles.core(titles.plain(title)) for title in measures}
    if exact := [title for title, core in cores.items() if core.replace(" ", "") == stem.replace(" ", "")]:
        return exact
    return [title for title, core in cores.items() if stem and _shortens(stem.split(), core.split())]


def _shortens(stem: list[str], words: list[str]) -> bool:
    initials = "".join(word[0] for word in words)
    return all(
        each in words
        or (len(each) > 1 and each in initials)
        or (len(each) > 2 and any(w.startswith(each) for w in words))
        for each in stem
    )


def read_measures(sheet: Sheet, roles: Roles, split_by: list[str]) -> dict[str, Measure]:
    """Every measure by its name. Each label of the `split_by` columns makes its own measures."""
    parts: dict[str, list[int]] = defaultdict(list)
    for row, labels in enumerate(zip(*(spelled_alike(sheet.columns[title]) for title in split_by), strict=True)):
        parts[" ".join(labels)].append(row)
    found = []
    for title in roles.measures:
        cells = sheet.columns[title]
        cells = [split_error(cell)[0] for cell in cells] if title in roles.errors_in_cells else cells
        for part, rows in (parts or {"": list(range(sheet.rows))}).items():
            where = f"{sheet.name}, among its '{part}' rows" if part else sheet.name
            if values := read_column([cells[row] for row in rows], title, where, roles.mark):
                found.append(Measure(title, part, rows, values))
    part_is_enough = roles.metric and len({measure.column for measure in found}) == 1
    return {m.part if m.part and part_is_enough else f"{m.part} {m.column}".strip(): m for m in found}


def check_job_count(measures: dict[str, Measure], sheet: Sheet, most: int) -> None:
    if not 0 < len(measures) <= most:
        raise UserError(
            f"{sheet.name} has {len(measures)} columns of numbers or pass/fail among {list(sheet.columns)[:20]}. "
            f"It needs 1 to {most}, with commas, semicolons or tabs between the columns."
        )


def is_flag(cells: list[str]) -> bool:
    return all(is_missing(cell) or is_yes_no(cell) for cell in set(cells))


def _is_wording(title: str, cells: list[str]) -> bool:
    """An answer is often a number, and its mean says nothing. `correct_answer` may also hold pass/fail."""
    pass_fail = {"", "0", "1", "true", "false"}
    return bool(titles.WORDING.fullmatch(title)) and not {cell.lower() for cell in cells} <= pass_fail
