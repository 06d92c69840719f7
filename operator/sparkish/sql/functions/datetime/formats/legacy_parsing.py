"""Parses one string as Java's non-lenient `SimpleDateFormat` does, for the `LEGACY` time parser policy."""

import functools
import re
from datetime import date

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.datetime.formats.parsed_fields import ParsedFields
from sparkish.sql.functions.datetime.formats.syntax import (
    DAY_NAMES,
    MONTH_NAMES,
    Field,
    parse_legacy_pattern,
)
from sparkish.sql.functions.datetime.formats.zone_names import parse_zone_name
from sparkish.sql.functions.datetime.zone_rules import Zone, find_zone

_UNSUPPORTED_LETTERS = "YwWFu"
_TEXT_VALUES = {"M": MONTH_NAMES, "L": MONTH_NAMES, "E": DAY_NAMES, "a": ("AM", "PM"), "G": ("BC", "AD")}
_ISO_OFFSETS = {1: r"Z|[+-]\d\d", 2: r"Z|[+-]\d{4}", 3: r"Z|[+-]\d\d:\d\d"}
_ZONE = r"[+-]\d{4}|GMT[+-]\d\d?:\d\d|(?:[A-Za-z]+ )+?Time|[A-Za-z]{3,4}"
_OFFSET_RANGE = range(-13 * 3600, 14 * 3600 + 1)
_LAST_JULIAN_DATE, _FIRST_GREGORIAN_DATE = (1582, 10, 4), (1582, 10, 15)


def parse_legacy_fields(text: str, pattern: str) -> ParsedFields:
    """Return the fields at the start of `text`, or raise `ValueError` if it does not match `pattern`."""
    regex, fields = compile_legacy_pattern(pattern)
    match = regex.match(text)
    if match is None or not match[0]:
        raise ValueError("it does not match the pattern")
    result = ParsedFields()
    # A repeated field replaces the earlier value.
    values = {
        field.letter: (field, value.lstrip()) for field, value in zip(fields, match.groups(), strict=True)
    }
    for letter, (field, value) in values.items():
        if letter in "XZz":
            result.zone = _convert_zone(value)
        else:
            result.set_value(letter, _convert_value(field, value))
    if "y" in values and values["y"][0].width <= 2 and len(values["y"][1]) == 2:
        _add_century(result.values)
    _convert_julian_date(result)
    return result


@functools.lru_cache(maxsize=256)
def compile_legacy_pattern(pattern: str) -> tuple[re.Pattern[str], list[Field]]:
    """Return a regular expression, and the field of each of its groups."""
    elements = parse_legacy_pattern(pattern)
    parts, fields = [], []
    for element, following in zip(elements, [*elements[1:], ""], strict=False):
        if isinstance(element, str):
            parts.append(re.escape(element))
        else:
            fields.append(element)
            is_adjacent = isinstance(following, Field) and _is_number(following)
            parts.append(f"((?>(?i:{_translate_field(element, is_adjacent)})))")
    return re.compile("".join(parts), re.ASCII), fields


def _is_number(field: Field) -> bool:
    return field.letter not in "EaGXZz" and not (field.letter in "ML" and field.width >= 3)


def _translate_field(field: Field, is_adjacent_to_number: bool) -> str:
    if field.letter in _UNSUPPORTED_LETTERS:
        raise UnsupportedError(f"Parsing with the legacy pattern letter {field.letter!r} is not supported.")
    if _is_number(field) and is_adjacent_to_number:
        # Leading blanks count toward the width.
        return "|".join(rf"[ \t]{{{count}}}\d{{1,{field.width - count}}}" for count in range(field.width))
    if _is_number(field):
        regex = r"\d+"
    elif names := _TEXT_VALUES.get(field.letter):
        regex = "|".join([*names, *(name[:3] for name in names)])
    else:
        regex = _ISO_OFFSETS[field.width] if field.letter == "X" else _ZONE
    return rf"[ \t]*(?:{regex})"


def _convert_value(field: Field, text: str) -> int:
    if _is_number(field):
        return int(text) * (1000 if field.letter == "S" else 1)
    index = [name[:3].lower() for name in _TEXT_VALUES[field.letter]].index(text[:3].lower())
    return index + (field.letter in "ML")


def _convert_zone(text: str) -> Zone:
    if len(text) > 1 and text[-1].isalpha():
        return parse_zone_name(text, is_legacy=True)
    zone = find_zone(text.upper())
    if not isinstance(zone, int) or zone not in _OFFSET_RANGE:
        raise ValueError(f"the time zone {text!r} is invalid")
    return zone


def _add_century(values: dict[str, int]) -> None:
    """Move a year of two digits into the 100 years that start 80 years before today."""
    today = date.today()
    start = (today.year - 80, today.month, today.day)
    year = start[0] // 100 * 100 + values["y"]
    values["y"] = year + 100 * ((year, values.get("M", 1), values.get("d", 1)) <= start)


def _convert_julian_date(fields: ParsedFields) -> None:
    """Apply the rules of Java's hybrid calendar, whose dates Spark then reads as Gregorian ones."""
    values = fields.values
    if values.get("y") == 0:
        raise ValueError("the year 0 does not exist")
    parts = (fields.get_year(), values.get("M", 1), values.get("d", 1))
    if _LAST_JULIAN_DATE < parts < _FIRST_GREGORIAN_DATE:
        raise ValueError("the date does not exist in the hybrid calendar")
    if parts < _LAST_JULIAN_DATE and parts[1:] == (2, 29) and parts[0] % 400 in (100, 200, 300):
        values.update(M=3, d=1)
