"""Translates datetime patterns to DuckDB's `strptime`, for the texts on which they agree."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from sparkish.sql.functions.datetime.formats.syntax import (
    MONTH_NAMES,
    Element,
    Field,
    OptionalSection,
    collect_letters,
)


class NativeParser(NamedTuple):
    """`strptime` with `format` agrees with Java on each text that matches `regex`, unless it fails."""

    regex: str
    format: str
    # If false, `format` starts with a year that the text lacks.
    has_year: bool
    # If true, the text ends with an offset, and `strptime` returns an instant.
    has_offset: bool
    ends_with_number: bool


# The specifier and the regular expression of each field. Python parses the years that legacy rules affect.
_PARSE_RULES: dict[tuple[str, int], tuple[str, str]] = {
    ("y", 4): ("%Y", r"(?:19|[2-9]\d)\d\d"),
    ("y", 2): ("%y", r"[0-3]\d"),
    **{
        (letter, width): (f"%{specifier}", r"\d\d" + "?" * (width == 1))
        for letter, specifier in zip("MdHms", "mdHMS", strict=True)
        for width in (1, 2)
    },
    ("h", 1): ("%I", "(?:0?[1-9]|1[0-2])"),
    ("h", 2): ("%I", "(?:0[1-9]|1[0-2])"),
    ("M", 3): ("%b", f"(?i:{'|'.join(name[:3] for name in MONTH_NAMES)})"),
    ("M", 4): ("%B", f"(?i:{'|'.join(MONTH_NAMES)})"),
    ("a", 1): ("%p", "[AaPp][Mm]"),
}
_OFFSET_HOURS = r"[+-](?:0\d|1[0-2])"
_OFFSET_REGEXES: dict[tuple[str, int], str] = {
    ("X", 1): f"(?:Z|{_OFFSET_HOURS})",
    ("X", 2): rf"(?:Z|{_OFFSET_HOURS}[0-5]\d)",
    ("X", 3): rf"(?:Z|{_OFFSET_HOURS}:[0-5]\d)",
    ("x", 3): rf"{_OFFSET_HOURS}:[0-5]\d",
    **dict.fromkeys([("x", 2), ("Z", 1), ("Z", 2), ("Z", 3)], rf"{_OFFSET_HOURS}[0-5]\d"),
}
_UNPADDED_FIELDS: dict[Element, Field] = {Field(letter, 2): Field(letter, 1) for letter in "MdHhms"}
_MAX_OPTIONAL_SECTION_COUNT = 2


def translate_for_parsing(elements: Sequence[Element], is_legacy: bool) -> list[NativeParser]:
    """Return a parser for each combination of optional sections that DuckDB can parse."""
    required = list(itertools.takewhile(lambda element: not isinstance(element, OptionalSection), elements))
    sections = [element for element in elements[len(required) :] if isinstance(element, OptionalSection)]
    if len(required) + len(sections) < len(elements) or not _are_sections_unambiguous(sections):
        return []
    choices = itertools.product(*[((), section.elements) for section in sections])
    variants = [[*required, *itertools.chain(*choice)] for choice in choices]
    return list(filter(None, [_translate_parse_variant(variant, is_legacy) for variant in variants]))


def _are_sections_unambiguous(sections: Sequence[OptionalSection]) -> bool:
    """Return whether the first character of each section tells it from the other sections."""
    starts = {
        "offset" if start in _OFFSET_REGEXES else start
        for section in sections
        for start in section.elements[:1]
        if start in _OFFSET_REGEXES or start in (".", ":", " ", "T")
    }
    return len(starts) == len(sections) <= _MAX_OPTIONAL_SECTION_COUNT


def _translate_parse_variant(elements: Sequence[Element], is_legacy: bool) -> NativeParser | None:
    letters = collect_letters(elements)
    has_clock_hour = "h" in letters
    if len(set(letters)) < len(letters) or has_clock_hour != ("a" in letters) or {"h", "H"} <= set(letters):
        return None
    if is_legacy and not any(_are_numbers(*pair) for pair in itertools.pairwise(elements)):
        # `SimpleDateFormat` ignores the width of a number, unless another number follows directly.
        elements = [_UNPADDED_FIELDS.get(element, element) for element in elements]
    rules = [_translate_parse_element(element, is_legacy) for element in elements]
    if not letters or None in rules or any(element in _OFFSET_REGEXES for element in elements[:-1]):
        return None
    if any(_is_ambiguous(*pair) for pair in itertools.pairwise(elements)):
        return None
    format, regex = map("".join, zip(*filter(None, rules), strict=True))
    has_year = "y" in letters
    format = format if has_year else f"%Y|{format}"
    return NativeParser(regex, format, has_year, elements[-1] in _OFFSET_REGEXES, _are_numbers(elements[-1]))


def _translate_parse_element(element: Element, is_legacy: bool) -> tuple[str, str] | None:
    if isinstance(element, str):
        return None if re.search(r"[^ -~]|[\d%]", element) else (element, re.escape(element))
    if isinstance(element, OptionalSection):
        return None
    if element.letter == "S":
        if is_legacy:
            return ("%g", r"\d{3}") if element.width == 3 else None
        return "%f", rf"\d{{1,{min(element.width, 6)}}}"
    if element == ("y", 4) and not is_legacy:
        return "%Y", r"\d{4}"
    if element == ("y", 2) and not is_legacy:
        # DuckDB puts later years in the 20th century.
        return "%y", r"(?:[0-5]\d|6[0-8])"
    return ("%z", _OFFSET_REGEXES[element]) if element in _OFFSET_REGEXES else _PARSE_RULES.get(element)


def _are_numbers(*elements: Element) -> bool:
    return all(
        isinstance(field, Field) and (field.letter in "ydHhmsS" or (field.letter == "M" and field.width <= 2))
        for field in elements
    )


def _is_ambiguous(*pair: Element) -> bool:
    """Return whether two numbers are adjacent, and Java and DuckDB may split their digits differently."""
    return _are_numbers(*pair) and any(
        isinstance(field, Field) and (field.width == 1 or field.letter == "S") for field in pair
    )
