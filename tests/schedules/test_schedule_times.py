"""When schedules run, by a fake clock. A run itself is test_schedules.py's business, so here it is only claimed."""

import calendar
import os
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from runner.config.compose import Composer
from runner.errors import UserError
from runner.project_dir import ProjectDir
from runner.schedules.history import MAX_MISSED, History
from runner.schedules.schedule import load_schedule
from runner.schedules.when import parse_when
from runner.times import format_moment, parse_moment

NEW_YORK = ZoneInfo("America/New_York")
# Clock changes of half an hour, at midnight, across midnight, and none at all.
ZONES = ["America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Nuuk", "Asia/Shanghai"]


def at(text, zone=UTC):
    return datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()


def coming(when, start, count, zone=UTC):
    moments = islice(parse_when(when, zone).after(at(start, zone)), count)
    return [f"{datetime.fromtimestamp(each, zone):%m-%d %H:%M %Z}".removesuffix(" UTC") for each in moments]


def test_a_time_that_spring_skips_comes_at_the_change():
    found = coming("daily 02:30", "2027-03-13", 3, NEW_YORK)
    assert found == ["03-13 02:30 EST", "03-14 03:00 EDT", "03-15 02:30 EDT"]


def test_a_time_that_autumn_repeats_comes_once_but_an_hourly_one_every_hour():
    assert coming("daily 01:30", "2027-11-07", 2, NEW_YORK) == ["11-07 01:30 EDT", "11-08 01:30 EST"]
    found = coming("cron 30 * * * *", "2027-11-07 01:00", 3, NEW_YORK)
    assert found == ["11-07 01:30 EDT", "11-07 01:30 EST", "11-07 02:30 EST"]


def test_a_day_that_a_month_lacks_means_its_last():
    assert coming("monthly 31 18:00", "2027-01-01", 4) == ["01-31 18:00", "02-28 18:00", "03-31 18:00", "04-30 18:00"]
    assert coming("monthly 29,30 18:00", "2028-02-01", 3) == ["02-29 18:00", "03-29 18:00", "03-30 18:00"]


@settings(max_examples=60)
@given(
    zone=st.sampled_from(ZONES),
    day=st.none() | st.integers(1, 31),
    hour=st.sampled_from([0, 1, 2, 3, 12, 23]),
    minute=st.sampled_from([0, 15, 30, 59]),
    year=st.integers(2024, 2040),
)
@example(zone="America/Nuuk", day=30, hour=23, minute=30, year=2024)
def test_each_day_or_month_has_one_occurrence_at_the_first_moment_that_the_clock_allows(zone, day, hour, minute, year):
    zone = ZoneInfo(zone)
    when = parse_when(f"{f'monthly {day}' if day else 'daily'} {hour}:{minute:02}", zone)
    wanted = []
    for month in range(1, 13):
        last = calendar.monthrange(year, month)[1]
        wanted += [datetime(year, month, d, hour, minute) for d in ([min(day, last)] if day else range(1, last + 1))]
    start, end = at(f"{year}-01-01", zone) - 1, at(f"{year + 1}-01-01", zone)
    found = list(takewhile(lambda moment: moment < end, when.after(start)))
    for moment, wall in zip(found, wanted, strict=True):
        before, then = (datetime.fromtimestamp(each, zone).replace(tzinfo=None) for each in (moment - 1, moment))
        assert before < wall <= then
    # A scheduler polls from wherever it last was, which may be inside a repeated hour.
    for moment, following in zip(found[::7], found[1::7], strict=False):
        assert [next(when.after(moment + later)) for later in (0, 1799, 3599)] == [following] * 3


@pytest.mark.parametrize(
    ("plain", "others"),
    [
        ("daily 21:00", ["Daily at 9pm", "daily: 21：00", "每天21点", "0 21 * * *", "cron '0 21 * * *'"]),
        ("weekly mon,tue,wed 9:30", ["weekly on Monday-Wednesday at 09:30", "每周一、二、三 9点半", "30 9 * * 1-3"]),
        ("weekly sat,sun,mon 0:00", ["weekly sat-mon 12am", "cron 0 0 * * 6,0,1"]),
        ("monthly 31 18:00", ["monthly last 18:00", "monthly 31st at 6 pm", "每月31日 18:00"]),
        ("daily 9:00,18:00", ["daily 18:00 and 9:00", "0 9,18 * * *"]),
        ("once 2027-03-01 09:00", ["2027/3/1 9:00", "once 2027-03-01T17:00:00+08:00", "once 2027年3月1日9点"]),
    ],
)
def test_ways_to_write_the_same_times(plain, others):
    expected = coming(plain, "2027-01-01", 9)
    assert expected and [coming(other, "2027-01-01", 9) for other in others] == [expected] * len(others)


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("daily", "daily 21:00"),
        ("21:00", "daily 21:00"),
        ("daily mon 9:00", "daily 21:00"),
        ("weekly 9:00", "daily 21:00"),
        ("daily 24:00", "00:00 to 23:59"),
        ("weekly fry 9:00", "'fry' is not a weekday"),
        ("monthly 32 9:00", "1 to 31"),
        ("weekly mon 9:00, thu 18:00", "different times"),
        ("每月9点1日，18点15日", "different times"),
        ("once 2027-02-30 9:00", "no such day"),
        ("once tomorrow 9:00", "give the date and the time"),
        ("once 2027-03-01", "give the date and the time"),
        ("cron * * * * * *", "five fields"),
        ("cron 61 * * * *", "bad minute"),
    ],
)
def test_a_time_that_makes_no_sense_is_refused(when, message):
    with pytest.raises(UserError, match=message):
        parse_when(when, UTC)


