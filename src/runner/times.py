"""Days and times as people type them, in a project's time zone."""

import re
import unicodedata
from datetime import date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from dateutil.tz import tzlocal

from runner.errors import UserError
from runner.spec.settings import NamedProject

DAY_SECONDS = 86400
YEARS = range(1971, 3000)
CLOCK = (
    r"(?:凌晨|早上|上午|中午|下午|晚上)?(?<![\d:+-])\d{1,2}(?::\d\d(?::\d\d)?(?: ?[ap]m)?| ?[ap]m|点(?:\d\d?分?|半)?)"
)
_DATE = r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)[日号]?"
_OFFSETS = {"yesterday": -1, "today": 0, "tomorrow": 1, "昨天": -1, "今天": 0, "明天": 1, "后天": 2}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def zone_of(project: NamedProject | None) -> tzinfo:
    return ZoneInfo(project.timezone) if project and project.timezone else tzlocal()


def normalize_text(text: str) -> str:
    """Normalise case, spaces, and the wide digits and punctuation of a Chinese keyboard."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def format_moment(moment: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(moment, zone):%Y-%m-%d %H:%M}"


def day_span(day: date, zone: tzinfo) -> tuple[float, float]:
    """Return the start of the day and of the next. They are not always 24 hours apart."""
    start, end = (datetime.combine(each, time(), zone).timestamp() for each in (day, day + timedelta(1)))
    return start, end


def weekday(word: str) -> int | None:
    """Return the number of the weekday that a word names, if any. Monday is 0."""
    if chinese := re.fullmatch("(?:周|星期)?([一二三四五六日天])", word):
        return min("一二三四五六日天".index(chinese[1]), 6)
    return next((n for n, name in enumerate(_WEEKDAYS) if len(word) >= 3 and f"{name}s".startswith(word)), None)


def parse_clock(text: str) -> time:
    """Parse a time of day that `CLOCK` matched."""
    hour, minute, second, *_ = [*map(int, re.findall(r"\d+", text.replace("半", "30"))), 0, 0]
    if text.endswith("m") and 1 <= hour <= 12:
        hour = hour % 12 + 12 * text.endswith("pm")
    elif text.startswith(("下午", "晚上")) or (text.startswith("中午") and hour < 3):
        # 晚上12点 is in the next day, so it becomes 24:00 and is refused.
        hour += 12 * (hour < 12 or (hour == 12 and text.startswith("晚上")))
    elif text.startswith("凌晨"):
        hour %= 12
    try:
        return time(hour, minute, second)
    except ValueError:
        raise UserError(f"'{text}' is not a time of day. Write 00:00 to 23:59.") from None


def parse_day(text: str, today: date) -> date:
    """Parse a date, a word such as `tomorrow`, or a weekday, which means today or the next such day."""
    word = normalize_text(text)
    if word in _OFFSETS:
        return today + timedelta(_OFFSETS[word])
    if (number := weekday(word)) is not None:
        return today + timedelta((number - today.weekday()) % 7)
    if (match := re.fullmatch(_DATE, word)) and int(match[1]) in YEARS:
        try:
            return date(*map(int, match.groups()))
        except ValueError as error:
            raise UserError(f"there is no such day as {text}: {error}.") from None
    raise UserError(f"cannot read '{text}' as a day. Write {today}, today, tomorrow, yesterday or a weekday.")


def parse_moment(text: str, now: datetime) -> date | datetime:
    """Parse a day, a time today, or both. They are in the zone of `now`, unless they end in an offset."""
    pattern = rf"(?:(.+?)(?: at | |t)?)??({CLOCK})(?:\.\d+)? ?(z|[+-][01]\d:?[0-5]\d)?"
    parts = re.fullmatch(pattern, normalize_text(text))
    if not parts:
        return parse_day(text, now.date())
    zone = datetime.strptime(parts[3].upper(), "%z").tzinfo if parts[3] else now.tzinfo
    return datetime.combine(parse_day(parts[1] or "today", now.date()), parse_clock(parts[2]), zone)
