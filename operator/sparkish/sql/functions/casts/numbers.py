"""Casts among numbers and booleans."""

import decimal

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.sql.codegen.literals import format_literal
from sparkish.sql.functions.casts.failures import OUT_OF_RANGE, OVERFLOW, check_cast
from sparkish.sql.functions.casts.rules import CastMode, fits_decimal
from sparkish.sql.functions.lowering import build_row_fallback, share_operands
from sparkish.sql.logical.builders import build_call, build_engine_cast
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, FLOAT, INT, LONG
from sparkish.sql.types.engine import format_engine_type

# The greatest power of ten that a double represents exactly.
MAX_EXACT_POWER = 22
# A double distinguishes all decimal numbers of 15 digits: here 14 digits, and the half that decides rounding.
MAX_ROUNDED_MAGNITUDE = "1e14"
_MAX_ROUNDED_SCALE = 10


def cast_number(operand: Expression, target: DataType, mode: CastMode) -> Expression:
    """Return a number or a boolean as another one."""
    if operand.data_type == target:
        return operand
    if target == BOOLEAN:
        return build_call("cast", "{0} <> 0", [operand], target)
    if operand.data_type == BOOLEAN:
        if isinstance(target, types.DecimalType) and not fits_decimal(BOOLEAN, target):
            return cast_number(build_engine_cast(operand, INT), target, mode)
        return build_engine_cast(operand, target)
    if isinstance(target, types.DecimalType):
        return _cast_to_decimal(operand, target, mode)
    if isinstance(target, types.IntegralType):
        return _cast_to_integer(operand, target, mode)
    return _cast_to_floating(operand, target)


def format_scaled_magnitude(value: str, scale: int, rounds_half_even: bool = False) -> str:
    """Return SQL for `abs(value) * 10^scale` rounded to an integer, as a double.

    Spark rounds the shortest decimal text of a double, in which 1.005 is a tie although the double is less.
    That text is at least the tie exactly if the double is at least the tie's nearest double. The result must
    be below `MAX_ROUNDED_MAGNITUDE`, and `abs(scale)` at most `MAX_EXACT_POWER`.
    """
    multiply, divide = "*/" if scale >= 0 else "/*"
    lower = f"floor(abs({value}) {multiply} 1e{abs(scale)})"
    tie = f"({lower} + 5e-1) {divide} 1e{abs(scale)}"
    rounds_up = f"abs({value}) >= {tie}"
    if rounds_half_even:
        rounds_up = f"abs({value}) > {tie} OR (abs({value}) = {tie} AND {lower} % 2 = 1)"
    return f"({lower} + CAST({rounds_up} AS DOUBLE))"


def format_decimal_from_unscaled(unscaled: str, precision: int, scale: int) -> str:
    """Return SQL for `unscaled * 10^-scale`, where `unscaled` is an integer of at most `precision` digits."""
    integer = f"CAST({unscaled} AS DECIMAL({precision}, 0))"
    return (
        f"({integer} * {format_power_of_ten(-scale, types.DecimalType(scale, scale))})" if scale else integer
    )


def format_power_of_ten(exponent: int, data_type: types.DecimalType) -> str:
    return format_literal(decimal.Decimal((0, (1,), exponent)), data_type)


def format_unscaled_value(value: str, data_type: types.DecimalType) -> str:
    """Return SQL for the digits of a decimal as an integer, which has 64 bits if they suffice."""
    precision, scale = data_type.precision, data_type.scale
    integer_type = "BIGINT" if precision <= numbers.MAX_COMPACT_PRECISION else "HUGEINT"
    if scale == 0:
        return f"CAST({value} AS {integer_type})"
    # DuckDB cannot reinterpret a decimal, and a product keeps the scale, so it needs `scale` more digits.
    for width in (numbers.MAX_COMPACT_PRECISION, numbers.MAX_PRECISION):
        if precision + scale <= width:
            factor = f"CAST({10**scale} AS DECIMAL({width}, 0))"
            return f"CAST({value} * {factor} AS {integer_type})"
    return f"CAST(replace(CAST({value} AS VARCHAR), '.', '') AS {integer_type})"


