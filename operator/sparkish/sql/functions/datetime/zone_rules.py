"""Java's time zone ids and offset rules, for single values in Python."""

import functools
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.datetime.gregorian import DAYS_PER_CYCLE
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_SECOND

# A fixed offset in seconds east of UTC, or a region whose offset varies.
Zone = int | ZoneInfo

_MAX_OFFSET_SECONDS = 18 * 3600
_UTC_NAMES = frozenset(
    ["Z", "UT"]
    + [
        prefix + name
        for prefix in ("", "Etc/")
        for name in ("UTC", "UCT", "GMT", "GMT0", "Greenwich", "Universal", "Zulu")
    ]
)
# Spark accepts a single digit for the hours and the minutes, in addition to Java's forms.
_OFFSET = re.compile(
    r"(?:UTC|GMT|UT)?([+-])(?:(\d\d?)|(\d\d?):(\d\d?)|(\d\d?):(\d\d):(\d\d)|(\d\d)(\d\d)(\d\d)?)", re.ASCII
)
_REGION = re.compile(r"[A-Z][\w+-]+(/[A-Z][\w+-]*)*", re.ASCII)
_REGIONS_UNKNOWN_TO_JAVA = frozenset(["Factory", "ROC"])
# `java.time.ZoneId.SHORT_IDS`.
_SHORT_IDS = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "EST": "-05:00",
    "HST": "-10:00",
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "MST": "-07:00",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "VST": "Asia/Ho_Chi_Minh",
}
_EPOCH = datetime(1970, 1, 1)
_MICROS_PER_CYCLE = DAYS_PER_CYCLE * MICROS_PER_DAY


@functools.lru_cache(maxsize=1024)
def find_zone(name: str) -> Zone | None:
    """Return the zone with the id `name`, or None if Spark rejects the id."""
    name = _SHORT_IDS.get(name, name)
    if name in _UTC_NAMES:
        return 0
    if match := _OFFSET.fullmatch(name):
        sign, *parts = filter(None, match.groups())
        hours, minutes, seconds = [*map(int, parts), 0, 0][:3]
        offset = hours * 3600 + minutes * 60 + seconds
        if max(minutes, seconds) > 59 or offset > _MAX_OFFSET_SECONDS:
            return None
        return -offset if sign == "-" else offset
    if not _REGION.fullmatch(name) or name in _REGIONS_UNKNOWN_TO_JAVA:
        return None
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError, ValueError):
        return None


def parse_zone(name: str) -> Zone:
    """Return the zone with the id `name`, or raise `INVALID_TIMEZONE`."""
    zone = find_zone(name)
    if zone is None:
        raise EvaluationError(
            "INVALID_TIMEZONE",
            f"The time zone {name!r} is invalid; expected a region id such as 'America/Los_Angeles', or an "
            "offset between -18:00 and +18:00.",
        )
    return zone


def convert_to_datetime(instant: int, zone: ZoneInfo) -> datetime:
    """Return a `datetime` with the offset and the abbreviation that `zone` has at `instant`."""
    return _convert_to_naive(instant).replace(tzinfo=UTC).astimezone(zone)


def convert_to_local_time(instant: int, zone: Zone) -> int:
    """Return the local time in `zone` at `instant`. Both count microseconds."""
    if isinstance(zone, int):
        return instant + zone * MICROS_PER_SECOND
    return instant + _get_offset_micros(convert_to_datetime(instant, zone))


def convert_to_instant(local_time: int, zone: Zone, prefers_later: bool = False) -> int:
    """Return the instant of `local_time` in `zone`. Both count microseconds.

    A time in a gap moves forward by the gap's length. A time in an overlap gives the earlier instant, unless
    `prefers_later`.
    """
    if isinstance(zone, int):
        return local_time - zone * MICROS_PER_SECOND
    value = _convert_to_naive(local_time).replace(tzinfo=zone)
    instant = local_time - _get_offset_micros(value)
    return max(instant, local_time - _get_offset_micros(value.replace(fold=1))) if prefers_later else instant


def _convert_to_naive(micros: int) -> datetime:
    """Move `micros` by whole calendar cycles into the years 1170 to 3170, beyond which rules only repeat."""
    if abs(micros) > 2 * _MICROS_PER_CYCLE:
        micros = micros % _MICROS_PER_CYCLE + (2 if micros > 0 else -2) * _MICROS_PER_CYCLE
    return _EPOCH + timedelta(microseconds=micros)


def _get_offset_micros(value: datetime) -> int:
    return (value.utcoffset() or timedelta()) // timedelta(microseconds=1)