@given(
    st.lists(st.sampled_from([*"0123456789:-*/, lw#t+z点", "daily ", "weekly ", "monthly ", "once ", "cron ", "mon"]))
)
def test_any_text_is_a_schedule_or_a_plain_error(pieces):
    try:
        when = parse_when("".join(pieces), NEW_YORK)
    except UserError:
        return
    assert next(when.after(at("2027-01-01")), float("inf")) > at("2027-01-01")


class PolledSchedule:
    """A schedule file, and a scheduler's polls of it."""

    def __init__(self, user):
        self.user, self.project = user, ProjectDir.open(user.root)
        self.history = History(self.project, "s")

    def write(self, when, time, timezone="UTC", **keys):
        path = self.user.write("conf/schedule/s.yaml", {"when": when, "timezone": timezone, "prompt": "Hi", **keys})
        os.utime(path, (at(time), at(time)))
        self.schedule = load_schedule(Composer(self.project), "s")

    def poll(self, time):
        now = at(time)
        foretold = self.history.upcoming(self.schedule, now)
        claimed = self.history.claim(self.schedule, now)
        assert (claimed and claimed.due) == (foretold if foretold and foretold <= now else None)
        return claimed and format_moment(claimed.due, UTC)

    @property
    def missed(self):
        return [format_moment(each.due, UTC) for each in reversed(self.history.latest(None)) if each.status == "missed"]


@pytest.fixture
def schedule(project):
    return PolledSchedule(project)


def test_a_new_schedule_does_not_run_what_was_due_before_it_was_written(schedule):
    schedule.write("daily 09:00", "2027-01-01 15:00")
    polls = ["2027-01-01 15:01", "2027-01-02 08:59:59", "2027-01-02 09:00", "2027-01-02 09:00", "2027-01-02 09:01"]
    assert list(map(schedule.poll, polls)) == [None, None, "2027-01-02 09:00", None, None]
    assert not schedule.missed


def test_after_downtime_only_the_latest_runs(schedule):
    schedule.write("daily 21:00", "2027-01-01 15:00")
    assert schedule.poll("2027-01-04 08:00") == "2027-01-03 21:00"
    assert schedule.missed == ["2027-01-01 21:00", "2027-01-02 21:00"]


@pytest.mark.parametrize("when", ["weekly mon 09:00", "once 2027-01-04 09:00"])
@pytest.mark.parametrize(("back", "runs"), [("2027-01-05 08:59:59", True), ("2027-01-05 09:00", False)])
def test_an_occurrence_runs_late_only_if_it_is_under_a_day_old(schedule, when, back, runs):
    schedule.write(when, "2027-01-01")
    assert schedule.poll(back) == ("2027-01-04 09:00" if runs else None)
    assert schedule.poll(back) is None
    assert schedule.missed == ([] if runs else ["2027-01-04 09:00"])


def test_a_long_downtime_is_counted_and_not_listed(schedule):
    schedule.write("cron * * * * *", "2027-01-01")
    assert schedule.poll("2027-01-11") == "2027-01-11 00:00"
    assert len(schedule.missed) == MAX_MISSED
    assert schedule.history.latest(None)[-1].note == f"and {10 * 1440 - MAX_MISSED:,} more since 2026-12-31 23:59"


def test_polls_through_the_repeated_hour_claim_it_once(schedule):
    schedule.write("daily 01:30", "2027-11-07", timezone="America/New_York")
    polls = (datetime(2027, 11, 7, 4) + timedelta(minutes=10 * step) for step in range(24))
    assert [found for poll in polls if (found := schedule.poll(poll.isoformat()))] == ["2027-11-07 05:30"]


def test_a_clock_that_is_set_back_repeats_nothing_and_loses_nothing(schedule):
    schedule.write("daily 09:00", "2027-01-01")
    assert schedule.poll("2027-01-01 09:00") and not schedule.poll("2027-01-01 08:00")
    assert not schedule.poll("2027-01-01 09:00")
    assert schedule.poll("2027-06-01 09:00")
    assert not schedule.poll("2027-01-01 10:00")
    assert schedule.poll("2027-01-02 09:00") == "2027-01-02 09:00" and not schedule.missed


def test_a_pause_or_a_new_time_leaves_nothing_to_catch_up(schedule):
    schedule.write("daily 09:00", "2027-01-01", enabled=False)
    assert not schedule.poll("2027-01-01 09:00")
    schedule.write("daily 09:00", "2027-01-05 10:00")
    assert not schedule.poll("2027-01-05 10:01")
    schedule.write("daily 11:00", "2027-01-05 12:00")
    assert not schedule.poll("2027-01-05 12:01") and not schedule.missed
    assert schedule.poll("2027-01-06 11:00")


def test_an_edit_to_the_prompt_during_downtime_keeps_the_catch_up(schedule):
    schedule.write("daily 09:00", "2027-01-01")
    assert not schedule.poll("2027-01-01 08:00")
    schedule.write("daily 09:00", "2027-01-01 10:00", description="Edited")
    assert schedule.poll("2027-01-01 10:01") == "2027-01-01 09:00"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("明天下午3点", "02 15:00"),
        ("明天 晚上8点半", "02 20:30"),
        ("中午12点", "01 12:00"),
        ("后天上午9:05", "03 09:05"),
    ],
)
def test_chinese_parts_of_the_day(typed, meant):
    assert f"{parse_moment(typed, datetime(2030, 3, 1, 6)):%d %H:%M}" == meant
