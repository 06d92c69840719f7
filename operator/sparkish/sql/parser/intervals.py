"""Computes the type and the value of interval literals."""

import re
from collections.abc import Sequence
from decimal import Decimal

from pyspark.sql.types import DataType, DayTimeIntervalType, YearMonthIntervalType

from sparkish.sql.errors import ParseError
from sparkish.sql.syntax.expressions import Literal
from sparkish.sql.types.time_units import (
    MICROS_PER_DAY,
    MICROS_PER_HOUR,
    MICROS_PER_MILLISECOND,
    MICROS_PER_MINUTE,
    MICROS_PER_SECOND,
    MICROS_PER_WEEK,
)

_YEAR_MONTH_FIELDS = ("YEAR", "MONTH")
_DAY_TIME_FIELDS = ("DAY", "HOUR", "MINUTE", "SECOND")
INTERVAL_FIELDS = _YEAR_MONTH_FIELDS + _DAY_TIME_FIELDS
# For each unit, the field of the interval type that holds it, and its size in months or microseconds.
_UNITS = {
    "YEAR": ("YEAR", 12),
    "MONTH": ("MONTH", 1),
    "WEEK": ("DAY", MICROS_PER_WEEK),
    "DAY": ("DAY", MICROS_PER_DAY),
    "HOUR": ("HOUR", MICROS_PER_HOUR),
    "MINUTE": ("MINUTE", MICROS_PER_MINUTE),
    "SECOND": ("SECOND", MICROS_PER_SECOND),
    "MILLISECOND": ("SECOND", MICROS_PER_MILLISECOND),
    "MICROSECOND": ("SECOND", 1),
}
INTERVAL_UNITS = frozenset(unit + suffix for unit in _UNITS for suffix in ("", "S"))
# For each field that follows another one, the separator before it and its exclusive maximum.
_TRAILING_FIELDS = {"MONTH": ("-", 12), "HOUR": (" ", 24), "MINUTE": (":", 60), "SECOND": (":", 60)}
_QUANTITY_PATTERN = re.compile(r"\s*[+-]?\s*(\d+|(?P<fraction>\d+\.\d{0,9}|\.\d{1,9}))\s*")
_TERM = r"\s*([+-]?\s*[\d.]+)\s+([A-Z]+)\b"


def build_interval_type(start: str, end: str | None) -> DataType:
    """Return the type `INTERVAL start [TO end]`."""
    fields = _YEAR_MONTH_FIELDS if start in _YEAR_MONTH_FIELDS else _DAY_TIME_FIELDS
    if start not in fields or (end and end not in fields[fields.index(start) + 1 :]):
        raise ParseError(
            "INVALID_INTERVAL_FORMAT.UNSUPPORTED_FROM_TO_EXPRESSION",
            f"An interval cannot range from {start} to {end}.",
        )
    type_class = YearMonthIntervalType if fields is _YEAR_MONTH_FIELDS else DayTimeIntervalType
    return type_class(fields.index(start), fields.index(end or start))


def build_multi_unit_interval(terms: Sequence[tuple[str, str]]) -> Literal:
    """Return the sum of `terms`, each a quantity and a unit, as in `INTERVAL 1 DAY 2 HOURS`."""
    terms = [(quantity, unit.removesuffix("S")) for quantity, unit in terms]
    fields = sorted({_UNITS[unit][0] for _, unit in terms}, key=INTERVAL_FIELDS.index)
    if fields[0] in _YEAR_MONTH_FIELDS and fields[-1] in _DAY_TIME_FIELDS:
        raise ParseError(
            "INVALID_INTERVAL_FORMAT.MIXED_UNITS",
            f"An interval literal cannot have both {fields[0]} and {fields[-1]} units.",
        )
    value = sum(_convert_quantity(quantity, unit) for quantity, unit in terms)
    return _build_literal(value, build_interval_type(fields[0], fields[-1] if len(fields) > 1 else None))


def build_text_interval(text: str) -> Literal:
    """Return the value of `INTERVAL 'text'`, where `text` lists quantities and units."""
    terms_text = text.strip().upper().removeprefix("INTERVAL ")
    terms = re.findall(_TERM, terms_text)
    if not re.fullmatch(f"({_TERM})+", terms_text) or any(unit not in INTERVAL_UNITS for _, unit in terms):
        raise ParseError("INVALID_TYPED_LITERAL", f"'{text}' is not a valid INTERVAL literal.")
    return build_multi_unit_interval(terms)


def build_range_interval(text: str, is_negated: bool, start: str, end: str) -> Literal:
    """Return the value of `INTERVAL 'text' start TO end`."""
    data_type = build_interval_type(start, end)
    fields = INTERVAL_FIELDS[INTERVAL_FIELDS.index(start) : INTERVAL_FIELDS.index(end) + 1]
    pattern = r"([+-]?)(\d+)" + "".join(
        _TRAILING_FIELDS[field][0] + (r"(\d\d?(?:\.\d{1,9})?)" if field == "SECOND" else r"(\d\d?)")
        for field in fields[1:]
    )
    match = re.fullmatch(pattern, text.strip())
    quantities = dict(zip(fields, match.groups()[1:], strict=True)) if match else {}
    if not match or any(float(quantities[field]) >= _TRAILING_FIELDS[field][1] for field in fields[1:]):
        raise ParseError(
            "INVALID_INTERVAL_FORMAT.UNMATCHED_FORMAT_STRING_WITH_NOTICE",
            f"'{text}' is not a valid INTERVAL {start} TO {end}.",
        )
    value = sum(_convert_quantity(quantity, field) for field, quantity in quantities.items())
    return _build_literal(-value if is_negated != (match[1] == "-") else value, data_type)


def _convert_quantity(quantity: str, unit: str) -> int:
    match = _QUANTITY_PATTERN.fullmatch(quantity)
    if not match or (match["fraction"] and unit != "SECOND"):
        raise ParseError(
            f"INVALID_INTERVAL_FORMAT.{'INVALID_FRACTION' if match else 'INVALID_VALUE'}",
            f"'{quantity}' is not a valid number of {unit.lower()}s.",
        )
    return int(Decimal("".join(quantity.split())) * _UNITS[unit][1])


def _build_literal(value: int, data_type: DataType) -> Literal:
    limit = 1 << (31 if isinstance(data_type, YearMonthIntervalType) else 63)
    if not -limit <= value < limit:
        raise ParseError(
            "INVALID_INTERVAL_FORMAT.ARITHMETIC_EXCEPTION", f"The {data_type.simpleString()} overflows."
        )
    return Literal(value, data_type)
