import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from servicescale.api.schedule import ScheduleSpec
from servicescale.schedule.timetable import InvalidScheduleError, compute_timetable

MINUTE = timedelta(minutes=1)
# A day on which each zone changes its clocks: by an hour, at midnight, by half an hour, and by two hours.
CHANGES = [
    ("Europe/Amsterdam", "2027-03-28"),
    ("Europe/Amsterdam", "2027-10-31"),
    ("America/Santiago", "2027-04-04"),
    ("America/Havana", "2027-03-14"),
    ("Australia/Lord_Howe", "2027-04-03"),
    ("Australia/Lord_Howe", "2027-10-02"),
    ("Antarctica/Troll", "2027-03-28"),
    ("Antarctica/Troll", "2027-10-31"),
]


def build_spec(start, end, zone="Europe/Amsterdam"):
    return ScheduleSpec.parse({"timeZone": zone, "windows": [{"start": start, "end": end, "maxPercent": 25}]})


def utc(text):
    return datetime.fromisoformat(f"2027-{text}Z")


@pytest.mark.parametrize(
    ("start", "end", "now", "expected"),
    [
        # Friday evening runs to Monday morning, across a change of the clocks.
        ("0 20 * * mon-fri", "0 7 * * mon-fri", "03-28T12:00", ("03-26T19:00", "03-29T05:00")),
        ("0 20 * * *", "0 7 * * *", "01-05T18:59:59.999", None),
        ("0 20 * * *", "0 7 * * *", "01-05T19:00", ("01-05T19:00", "01-06T06:00")),
        ("0 20 * * *", "0 7 * * *", "01-06T06:00", None),
        # A second start does not open the window again.
        ("0 20 * * *", "0 7 * * mon", "01-07T12:00", ("01-04T19:00", "01-11T06:00")),
        ("0 0 * * sat", "0 0 * * *", "01-09T12:00", ("01-08T23:00", "01-09T23:00")),
        # The skipped hour.
        ("30 2 * * *", "0 4 * * *", "03-28T01:00", ("03-28T01:00", "03-28T02:00")),
        ("15 2 * * *", "45 2 * * *", "03-28T01:00", None),
        # The repeated hour.
        ("15 2 * * *", "45 2 * * *", "10-31T00:30", ("10-31T00:15", "10-31T00:45")),
        ("15 2 * * *", "45 2 * * *", "10-31T01:30", None),
        ("15 * * * *", "45 * * * *", "10-31T01:30", ("10-31T01:15", "10-31T01:45")),
        ("0 0 29 2 *", "0 0 1 3 *", "02-28T12:00", None),
    ],
)
def test_the_open_window(start, end, now, expected):
    timetable = compute_timetable(build_spec(start, end), utc(now))
    spans = [(occurrence.opens_at, occurrence.closes_at) for occurrence in timetable.open]
    assert spans == ([tuple(map(utc, expected))] if expected else [])


class Line:
    def __init__(self, rng):
        self.minutes = rng.sample([0, 15, 30, 45], rng.randint(1, 2))
        self.hours = None if rng.random() < 0.2 else rng.sample([23, 0, 1, 2, 2, 3, 12], rng.randint(1, 2))

    def __str__(self):
        return f"{','.join(map(str, self.minutes))} {','.join(map(str, self.hours or '*'))} * * *"

    def fires(self, wall, is_repeat):
        if self.hours is None:
            return wall.minute in self.minutes
        return wall.minute in self.minutes and wall.hour in self.hours and not is_repeat


def walk_minutes(start, end, zone, first, count):
    """The oracle: watch a wall clock, minute by minute. Return when the window opened, or None, for each minute."""
    opened_at = None
    latest_wall = first.astimezone(zone).replace(tzinfo=None) - MINUTE
    states = {}
    for minute in range(count):
        instant = first + minute * MINUTE
        shown = instant.astimezone(zone).replace(tzinfo=None)
        is_repeat = shown <= latest_wall
        passed = (
            [shown]
            if is_repeat
            else [latest_wall + (step + 1) * MINUTE for step in range((shown - latest_wall) // MINUTE)]
        )
        latest_wall = max(latest_wall, shown)
        for wall in passed:
            if end.fires(wall, is_repeat):
                opened_at = None
            if start.fires(wall, is_repeat) and opened_at is None:
                opened_at = instant
        states[instant] = opened_at
    return states


def list_oracle_cases():
    for zone, day in CHANGES:
        for seed in range(12):
            is_quick = seed == 0 and zone == "Europe/Amsterdam"
            yield pytest.param(zone, day, seed, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("zone", "day", "seed"), list(list_oracle_cases()))
def test_windows_agree_with_a_clock_that_is_watched_minute_by_minute(zone, day, seed):
    rng = random.Random(f"{zone}{day}{seed}")
    start, end = Line(rng), Line(rng)
    spec = build_spec(str(start), str(end), zone)
    midnight = datetime.fromisoformat(day).replace(tzinfo=UTC)
    states = walk_minutes(start, end, ZoneInfo(zone), midnight - timedelta(hours=40), 92 * 60)
    first, last = midnight - timedelta(hours=12), midnight + timedelta(hours=24)
    assert first.astimezone(ZoneInfo(zone)).utcoffset() != last.astimezone(ZoneInfo(zone)).utcoffset()

    # As a controller would: keep each timetable until it says otherwise, and now and then start afresh.
    timetable = compute_timetable(spec, first)
    for instant in (instant for instant in states if first <= instant <= last):
        if instant >= timetable.valid_until or rng.random() < 0.02:
            timetable = compute_timetable(spec, instant + timedelta(seconds=rng.choice([0, 59.9])))
        expected = states[instant]
        assert [occurrence.opens_at for occurrence in timetable.open] == ([expected] if expected else []), instant
        for occurrence in timetable.open:
            assert states[occurrence.closes_at - MINUTE] == expected != states[occurrence.closes_at], instant


@pytest.mark.parametrize(
    ("start", "zone", "message"),
    [
        ("61 0 * * *", "UTC", r"windows\[0\].start '61 0 \* \* \*' is invalid: bad minute"),
        ("0 0 * * fri-mon", "UTC", "bad day-of-week"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 */31 2 mon#5", "UTC", "names no day that exists"),
        ("0 0 0 * * *", "UTC", "five fields"),
        ("0 0 * * *", "Mars/Olympus", "spec.timeZone 'Mars/Olympus' is no IANA time zone"),
        ("0 0 * * *", "Europe", "spec.timeZone 'Europe'"),
        ("0 0 * * *", "Europe//Amsterdam", "spec.timeZone"),
    ],
)
def test_a_bad_line_or_zone_is_named(start, zone, message):
    with pytest.raises(InvalidScheduleError, match=message):
        compute_timetable(build_spec(start, "0 7 * * *", zone), utc("01-05T10:00"))
