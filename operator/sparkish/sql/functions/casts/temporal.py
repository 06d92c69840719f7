"""Casts among dates, timestamps, intervals and numbers."""

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.functions.casts.failures import INVALID_INPUT, OVERFLOW, check_cast
from sparkish.sql.functions.casts.interval_text import IntervalType, get_unit_size
from sparkish.sql.functions.casts.numbers import cast_number, format_decimal_from_unscaled
from sparkish.sql.functions.casts.rules import CastMode
from sparkish.sql.functions.datetime.zones import build_instant, build_local_time
from sparkish.sql.functions.lowering import share_operands
from sparkish.sql.logical.builders import build_call, build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import BOOLEAN, DATE, DOUBLE, LONG, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.engine import format_engine_type
from sparkish.sql.types.time_units import MICROS_PER_SECOND


def cast_temporal(operand: Expression, target: DataType, mode: CastMode, time_zone: str) -> Expression:
    """Return a cast whose source or target is a date, a timestamp or an interval, and neither a string."""
    source = operand.data_type
    if isinstance(source, types.DatetimeType) and isinstance(target, types.DatetimeType):
        local_time = build_local_time(operand, time_zone) if source == TIMESTAMP else operand
        if target == TIMESTAMP:
            return build_instant(build_engine_cast(local_time, TIMESTAMP_NTZ), time_zone)
        return build_engine_cast(local_time, target)
    if source == DATE:
        return build_literal(None, target)
    if source == TIMESTAMP:
        return _cast_from_timestamp(operand, target, mode)
    if target == TIMESTAMP:
        return share_operands([operand], lambda value: _cast_to_timestamp(value, mode))
    if not isinstance(target, IntervalType):
        assert isinstance(source, IntervalType)
        return _cast_from_interval(operand, source, target, mode)
    if isinstance(source, IntervalType):
        return build_call("cast", f"{{0}} - {{0}} % {get_unit_size(target)}", [operand], target)
    return share_operands([operand], lambda value: _cast_to_interval(value, target, mode))


def _build_seconds(template: str, operand: Expression) -> Expression:
    """Return the microseconds that `template` computes as a decimal number of seconds."""
    return build_call(
        "cast", format_decimal_from_unscaled(template, 19, 6), [operand], types.DecimalType(19, 6)
    )


def _cast_from_timestamp(operand: Expression, target: DataType, mode: CastMode) -> Expression:
    if target == BOOLEAN:
        return build_call("cast", "epoch_us({0}) <> 0", [operand], target)
    if isinstance(target, types.IntegralType):
        remainder = "(epoch_us({0}) % 1000000 + 1000000) % 1000000"
        seconds = build_call("cast", f"(epoch_us({{0}}) - {remainder}) // 1000000", [operand], LONG)
        return cast_number(seconds, target, "ansi" if mode == "ansi" else "try")
    return cast_number(
        build_call("cast", "CAST(epoch_us({0}) AS DOUBLE) / 1e6", [operand], DOUBLE), target, mode
    )


def _cast_to_timestamp(operand: Expression, mode: CastMode) -> Expression:
    source = operand.data_type
    if source == BOOLEAN:
        microseconds = build_engine_cast(operand, LONG)
    elif numbers.is_floating(source):
        return _cast_floating_to_timestamp(operand, mode)
    elif isinstance(source, types.DecimalType):
        seconds = "CAST(trunc({0}) AS HUGEINT)"
        fraction = "CAST(trunc({0} - trunc({0}), 6) AS DECIMAL(18, 6))"
        template = f"{seconds} * 1000000 + CAST({fraction} * 1000000 AS BIGINT)"
        microseconds = build_call("cast", numbers.format_wrapped_integer(template, 64), [operand], LONG)
    else:
        microseconds = build_call("cast", "CAST({0} AS BIGINT) * 1000000", [operand], LONG)
    return build_call("cast", "make_timestamp({0})", [microseconds], TIMESTAMP)


def _cast_floating_to_timestamp(operand: Expression, mode: CastMode) -> Expression:
    product = build_call(
        "cast", "CASE WHEN isfinite({0}) THEN CAST({0} AS DOUBLE) * 1e6 END", [operand], DOUBLE
    )
    result = build_call("cast", "make_timestamp({0})", [cast_number(product, LONG, mode)], TIMESTAMP)
    return check_cast(result, operand, mode, INVALID_INPUT)


def _get_interval_mode(mode: CastMode) -> CastMode:
    """Interval casts have no legacy behavior."""
    return "ansi" if mode == "legacy" else mode


def _cast_from_interval(
    operand: Expression, source: IntervalType, target: DataType, mode: CastMode
) -> Expression:
    unit_size = get_unit_size(source)
    has_seconds = isinstance(source, types.DayTimeIntervalType) and source.endField == source.SECOND
    if has_seconds and isinstance(target, types.DecimalType):
        return cast_number(_build_seconds("{0}", operand), target, _get_interval_mode(mode))
    divisor = MICROS_PER_SECOND if has_seconds else unit_size
    units = build_call("cast", f"{{0}} // {divisor}", [operand], LONG)
    return cast_number(units, target, _get_interval_mode(mode))


def _cast_to_interval(operand: Expression, target: IntervalType, mode: CastMode) -> Expression:
    has_seconds = isinstance(target, types.DayTimeIntervalType) and target.endField == target.SECOND
    factor = MICROS_PER_SECOND if has_seconds else get_unit_size(target)
    source = numbers.get_decimal_type(operand.data_type)
    # With 20 integer digits, the scale leaves room for the product with any unit.
    value = f"TRY_CAST({{0}} AS DECIMAL(38, {min(source.scale, 18)}))"
    template = f"TRY(CAST({value} * {factor} AS {format_engine_type(target)}))"
    return check_cast(
        build_call("cast", template, [operand], target), operand, _get_interval_mode(mode), OVERFLOW
    )
