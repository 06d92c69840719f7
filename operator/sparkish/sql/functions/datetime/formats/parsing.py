"""Parses one string as Java's `DateTimeFormatter` does, where DuckDB's `strptime` does not apply.

Java's parser never backtracks, so a pattern becomes a regular expression of atomic groups.
"""

import functools
import re
from collections.abc import Sequence

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.datetime.formats.parsed_fields import ParsedFields
from sparkish.sql.functions.datetime.formats.syntax import (
    MONTH_NAMES,
    Element,
    Field,
    OptionalSection,
    flatten_sections,
    parse_pattern,
)
from sparkish.sql.functions.datetime.formats.zone_names import parse_zone_name
from sparkish.sql.functions.datetime.zone_rules import Zone, find_zone

_MAX_DIGIT_COUNT = 19
_OFFSET_ID = r"[+-]\d\d:\d\d(?::\d\d)?"
_ZONE_ID = rf"(?:UTC|GMT|UT)?{_OFFSET_ID}|[A-Za-z]+(?:/[A-Za-z][\w+-]*)+"
# The digits of an offset, by the width of an `X` or `x` field.
_OFFSET_DIGITS = {
    1: r"\d\d(?:\d\d)?",
    2: r"\d{4}",
    3: r"\d\d:\d\d",
    4: r"\d{4}(?:\d\d)?",
    5: r"\d\d:\d\d(?::\d\d)?",
}
_ZERO_OFFSETS = {1: "00", 2: "0000", 3: "00:00", 4: "0000", 5: "00:00"}
_TEXT_VALUES: dict[Field, Sequence[str]] = {
    Field("a", 1): ("AM", "PM"),
    **{Field("G", width): ("BC", "AD") for width in (1, 2, 3)},
    Field("G", 4): ("Before Christ", "Anno Domini"),
    **{Field(letter, 3): [name[:3] for name in MONTH_NAMES] for letter in "ML"},
    **{Field(letter, 4): MONTH_NAMES for letter in "ML"},
}
_ZONE_LETTERS = "XxZOVzv"


def parse_fields(text: str, pattern: str) -> ParsedFields:
    """Return the fields of `text`, or raise `ValueError` if it does not match `pattern`."""
    regex, fields = compile_pattern(pattern)
    match = regex.fullmatch(text)
    if match is None:
        raise ValueError("it does not match the pattern")
    result = ParsedFields()
    for field, value in zip(fields, match.groups(), strict=True):
        if value is None:
            continue
        if field.letter not in _ZONE_LETTERS:
            result.set_value(field.letter, _convert_value(field, value))
        elif field.letter in "XxZO" or result.zone is None:
            result.zone = _convert_zone(value)
    return result


@functools.lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> tuple[re.Pattern[str], list[Field]]:
    """Return a regular expression, and the field of each of its groups."""
    elements = parse_pattern(pattern, True)
    fields = [element for element in flatten_sections(elements) if isinstance(element, Field)]
    if any(field.letter == "g" for field in fields):
        raise UnsupportedError("Parsing with the datetime pattern letter 'g' is not supported.")
    return re.compile(_translate_elements(elements), re.ASCII | re.IGNORECASE), fields


def format_necessary_regex(elements: Sequence[Element]) -> str:
    """Return a regular expression for RE2 that matches at least every text that `elements` match."""
    parts = []
    for element in elements:
        if isinstance(element, OptionalSection):
            parts.append(f"(?:{format_necessary_regex(element.elements)})?")
        elif isinstance(element, str):
            parts.append(f"(?i:{re.escape(element)})" if element.isascii() else ".+")
        elif _get_digit_counts(element) is None:
            parts.append(".+")
        else:
            parts.append(r"[+-]?\d+" if element.letter == "y" else rf"\d{{{element.width},}}")
    return "".join(parts)


def _translate_elements(elements: Sequence[Element]) -> str:
    parts = []
    for index, element in enumerate(elements):
        if isinstance(element, OptionalSection):
            parts.append(f"(?:{_translate_elements(element.elements)})?+")
        elif isinstance(element, str):
            parts.append(re.escape(element))
        else:
            parts.append(f"((?>{_translate_field(element, elements[index + 1 :])}))")
    return "".join(parts)


def _translate_field(field: Field, following: Sequence[Element]) -> str:
    letter, width = field
    if field in _TEXT_VALUES:
        return "|".join(_TEXT_VALUES[field])
    if letter == "S":
        return rf"\d{{1,{width}}}"
    counts = _get_digit_counts(field)
    if counts is None:
        return _translate_zone_field(field)
    if counts[0] == counts[1]:
        return rf"\d{{{width}}}"
    # A number of variable width leaves enough digits for the numbers of fixed width that follow it directly.
    reserved = _count_reserved_digits(following)
    digits = rf"\d{{{counts[0]},{counts[1]}}}(?=\d{{{reserved}}})"
    if letter != "y":
        return digits
    negative = rf"-(?!0+(?!\d)){digits}"
    if width < 4:
        return f"{digits}|{negative}"
    return rf"\d{{{width}}}(?!\d{{{reserved + 1}}})|\+(?=\d{{{width + reserved + 1}}}){digits}|{negative}"


def _get_digit_counts(field: Field) -> tuple[int, int] | None:
    """Return the minimum and maximum number of digits, or None unless `field` is an integer."""
    letter, width = field
    if field in _TEXT_VALUES or letter in _ZONE_LETTERS or letter == "S":
        return None
    if width == 1 or (letter == "y" and width != 2):
        return width, _MAX_DIGIT_COUNT
    return width, 3 if letter == "D" else width


def _count_reserved_digits(following: Sequence[Element]) -> int:
    total = 0
    for element in following:
        if not isinstance(element, Field):
            break
        counts = (1, 1) if element == ("S", 1) else _get_digit_counts(element)
        if counts is None:
            break
        if counts[0] != counts[1]:
            # Java drops the reservation when another number of variable width follows.
            return 0
        total += counts[0]
    return total


def _translate_zone_field(field: Field) -> str:
    letter, width = field
    if field == ("O", 1):
        return r"GMT(?:[+-]\d\d?(?::\d\d(?::\d\d)?)?)?"
    if field in (("O", 4), ("Z", 4)):
        return f"GMT(?:{_OFFSET_ID})?"
    if letter == "Z":
        return _translate_zone_field(Field("X", 5) if width == 5 else Field("x", 2))
    if letter in "Xx":
        zero = "Z" if letter == "X" else rf"\+{_ZERO_OFFSETS[width]}"
        return f"{zero}|[+-]{_OFFSET_DIGITS[width]}"
    if letter == "V":
        return f"{_ZONE_ID}|[A-Za-z]+"
    return f"{_ZONE_ID}|" + ("(?:[A-Za-z]+ )+?Time|UTC|GMT|Z" if width == 4 else "[A-Za-z]+")


def _convert_value(field: Field, text: str) -> int:
    if field in _TEXT_VALUES:
        index = [name.lower() for name in _TEXT_VALUES[field]].index(text.lower())
        return index + (field.letter in "ML")
    if field.letter == "S":
        return int(text.ljust(6, "0")[:6])
    return int(text) + (2000 if field == ("y", 2) else 0)


def _convert_zone(text: str) -> Zone:
    if "/" not in text and text[-1].isalpha() and len(text) > 2:
        return parse_zone_name(text)
    zone = find_zone(text if "/" in text else text.upper())
    if zone is None:
        raise ValueError(f"the time zone {text!r} is invalid")
    return zone
