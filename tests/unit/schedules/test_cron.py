"""The times of a schedule."""

import itertools
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from sparkish.manifest.cron import ScheduleError, parse_timetable

# A Tuesday.
ORIGIN = datetime(2030, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def list_times(schedule, count, after=ORIGIN, time_zone="UTC"):
    timetable, times = parse_timetable(schedule, time_zone, ORIGIN), [after]
    for _ in range(count):
        times.append(timetable.find_next_time(times[-1]))
    return times[1:]


@pytest.mark.parametrize(
    ("schedule", "expected_times"),
    [
        ("@hourly", "01-01 01:00, 01-01 02:00"),
        ("@weekly", "01-06 00:00, 01-13 00:00"),
        ("@monthly", "02-01 00:00, 03-01 00:00"),
        (" 5/20  3 ? feb ? ", "02-01 03:05, 02-01 03:25, 02-01 03:45, 02-02 03:05"),
        ("0 0 * * Fri-SAT", "01-04 00:00, 01-05 00:00, 01-11 00:00"),
        ("0 0 * * 7", "01-06 00:00"),
        # Two restricted day fields match if either does, and a step restricts `*`.
        ("0 0 2 * mon", "01-02 00:00, 01-07 00:00"),
        ("0 0 */10 * mon", "01-07 00:00, 01-11 00:00, 01-14 00:00"),
        ("0 0 4 * */3", "01-02 00:00, 01-04 00:00, 01-05 00:00, 01-06 00:00"),
        ("0 0 2,* * mon", "01-07 00:00, 01-14 00:00"),
        ("0 0 */1 * mon", "01-07 00:00, 01-14 00:00"),
        # An open range of weekdays ends on Saturday.
        ("0 0 * * 1/2", "01-02 00:00, 01-04 00:00, 01-07 00:00"),
        ("@every 1h30m", "01-01 01:30, 01-01 03:00"),
        ("@every 0.5h", "01-01 00:30, 01-01 01:00"),
    ],
)
def test_fields_have_the_meaning_of_a_cronjobs(schedule, expected_times):
    times = list_times(schedule, expected_times.count(",") + 1)

    assert ", ".join(f"{time:%m-%d %H:%M}" for time in times) == expected_times


@pytest.mark.parametrize(
    "schedule",
    [
        *(
            "",
            "* * * *",
            "0 * * * * *",
            "60 * * * *",
            "0 0 L * *",
            "0 0 * * 5#2",
            "0 0 30 2 *",
            "*/0 * * * *",
        ),
        *("5-1 * * * *", "1,,2 * * * *", "0 0 * mon *", "@reboot", "@every 1d", "@every 0s", "@every 1.2.3s"),
        "@every 99999999999999999999h",
    ],
)
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(ScheduleError, match=r"spec\.schedule"):
        parse_timetable(schedule, "UTC", ORIGIN)


@pytest.mark.parametrize("time_zone", ["Europe", "Europe/Berln", "Local", "../UTC", ""])
def test_invalid_time_zone_is_rejected(time_zone):
    with pytest.raises(ScheduleError, match=r"spec\.timeZone"):
        parse_timetable("@daily", time_zone, ORIGIN)


def test_latest_of_millions_of_missed_times_is_found():
    timetable = parse_timetable("* * * 1 *", "Europe/Berlin", ORIGIN)

    latest_time = timetable.find_latest_time(ORIGIN, datetime(2090, 7, 1, tzinfo=UTC))

    assert latest_time == datetime(2090, 1, 31, 22, 59, tzinfo=UTC)


def scan_minutes(minutes, hours, zone, start_time, end_time):
    """Test each minute: a fixed time runs when the clock first reaches or passes it."""
    time, latest_clock = start_time, start_time.astimezone(zone).replace(tzinfo=None)
    while (time := time + MINUTE) < end_time:
        clock = time.astimezone(zone).replace(tzinfo=None)
        passed_clocks = [latest_clock + MINUTE * (n + 1) for n in range((clock - latest_clock) // MINUTE)]
        latest_clock = max(latest_clock, clock)
        if any(
            c.minute in minutes and c.hour in hours for c in ([clock] if len(hours) == 24 else passed_clocks)
        ):
            yield time


@pytest.mark.parametrize(
    ("time_zone", "change_time"),
    [
        ("Europe/Berlin", "2024-03-31T01:00Z"),
        ("Europe/Berlin", "2024-10-27T01:00Z"),
        # At midnight.
        ("America/Santiago", "2024-09-08T04:00Z"),
        ("America/Havana", "2024-11-03T05:00Z"),
        # By half an hour.
        ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
        ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
    ],
)
def test_times_around_a_clock_change_match_a_scan_of_every_minute(time_zone, change_time):
    rng, change_time = random.Random(change_time), datetime.fromisoformat(change_time)
    start_time, end_time = change_time - timedelta(hours=26), change_time + timedelta(hours=26)
    for hours, minutes in itertools.product(
        ([0], [1], [2], [0, 1, 2, 3, 23], range(24)), ([45], [0, 10, 30])
    ):
        schedule = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
        timetable = parse_timetable(schedule, time_zone, ORIGIN)
        expected_times = list(scan_minutes(minutes, hours, ZoneInfo(time_zone), start_time, end_time))

        assert list_times(schedule, len(expected_times), start_time, time_zone) == expected_times, schedule
        for _ in range(5):
            now = change_time + timedelta(seconds=rng.uniform(-5400, 5400))
            assert timetable.find_next_time(now) == min(time for time in expected_times if time > now)
            assert timetable.find_latest_time(start_time, now) == max(t for t in expected_times if t <= now)
