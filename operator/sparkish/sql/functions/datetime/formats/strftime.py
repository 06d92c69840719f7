"""Translates datetime patterns to DuckDB's `strftime`, for the values on which they agree."""

from collections.abc import Sequence
from typing import NamedTuple

from sparkish.sql.functions.datetime.formats.syntax import (
    Element,
    Field,
    flatten_sections,
)
from sparkish.sql.functions.datetime.formats.zone_names import format_offset
from sparkish.sql.functions.datetime.zone_rules import Zone

_FORMAT_SPECIFIERS: dict[tuple[str, int], str] = {
    **{("y", width): "%Y" for width in (3, 4)},
    ("y", 2): "%y",
    **{
        (letter, width): f"%{'-' * (width == 1)}{specifier}"
        for letter, specifier in zip("MLdHhms", "mmdHIMS", strict=True)
        for width in (1, 2)
    },
    **{(letter, width): specifier for letter in "ML" for width, specifier in ((3, "%b"), (4, "%B"))},
    **{("E", width): "%a" for width in (1, 2, 3)},
    ("E", 4): "%A",
    ("D", 1): "%-j",
    ("D", 3): "%j",
    ("a", 1): "%p",
    ("S", 3): "%g",
}
# Specifiers that `SimpleDateFormat` reads differently or does not have.
_MODERN_FORMAT_SPECIFIERS: dict[tuple[str, int], str] = {
    ("y", 1): "%Y",
    **{("S", width): "%f" + "0" * (width - 6) for width in range(6, 10)},
}
_OFFSET_TEMPLATE = (
    "printf('%s%02d{separator}%02d', CASE WHEN {{2}} < 0 THEN '-' ELSE '+' END, "
    "abs({{2}}) // 60, abs({{2}}) % 60)"
)


class Template(NamedTuple):
    """SQL in which `{0}` is the local time, `{1}` the instant, and `{2}` the offset in whole minutes."""

    sql: str


_MODERN_FORMAT_TEMPLATES: dict[tuple[str, int], str] = {
    **{("S", width): f"left(strftime({{0}}, '%f'), {width})" for width in (1, 2, 4, 5)},
    **{
        (letter, width): f"'{prefix}' || quarter({{0}})"
        for letter in "Qq"
        for width, prefix in enumerate(["", "0", "Q"], 1)
    },
}
_OFFSET_TEMPLATES: dict[tuple[str, int], str] = {
    **dict.fromkeys([("x", 2), ("Z", 1), ("Z", 2), ("Z", 3)], _OFFSET_TEMPLATE.format(separator="")),
    ("x", 3): _OFFSET_TEMPLATE.format(separator=":"),
    ("X", 2): f"CASE WHEN {{2}} = 0 THEN 'Z' ELSE {_OFFSET_TEMPLATE.format(separator='')} END",
    ("X", 3): f"CASE WHEN {{2}} = 0 THEN 'Z' ELSE {_OFFSET_TEMPLATE.format(separator=':')} END",
    ("X", 5): (
        "CASE WHEN {0} = {1} THEN 'Z' ELSE CASE WHEN {0} < {1} THEN '-' ELSE '+' END || left("
        "strftime(make_timestamp(abs(epoch_us({0}) - epoch_us({1}))), '%H:%M:%S'), "
        "CASE WHEN second({0}) = second({1}) THEN 5 ELSE 8 END) END"
    ),
}


def translate_for_formatting(
    elements: Sequence[Element], zone: Zone, is_legacy: bool
) -> list[str | Template] | None:
    """Return `strftime` formats and templates to concatenate for the years 1583 to 9999, or None."""
    parts: list[str | Template] = []
    for element in flatten_sections(elements):
        part = _translate_format_element(element, zone, is_legacy)
        if part is None:
            return None
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return parts or None


def _translate_format_element(element: str | Field, zone: Zone, is_legacy: bool) -> str | Template | None:
    if isinstance(element, str):
        return element.replace("%", "%%")
    if element in _OFFSET_TEMPLATES:
        return format_offset(element, zone) if isinstance(zone, int) else Template(_OFFSET_TEMPLATES[element])
    if is_legacy or element in _FORMAT_SPECIFIERS:
        return _FORMAT_SPECIFIERS.get(element)
    if element in _MODERN_FORMAT_TEMPLATES:
        return Template(_MODERN_FORMAT_TEMPLATES[element])
    return _MODERN_FORMAT_SPECIFIERS.get(element)
