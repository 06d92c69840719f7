"""The times of a schedule, in the syntax and with the meaning of a Kubernetes CronJob's.

cronsim matches the fields. It follows Debian's cron, so the day fields are first rewritten, and this module
converts local times to instants itself. docs/schedules.md has the rules.
"""

import bisect
import re
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_VALUE_PATTERN = r"([0-9]{1,2}|[A-Za-z]{3})"
_TERM_PATTERN = re.compile(rf"([*?]|{_VALUE_PATTERN}(-{_VALUE_PATTERN})?)(/[0-9]{{1,4}})?")
_DURATION_PATTERN = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(ms|h|m|s)")
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MAX_INTERVAL_SECONDS = 10 * 366 * 86400
_ONE_SECOND = timedelta(seconds=1)


class ScheduleError(ValueError):
    """`spec.schedule` or `spec.timeZone` is invalid."""


class Timetable(ABC):
    """An infinite, increasing sequence of whole-second times in UTC."""

    @abstractmethod
    def find_next_time(self, after: datetime) -> datetime:
        """Return the first time that is later than `after`."""

    def find_latest_time(self, after: datetime, until: datetime) -> datetime | None:
        """Return the last time in `(after, until]`, or None. Bisects, since millions may have been missed."""
        if self.find_next_time(after) > until:
            return None
        offsets = range(int((until - after).total_seconds()) + 1)
        end_index = bisect.bisect(
            offsets, until, key=lambda offset: self.find_next_time(after + offset * _ONE_SECOND)
        )
        return self.find_next_time(after + (end_index - 1) * _ONE_SECOND)


class _IntervalTimetable(Timetable):
    def __init__(self, origin: datetime, interval: timedelta) -> None:
        self._origin = origin
        self._interval = interval

    def find_next_time(self, after: datetime) -> datetime:
        return self._origin + ((after - self._origin) // self._interval + 1) * self._interval


class _CronTimetable(Timetable):
    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self._expression = expression
        self._zone = zone
        parsed_expression = CronSim(expression, datetime.min)
        self._minutes = parsed_expression.minutes
        self._matches_every_hour = len(parsed_expression.hours) == 24

    def find_next_time(self, after: datetime) -> datetime:
        local_time = after.astimezone(self._zone)
        if self._matches_every_hour:
            # With `*` as the hour and an aware time, cronsim steps through elapsed time.
            # It would jump to a single minute, and miss one across a clock change of 30 minutes.
            candidates = CronSim(" ".join(("*", "*", *self._expression.split()[2:])), local_time)
            return next(time for time in candidates if time.minute in self._minutes).astimezone(UTC)
        times = map(self._convert_to_utc, CronSim(self._expression, local_time.replace(tzinfo=None)))
        return next(time for time in times if time > after)

    def _convert_to_utc(self, local_time: datetime) -> datetime:
        """Return the first instant at which the zone's clock shows `local_time`, or has jumped past it."""
        while True:
            instant = local_time.replace(tzinfo=self._zone, fold=0).astimezone(UTC)
            if instant.astimezone(self._zone).replace(tzinfo=None) == local_time:
                return instant
            local_time += timedelta(minutes=1)


def parse_timetable(schedule: str, time_zone: str, origin: datetime) -> Timetable:
    """Return the times of `schedule`. `@every` counts from `origin`. Raise ScheduleError."""
    try:
        zone = ZoneInfo(time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ScheduleError(f"spec.timeZone: {time_zone!r} is not an IANA time zone") from None
    try:
        fields = _MACROS.get(schedule.strip(), schedule).split()
        if len(fields) == 2 and fields[0] == "@every":
            return _IntervalTimetable(origin, _parse_interval(fields[1]))
        return _CronTimetable(_build_cronsim_expression(fields), zone)
    except (CronSimError, ValueError) as error:
        raise ScheduleError(f"spec.schedule: {schedule!r} is invalid: {error}") from None


def _parse_interval(text: str) -> timedelta:
    """Parse a Go duration such as `1h30m`, and round it down to whole seconds."""
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PATTERN.findall(text))
    if _DURATION_PATTERN.sub("", text) or not 1 <= seconds <= _MAX_INTERVAL_SECONDS:
        raise ValueError("expected an interval between 1 second and 10 years, such as 90s or 1h30m")
    return timedelta(seconds=int(round(seconds, 3)))


def _build_cronsim_expression(fields: list[str]) -> str:
    if len(fields) != 5:
        raise ValueError("expected five fields: minute, hour, day of month, month and day of week")
    for term in ",".join(fields).split(","):
        if not _TERM_PATTERN.fullmatch(term):
            raise ValueError(f"{term!r} is not a value, a range or `*`, with an optional /step")
    minute, hour, day, month, weekday = (field.replace("?", "*") for field in fields)
    # cronsim's weekdays end at 7, so its `1/2` would include Sunday.
    weekday = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", weekday)
    return " ".join((minute, hour, _rewrite_wildcard(day, "1-31"), month, _rewrite_wildcard(weekday, "0-6")))


def _rewrite_wildcard(day_field: str, full_range: str) -> str:
    """Return an equivalent field that starts with `*` only if a CronJob regards it as unrestricted.

    If both day fields are restricted, either may match. A CronJob, unlike cronsim, restricts with `*/2`.
    """
    is_unrestricted = not {"*", "*/1"}.isdisjoint(day_field.split(","))
    return f"*,{day_field}" if is_unrestricted else day_field.replace("*", full_range)
