"""The grammar of dates and timestamps in casts and in typed literals."""

import re
import time

from sparkish.sql.functions.datetime.gregorian import compute_epoch_day
from sparkish.sql.functions.datetime.zone_rules import (
    Zone,
    convert_to_instant,
    convert_to_local_time,
    find_zone,
    parse_zone,
)
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_SECOND

_PADDING_CHARACTERS = "".join(map(chr, range(0x21))) + "\x7f"
_DATE = re.compile(r"([+-]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)(?:[ T].*)?)?)?", re.ASCII | re.DOTALL)
_TIME = r"(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?([^\d.].*)?)?)?"
_TIMESTAMP = re.compile(rf"([+-]?\d{{4,6}})(?:-(\d\d?)(?:-(\d\d?)(?:[ T]{_TIME})?)?)?", re.ASCII | re.DOTALL)
_TIME_OF_DAY = re.compile(rf"(?:T|(?=\d\d?:)){_TIME}", re.ASCII | re.DOTALL)
_SPECIAL_DAY_OFFSETS = {"yesterday": -1, "today": 0, "tomorrow": 1}


def parse_date(text: str) -> int | None:
    """Return the days since the epoch, or None if `text` is malformed."""
    match = _DATE.fullmatch(text.strip(_PADDING_CHARACTERS))
    days = _find_epoch_day(*match.groups()) if match else None
    return days if days is not None and abs(days) < 1 << 31 else None


def parse_timestamp(time_zone: str | None, text: str) -> int | None:
    """Return the microseconds since the epoch, or None if `text` is malformed.

    `time_zone` applies if `text` has no zone. If it is None, the result is a local time and no zone applies.
    """
    text = text.strip(_PADDING_CHARACTERS)
    match = _TIMESTAMP.fullmatch(text) or (time_zone and _TIME_OF_DAY.fullmatch(text))
    if not match:
        return None
    *date_fields, hour, minute, second, fraction, zone_name = match.groups()
    hour, minute, second = (int(field or 0) for field in (hour, minute, second))
    zone = find_zone(zone_name.strip() if zone_name else time_zone or "UTC")
    if zone is None or hour > 23 or minute > 59 or second > 59:
        return None
    days = _find_epoch_day(*date_fields) if date_fields else _read_local_time(zone) // MICROS_PER_DAY
    if days is None:
        return None
    microseconds = days * MICROS_PER_DAY + ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND
    microseconds += int((fraction or "")[:6].ljust(6, "0"))
    if time_zone is not None:
        microseconds = convert_to_instant(microseconds, zone)
    return microseconds if abs(microseconds) < 1 << 63 else None


def parse_special_value(text: str, time_zone: str) -> int | None:
    """Return the local time of a word that only a constant may use, such as `today`, or None."""
    word = text.strip().lower()
    if word == "now":
        return _read_local_time(parse_zone(time_zone))
    if word in _SPECIAL_DAY_OFFSETS:
        today = _read_local_time(parse_zone(time_zone)) // MICROS_PER_DAY
        return (today + _SPECIAL_DAY_OFFSETS[word]) * MICROS_PER_DAY
    return None


def _read_local_time(zone: Zone) -> int:
    return convert_to_local_time(time.time_ns() // 1000, zone)


def _find_epoch_day(year: str, month: str | None, day: str | None) -> int | None:
    try:
        return compute_epoch_day(int(year), int(month or 1), int(day or 1))
    except ValueError:
        return None