def _cast_to_floating(operand: Expression, target: DataType) -> Expression:
    source = operand.data_type
    if source == DOUBLE:
        template = "COALESCE(TRY_CAST({0} AS FLOAT), CAST({0} * CAST('inf' AS DOUBLE) AS FLOAT))"
        return build_call("cast", template, [operand], target)
    if not isinstance(source, types.DecimalType):
        return build_engine_cast(operand, target)
    # DuckDB divides the digits by a power of ten, which is correctly rounded only if both are exact.
    max_digit_count, max_scale = (7, 10) if target == FLOAT else (15, MAX_EXACT_POWER)
    if source.precision <= max_digit_count:
        return build_engine_cast(operand, target)
    engine_type = format_engine_type(target)
    template = f"CAST(CAST({{0}} AS VARCHAR) AS {engine_type})"
    if source.scale <= min(max_scale, max_digit_count):
        bound = format_power_of_ten(max_digit_count - source.scale, source)
        template = f"CASE WHEN abs({{0}}) < {bound} THEN CAST({{0}} AS {engine_type}) ELSE {template} END"
    return build_call("cast", template, [operand], target)


def _cast_to_integer(operand: Expression, target: DataType, mode: CastMode) -> Expression:
    source, bit_count = operand.data_type, numbers.get_bit_count(target)
    is_integer = isinstance(source, types.IntegralType)
    if is_integer and numbers.get_bit_count(source) < bit_count:
        return build_engine_cast(operand, target)
    value = "{0}" if is_integer else "trunc({0})"
    if mode == "legacy":
        if numbers.is_floating(source):
            # Java converts to a byte or a short by way of an int.
            saturated = _build_saturated_integer(operand, LONG if target == LONG else INT)
            return cast_number(saturated, target, mode)
        wide_value = value if is_integer else f"CAST({value} AS HUGEINT)"
        template = numbers.format_wrapped_integer(wide_value, bit_count)
        return build_call("cast", template, [operand], target)
    template = f"TRY_CAST({value} AS {format_engine_type(target)})"
    if numbers.is_floating(source) and target == LONG:
        # Spark compares with the maximum as a double, which is 2^63.
        template = f"COALESCE({template}, CASE WHEN {{0}} = {2**63}e0 THEN {2**63 - 1} END)"
    return _build_checked_cast(template, operand, target, mode, OVERFLOW)


def _build_saturated_integer(operand: Expression, target: DataType) -> Expression:
    minimum, maximum = numbers.get_integer_range(target)
    template = (
        f"COALESCE(TRY_CAST(trunc({{0}}) AS {format_engine_type(target)}), "
        f"CASE WHEN isnan({{0}}) THEN 0 WHEN {{0}} > 0 THEN {maximum} WHEN {{0}} < 0 THEN {minimum} END)"
    )
    return build_call("cast", template, [operand], target)


def _cast_to_decimal(operand: Expression, target: types.DecimalType, mode: CastMode) -> Expression:
    if fits_decimal(operand.data_type, target):
        return build_engine_cast(operand, target)
    engine_type = format_engine_type(target)
    if not numbers.is_floating(operand.data_type):
        return _build_checked_cast(f"TRY_CAST({{0}} AS {engine_type})", operand, target, mode, OUT_OF_RANGE)

    def build_guarded(value: Expression) -> Expression:
        fallback = build_row_fallback(_convert_double, [value], target, target.precision, target.scale)
        result = build_call("cast", _format_rounded_double(target), [value, fallback], target)
        checked = check_cast(result, value, mode, OUT_OF_RANGE)
        return build_call("cast", "CASE WHEN isfinite({0}) THEN {1} END", [value, checked], target)

    return share_operands([build_engine_cast(operand, DOUBLE)], build_guarded)


def _format_rounded_double(target: types.DecimalType) -> str:
    """Return a template for a finite double as `target`, or null if out of range. `{1}` is the fallback."""
    engine_type = format_engine_type(target)
    # At a larger scale, only a value that needs no rounding avoids the fallback.
    scale = target.scale if target.scale <= _MAX_ROUNDED_SCALE else 6
    magnitude = format_scaled_magnitude("{0}", scale)
    is_exact = f"abs({{0}}) * 1e{scale} < {MAX_ROUNDED_MAGNITUDE}"
    if scale < target.scale:
        is_exact += f" AND {magnitude} / 1e{scale} = abs({{0}})"
    rounded = format_decimal_from_unscaled(f"CAST(sign({{0}}) * {magnitude} AS BIGINT)", 15, scale)
    return f"CASE WHEN {is_exact} THEN TRY_CAST({rounded} AS {engine_type}) ELSE {{1}} END"


def _convert_double(precision: int, scale: int, value: float) -> decimal.Decimal | None:
    return numbers.round_decimal(decimal.Decimal(repr(value)), precision, scale)


def _build_checked_cast(
    template: str, operand: Expression, target: DataType, mode: CastMode, condition: str
) -> Expression:
    if mode != "ansi":
        return build_call("cast", template, [operand], target)
    return share_operands(
        [operand],
        lambda value: check_cast(build_call("cast", template, [value], target), value, mode, condition),
    )
