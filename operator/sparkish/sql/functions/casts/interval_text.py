"""Intervals as text, in the forms that casts accept and produce."""

import re

from pyspark.sql import types

from sparkish.sql.errors import EvaluationError
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.time_units import (
    MICROS_PER_DAY,
    MICROS_PER_HOUR,
    MICROS_PER_MINUTE,
    MICROS_PER_SECOND,
)

IntervalType = types.DayTimeIntervalType | types.YearMonthIntervalType

# By field: its name, its size in the engine representation, and the separator before it.
_DAY_TIME_FIELDS = (
    ("DAY", MICROS_PER_DAY, ""),
    ("HOUR", MICROS_PER_HOUR, " "),
    ("MINUTE", MICROS_PER_MINUTE, ":"),
    ("SECOND", MICROS_PER_SECOND, ":"),
)
_YEAR_MONTH_FIELDS = (("YEAR", 12, ""), ("MONTH", 1, "-"))


def get_unit_size(data_type: IntervalType) -> int:
    """Return the number of microseconds or months that every value of `data_type` is a multiple of."""
    name, size, _ = _get_fields(data_type)[-1]
    return 1 if name == "SECOND" else size


def format_interval(data_type: IntervalType, value: int) -> str:
    fields = _get_fields(data_type)
    text, remainder = "-" * (value < 0), abs(value)
    for index, (name, size, separator) in enumerate(fields):
        count, remainder = divmod(remainder, size)
        width = 2 if name in ("HOUR", "MINUTE", "SECOND") else 1
        text += f"{separator if index else ''}{count:0{width}d}"
    if fields[-1][0] == "SECOND":
        text += _format_fraction(remainder)
    return f"INTERVAL '{text}' {_format_qualifier(data_type)}"


def format_calendar_interval(value: tuple[int, int, int]) -> str:
    months, days, microseconds = value
    years, months = _divide_toward_zero(months, 12)
    hours, microseconds = _divide_toward_zero(microseconds, MICROS_PER_HOUR)
    minutes, microseconds = _divide_toward_zero(microseconds, MICROS_PER_MINUTE)
    counts = {"years": years, "months": months, "days": days, "hours": hours, "minutes": minutes}
    parts = [f"{count} {unit}" for unit, count in counts.items() if count]
    if microseconds or not parts:
        seconds, fraction = divmod(abs(microseconds), MICROS_PER_SECOND)
        parts.append(f"{'-' * (microseconds < 0)}{seconds}{_format_fraction(fraction)} seconds")
    return " ".join(parts)


def parse_interval(data_type: IntervalType, raises: bool, text: str) -> int | None:
    """Return the value of `1 02:03` or `INTERVAL '1 02:03' DAY TO MINUTE`, whose fields match `data_type`."""
    value = _parse_fields(data_type, text.strip())
    limit = 1 << (63 if isinstance(data_type, types.DayTimeIntervalType) else 31)
    if value is not None and -limit <= value < limit:
        return value
    if not raises:
        return None
    suffix = "_WITH_NOTICE" if isinstance(data_type, types.DayTimeIntervalType) else ""
    raise EvaluationError(
        f"INVALID_INTERVAL_FORMAT.UNMATCHED_FORMAT_STRING{suffix}",
        f"The string {text!r} is not a valid INTERVAL {_format_qualifier(data_type)}.",
    )


def _parse_fields(data_type: IntervalType, text: str) -> int | None:
    sign, qualifier = 1, _format_qualifier(data_type).replace(" ", r"\s+")
    if literal := re.fullmatch(rf"INTERVAL\s+([+-]?)'(.*)'\s+{qualifier}", text, re.IGNORECASE):
        sign, text = -1 if literal[1] == "-" else 1, literal[2]
    fields = _get_fields(data_type)
    pattern = r"([+-]?)(\d+)" + "".join(rf"{separator}(\d\d?)" for _, _, separator in fields[1:])
    pattern += r"(?:\.(\d{1,9}))?" if fields[-1][0] == "SECOND" else "()"
    if not (match := re.fullmatch(pattern, text, re.ASCII)):
        return None
    sign_text, *counts, fraction = match.groups()
    amounts = [int(count) * size for count, (_, size, _) in zip(counts, fields, strict=True)]
    if any(amount >= size for amount, (_, size, _) in zip(amounts[1:], fields, strict=False)):
        return None
    total = sum(amounts) + int((fraction or "")[:6].ljust(6, "0"))
    return sign * (-total if sign_text == "-" else total)


def _get_fields(data_type: IntervalType) -> tuple[tuple[str, int, str], ...]:
    fields = _DAY_TIME_FIELDS if isinstance(data_type, types.DayTimeIntervalType) else _YEAR_MONTH_FIELDS
    return fields[data_type.startField : data_type.endField + 1]


def _format_qualifier(data_type: IntervalType) -> str:
    return format_type(data_type).removeprefix("INTERVAL ")


def _format_fraction(microseconds: int) -> str:
    return f".{microseconds:06d}".rstrip("0") if microseconds else ""


def _divide_toward_zero(value: int, divisor: int) -> tuple[int, int]:
    quotient = abs(value) // divisor * (-1 if value < 0 else 1)
    return quotient, value - quotient * divisor
