"""A schedule's `when`, and the moments that it names. Moments are epoch seconds."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo

from cronsim import CronSim, CronSimError

from runner.errors import UserError
from runner.times import CLOCK, normalize_text, parse_clock, parse_moment, weekday

FORMS = "daily 21:00, weekly mon,thu 09:00, monthly 31 18:00, once 2030-03-01 09:00, or cron */30 9-17 * * 1-5"
_KINDS = {"每天": "daily", "每日": "daily", "每周": "weekly", "每月": "monthly"}
_FILLERS = {"", "at", "on", "and", "day", "days", "time"}


@dataclass(frozen=True)
class When:
    """One moment, or every moment that any of some cron lines names."""

    zone: tzinfo
    once: float | None = None
    crons: tuple[str, ...] = ()

    def after(self, start: float) -> Iterator[float]:
        """Yield the moments in order. A time that a clock change skips comes at the change; a repeated one, once."""
        begin = datetime.fromtimestamp(start, self.zone)
        lines = [map(datetime.timestamp, CronSim(cron, begin)) for cron in self.crons]
        for moment in heapq.merge(*lines, [] if self.once is None else [self.once]):
            if moment > start:
                yield (start := moment)


def parse_when(text: str, zone: tzinfo) -> When:
    parts = re.fullmatch(rf"(once|daily|weekly|monthly|cron|{'|'.join(_KINDS)}|):? ?(.*)", normalize_text(text))
    assert parts
    kind, rest = _KINDS.get(parts[1], parts[1]), parts[2]
    if kind == "once" or (not kind and re.match(r"\d{4}", rest)):
        return When(zone, once=_parse_once(rest.removeprefix("at "), zone))
    if kind == "cron" or (not kind and re.fullmatch(r"[\d*]\S*( \S+){4,}", rest)):
        return When(zone, crons=(_check_cron(rest.strip("'\"")),))
    clocks = [parse_clock(clock) for clock in re.findall(CLOCK, rest)]
    between = [_words(part) for part in re.split(CLOCK, rest)]
    words = [word for part in between for word in part]
    if not kind or not clocks or bool(words) == (kind == "daily") or any(clock.second for clock in clocks):
        raise UserError(f"cannot read '{text}'. Write one of: {FORMS}.")
    if len(clocks) > 1 and any(between[1:-1]):
        raise UserError(f"'{text}' gives its days different times. Write a schedule for each.")
    day_fields = _weekly_fields if kind == "weekly" else _monthly_fields
    days = [fields for word in words for fields in day_fields(word)] or ["* * *"]
    return When(zone, crons=tuple(f"{clock.minute} {clock.hour} {fields}" for clock in clocks for fields in days))


def _words(text: str) -> list[str]:
    return [word for word in re.split("[ ,、和]", text) if word not in _FILLERS]


def _parse_once(text: str, zone: tzinfo) -> float:
    # A word such as `tomorrow` would name another day each day.
    moment = parse_moment(text, datetime.now(zone)) if re.match(r"\d{4}", text) else None
    if not isinstance(moment, datetime):
        raise UserError("give the date and the time, as in: once 2030-03-01 09:00.")
    return moment.timestamp()


def _check_cron(line: str) -> str:
    if len(line.split()) != 5:
        raise UserError(f"'{line}' is not a cron line, which has five fields: minute hour day month weekday.")
    try:
        CronSim(line, datetime.now())
    except CronSimError as error:
        raise UserError(f"the cron line '{line}' is not valid: {str(error).lower()}.") from None
    return line


def _weekly_fields(word: str) -> list[str]:
    """Return cron's day, month and weekday fields for a weekday, or for a range such as mon-fri."""
    ends = [weekday(end) for end in re.split("[-至到]", word, maxsplit=1)]
    first, last = ends[0], ends[-1]
    if first is None or last is None:
        raise UserError(f"'{word}' is not a weekday. Write mon, tue, wed, thu, fri, sat, sun, or a range: mon-fri.")
    return [f"* * {(first + step) % 7 + 1}" for step in range((last - first) % 7 + 1)]


def _monthly_fields(word: str) -> list[str]:
    """Return cron's fields for a day of the month. A month that lacks the day uses its last day."""
    match = re.fullmatch(r"(\d\d?)(st|nd|rd|th|日|号)?", "31" if word in ("last", "月底", "最后一天") else word)
    if not match or not 1 <= (day := int(match[1])) <= 31:
        raise UserError(f"'{word}' is not a day of the month. Write 1 to 31, where 31 is each month's last day.")
    return ["L * *"] if day == 31 else [f"{day} * *", *(["L 2 *"] if day > 28 else [])]
