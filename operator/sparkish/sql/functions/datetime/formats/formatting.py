"""Formats one timestamp with a datetime pattern in Python, where DuckDB's `strftime` does not apply."""

from typing import NamedTuple

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.datetime import gregorian
from sparkish.sql.functions.datetime.formats.syntax import (
    DAY_NAMES,
    MONTH_NAMES,
    Field,
    collect_letters,
    flatten_sections,
    parse_legacy_pattern,
    parse_pattern,
)
from sparkish.sql.functions.datetime.formats.zone_names import format_offset, format_zone_id, format_zone_name
from sparkish.sql.functions.datetime.zone_rules import convert_to_local_time, parse_zone
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_SECOND

_MODIFIED_JULIAN_DAY_OF_EPOCH = 40_587
_LAST_JULIAN_YEAR = 1582
_ORDINALS = ("1st", "2nd", "3rd", "4th")


class _ZonedDateTime(NamedTuple):
    instant: int
    zone_id: str
    offset_seconds: int
    epoch_day: int
    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int
    microsecond: int


def format_timestamp(zone_id: str, is_legacy: bool, instant: int, pattern: str) -> str:
    """Return `instant` as text in the zone `zone_id`. `is_legacy` selects `SimpleDateFormat`."""
    time = _split_instant(instant, zone_id)
    if is_legacy:
        return "".join(
            element if isinstance(element, str) else _format_legacy_field(element, time)
            for element in parse_legacy_pattern(pattern)
        )
    elements = parse_pattern(pattern, False)
    has_era = "G" in collect_letters(elements)
    return "".join(
        element if isinstance(element, str) else _format_field(element, time, has_era)
        for element in flatten_sections(elements)
    )


def _split_instant(instant: int, zone_id: str) -> _ZonedDateTime:
    local_time = convert_to_local_time(instant, parse_zone(zone_id))
    epoch_day, time_of_day = divmod(local_time, MICROS_PER_DAY)
    seconds, microsecond = divmod(time_of_day, MICROS_PER_SECOND)
    offset_seconds = (local_time - instant) // MICROS_PER_SECOND
    clock = seconds // 3600, seconds // 60 % 60, seconds % 60, microsecond
    return _ZonedDateTime(
        instant, zone_id, offset_seconds, epoch_day, *gregorian.split_epoch_day(epoch_day), *clock
    )


def _format_field(field: Field, time: _ZonedDateTime, has_era: bool) -> str:
    letter, width = field
    match letter:
        case "y":
            year = _get_year_of_era(time.year) if has_era else time.year
            if width == 2:
                return f"{abs(year) % 100:02}"
            sign = "-" if year < 0 else "+" if width >= 4 and year >= 10**width else ""
            return f"{sign}{abs(year):0{width}}"
        case "G" if width == 4:
            return "Anno Domini" if time.year > 0 else "Before Christ"
        case "Q" | "q":
            quarter = (time.month + 2) // 3
            forms = (f"{quarter}", f"0{quarter}", f"Q{quarter}", f"{_ORDINALS[quarter - 1]} quarter")
            return forms[width - 1]
        case "S":
            return f"{time.microsecond:06}000"[:width]
        case "F":
            return str((time.day - 1) % 7 + 1)
        case "g":
            day = time.epoch_day + _MODIFIED_JULIAN_DAY_OF_EPOCH
            return f"{'-' * (day < 0)}{abs(day):0{width}}"
        case "V":
            return format_zone_id(time.zone_id)
        case "X" | "x" | "Z" | "O":
            return format_offset(field, time.offset_seconds)
    return _format_common_field(field, time)


def _format_legacy_field(field: Field, time: _ZonedDateTime) -> str:
    letter, width = field
    if letter in "EuwWYD" and time.year <= _LAST_JULIAN_YEAR:
        raise UnsupportedError(f"The legacy pattern letter {letter!r} is not supported before the year 1583.")
    # Weeks start on Sunday, and the week of January 1 is the first of its year.
    days_since_sunday = (gregorian.compute_weekday(time.epoch_day) + 1) % 7
    saturday = time.epoch_day - days_since_sunday + 6
    week_year = gregorian.split_epoch_day(saturday)[0]
    match letter:
        case "y" | "Y":
            year = _get_year_of_era(time.year) if letter == "y" else week_year
            value = year % 100 if width == 2 else year
        case "w":
            value = (saturday - gregorian.compute_epoch_day(week_year, 1, 1)) // 7 + 1
        case "W":
            value = (time.day - days_since_sunday + 5) // 7 + 1
        case "F":
            value = (time.day + 6) // 7
        case "u":
            value = days_since_sunday or 7
        case "S":
            value = time.microsecond // 1000
        case "X" if width == 1:
            return format_offset(Field("X", 2), time.offset_seconds)[:3]
        case "X" | "Z":
            return format_offset(field if letter == "X" else Field("Z", 1), time.offset_seconds)
        case _:
            return _format_common_field(field, time)
    return f"{value:0{width}}"


def _format_common_field(field: Field, time: _ZonedDateTime) -> str:
    letter, width = field
    match letter:
        case "M" | "L" if width >= 3:
            return MONTH_NAMES[time.month - 1][: 3 if width == 3 else None]
        case "E":
            return DAY_NAMES[gregorian.compute_weekday(time.epoch_day)][: 3 if width <= 3 else None]
        case "G":
            return "AD" if time.year > 0 else "BC"
        case "a":
            return "AM" if time.hour < 12 else "PM"
        case "z" | "v":
            return format_zone_name(field, time.zone_id, time.instant)
        case "D":
            return f"{time.epoch_day - gregorian.compute_epoch_day(time.year, 1, 1) + 1:0{width}}"
    values = {
        "M": time.month,
        "L": time.month,
        "d": time.day,
        "H": time.hour,
        "k": time.hour or 24,
        "K": time.hour % 12,
        "h": time.hour % 12 or 12,
        "m": time.minute,
        "s": time.second,
    }
    return f"{values[letter]:0{width}}"


def _get_year_of_era(year: int) -> int:
    return year if year > 0 else 1 - year
