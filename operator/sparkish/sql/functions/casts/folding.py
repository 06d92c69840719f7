"""Casts of literals that the driver computes, so that a comparison with a column can prune files."""

import decimal
import re
from typing import Any

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.functions.casts.datetime_text import parse_date, parse_special_value, parse_timestamp
from sparkish.sql.functions.datetime.zone_rules import convert_to_instant, parse_zone
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import DATE, TIMESTAMP
from sparkish.sql.types.time_units import MICROS_PER_DAY


class FoldedLiteral(Literal, frozen=True):
    """The value of a cast. Unlike a written literal, it keeps its type's precision in decimal arithmetic."""


def fold_cast(literal: Literal, target: DataType, time_zone: str) -> Any:
    """Return the value of a cast of a non-null literal, or None if it fails or is left to DuckDB."""
    value = literal.value
    match literal.data_type, target:
        case types.StringType(), types.DatetimeType():
            return _fold_datetime(value, target, time_zone)
        case types.StringType(), types.NumericType() if (
            re.fullmatch("-?[0-9]{1,19}", value) and value != "-0"
        ):
            return _fold_exact_number(int(value), target)
        case types.IntegralType() | types.DecimalType(), _:
            return _fold_exact_number(value, target)
    return None


def _fold_datetime(text: str, target: DataType, time_zone: str) -> int | None:
    if text.strip().lower() == "epoch":
        return 0
    local_time = parse_special_value(text, time_zone)
    if target == DATE:
        return parse_date(text) if local_time is None else local_time // MICROS_PER_DAY
    if local_time is None:
        return parse_timestamp(time_zone if target == TIMESTAMP else None, text)
    return convert_to_instant(local_time, parse_zone(time_zone)) if target == TIMESTAMP else local_time


def _fold_exact_number(value: int | decimal.Decimal, target: DataType) -> Any:
    match target:
        case types.IntegralType():
            minimum, maximum = numbers.get_integer_range(target)
            return int(value) if minimum <= int(value) <= maximum else None
        case types.DecimalType():
            return numbers.round_decimal(decimal.Decimal(value), target.precision, target.scale)
        case types.DoubleType():
            return float(value) if value else 0.0
    return None


def narrow_literal(expression: Expression, target: DataType) -> Literal | None:
    """Return an integer or decimal literal as another of these types, or None if its value would change."""
    data_types = (expression.data_type, target)
    if not isinstance(expression, Literal) or not all(
        isinstance(data_type, types.IntegralType | types.DecimalType) for data_type in data_types
    ):
        return None
    value = None if expression.value is None else _fold_exact_number(expression.value, target)
    return FoldedLiteral(target, expression.is_nullable, value) if value == expression.value else None
