"""Turns a stated uncertainty into a 95% interval around each value."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

from pipelines.reportstats import titles
from pipelines.reportstats.figures import read_column, split_error, unit_of
from pipelines.reportstats.markdown import listed
from pipelines.reportstats.measures import Measure, Roles, Values
from pipelines.reportstats.pairing import MAX_NAMES, Source
from pipelines.reportstats.sheet import Sheet
from runner.errors import UserError

# Student's t for a 95% interval, for 1 to 9 degrees of freedom.
SMALL_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)
Z = NormalDist().inv_cdf(0.975)

# How far an interval reaches below its value, and above it.
Reach = tuple[float, float]


@dataclass
class Margins:
    reach: list[Reach | None]
    method: str  # a sentence for the reader
    heading: str = ""  # of the stated figures, where they are not the margins
    stated: Values | None = None


class UnusableError(Exception):
    """Says why an uncertainty cannot be used."""


def student_t(n: float) -> float:
    return SMALL_T[int(n) - 2] if n - 1 <= len(SMALL_T) else 1.96 + 2.372 / (n - 1) + 3.1 / (n - 1) ** 2


def sample_sizes(sheet: Sheet, roles: Roles, measure: Measure, notes: list[str]) -> tuple[str, Values] | None:
    """The title and the values of the measure's sample size, if one column is sure to hold it."""
    core = titles.core(titles.plain(measure.column))
    general = [title for title in roles.sizes if titles.SAMPLE_SIZE.fullmatch(titles.plain(title))]
    own = [title for title in roles.sizes if title not in general and titles.plain(title).rpartition(" ")[0] == core]
    found = own or general
    if len({tuple(sheet.columns[title]) for title in found}) > 1:
        notes.append(f"Any of {listed(found, MAX_NAMES)} may be the sample size, so none is used. Keep one.")
    elif found:
        cells = [sheet.columns[found[0]][row] for row in measure.rows]
        try:
            # A count has no decimals, so 1,234 is not doubtful.
            values = read_column(cells, found[0], sheet.name, roles.mark or ("." if "," in "".join(cells) else ","))
        except UserError as error:
            notes.append(f"The sample size is not used: {error}")
            return None
        if values and all(value is None or (value >= 0 and value.is_integer()) for value in values):
            return found[0], values
    return None


def find_margins(source: Source, sheet: Sheet, roles: Roles, measure: Measure, n: tuple[str, Values] | None) -> Margins:
    read = [_read(source, side, sheet, roles, measure) for side in range(len(source.cells))]
    kind, level = source.stated.kind, source.stated.level
    label = f"the cells of {source.label}" if source.columns == [measure.column] else source.label
    scale = Z / NormalDist().inv_cdf(0.5 + (level or 95) / 200)
    as_95 = {95: "", None: ", taken to be at 95%"}.get(level, f", rescaled from {level}% to 95%")
    if len(read) == 2:
        firsts, seconds = read
        if titles.is_offset(source.columns[0]):  # `elo-` and `elo+`
            firsts, seconds = _moved(measure.values, firsts, -1), _moved(measure.values, seconds, 1)
        reach = [each and (each[0] * scale, each[1] * scale) for each in _between(measure.values, firsts, seconds)]
        return Margins(reach, f"The interval is from {label}{as_95}.")
    errors = read[0]
    if any(error is not None and error < 0 for error in errors):
        raise UnusableError("it has negative values")
    if kind in ("margin", "interval"):
        return Margins(
            _even(errors, [scale] * len(errors)), f"The margin is from {label}, read as a half-width{as_95}."
        )
    if kind == "unnamed":
        return Margins(
            _even(errors, [1.0] * len(errors)),
            f"The margin is from {label}, as written. The table does not say whether that is a standard deviation, a "
            "standard error or a 95% margin. It is taken as a 95% margin, so the comparison with the leader is "
            "provisional. To settle it, put 'sd', 'se' or '95% CI' in the title.",
        )
    sizes = n[1] if n else [None] * len(errors)
    if kind == "se":
        times = f"Student's t for the n in '{n[0]}'" if n else "1.96"
        factors = [student_t(size) if size and size > 1 else Z for size in sizes]
        return Margins(
            _even(errors, factors), f"The margin is the standard error in {label} times {times}.", "se", errors
        )
    errors = [sqrt(error) if error and kind == "variance" else error for error in errors]
    what = f"the {'variance' if kind == 'variance' else 'standard deviation'} in {label}"
    method = (
        f"The margin is Student's, from {what} and the n in '{n[0]}'."
        if n
        else f"Without a column 'n', {what} gives no margin."
    )
    per_sd = [student_t(size) / sqrt(size) if size and size > 1 else None for size in sizes]
    return Margins(_even(errors, per_sd), method, "sd", errors)


def _read(source: Source, side: int, sheet: Sheet, roles: Roles, measure: Measure) -> Values:
    cells, title = [source.cells[side][row] for row in measure.rows], source.columns[min(side, len(source.columns) - 1)]
    values = read_column(cells, title, sheet.name, roles.mark)
    if values is None:
        raise UnusableError("it has no figures for that measure")
    own, theirs = unit_of(cells), unit_of(split_error(sheet.columns[measure.column][row])[0] for row in measure.rows)
    # A unit in the title or the row of units does not scale the cells, as a % in a cell does.
    own_stated, their_stated = (
        sheet.units.get(t, "%" if titles.has_percent(t) else "") for t in (title, measure.column)
    )
    if own == "%" != theirs and their_stated == "%":
        return [value and value * 100 for value in values]
    if theirs == "%" != own and own_stated == "%":
        return [value and value / 100 for value in values]
    units = {own or own_stated, theirs or their_stated} - {""}
    if len(units) > 1 or (own == "%") != (theirs == "%"):
        raise UnusableError("the two are not written in the same unit")
    return values


def _even(errors: Values, factors: list[float] | Values) -> list[Reach | None]:
    return [None if e is None or f is None else (e * f, e * f) for e, f in zip(errors, factors, strict=True)]


def _moved(values: Values, distances: Values, sign: int) -> Values:
    return [None if v is None or d is None else v + sign * abs(d) for v, d in zip(values, distances, strict=True)]


def _between(values: Values, firsts: Values, seconds: Values) -> list[Reach | None]:
    """An interval's ends are written as bounds, or as signed offsets such as +5/-4."""
    rows = {
        row: (value, first, second)
        for row, (value, first, second) in enumerate(zip(values, firsts, seconds, strict=True))
        if value is not None and first is not None and second is not None
    }
    inside = {row: (v - a, b - v) for row, (v, a, b) in rows.items() if a <= v <= b}
    found: dict[int, Reach]
    # A bootstrap interval now and then misses its own estimate. Such a row gets no margin.
    if len(inside) >= 0.9 * len(rows):
        found = inside
    elif all(min(a, b) <= 0 <= max(a, b) for _, a, b in rows.values()):
        found = {row: (abs(min(a, b)), max(a, b)) for row, (_, a, b) in rows.items()}
    else:
        raise UnusableError("the values do not lie between its bounds")
    return [found.get(row) for row in range(len(values))]
