"""`round`, `bround`, `ceil` and `floor`."""

import decimal

from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.numbers import (
    MAX_EXACT_POWER,
    MAX_ROUNDED_MAGNITUDE,
    format_power_of_ten,
    format_scaled_magnitude,
)
from sparkish.sql.functions.lowering import (
    build_row_fallback,
    format_error,
    require_result,
    set_nullability,
    share_operands,
)
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_call, build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types import numbers
from sparkish.sql.types.constants import DOUBLE, INT, LONG

_ROUNDING_MODES = {
    "round": decimal.ROUND_HALF_UP,
    "bround": decimal.ROUND_HALF_EVEN,
    "ceil": decimal.ROUND_CEILING,
    "ceiling": decimal.ROUND_CEILING,
    "floor": decimal.ROUND_FLOOR,
}
# `{unit}` is the value of the last digit that is kept.
_DECIMAL_TEMPLATES = {
    decimal.ROUND_HALF_UP: "round({{0}}, {scale})",
    decimal.ROUND_HALF_EVEN: "round_even({{0}}, {scale})",
    decimal.ROUND_CEILING: "{truncated} + CASE WHEN {{0}} > {truncated} THEN {unit} ELSE 0 END",
    decimal.ROUND_FLOOR: "{truncated} - CASE WHEN {{0}} < {truncated} THEN {unit} ELSE 0 END",
}
# A scale beyond this gives the same result for every number.
_MAX_EFFECTIVE_SCALE = 400
_CONTEXT = decimal.Context(2 * _MAX_EFFECTIVE_SCALE)


@register("round", "bround", arity=(1, 2))
def resolve_round(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        call.add_default(build_literal(0, INT), "0")
    operand, scale = call.coerce_argument(0, types.NumericType), call.get_constant(1, INT)
    return _round_number(call, operand, scale)


@register("ceil", "ceiling", "floor", arity=(1, 2), parameter_names=("expr", "scale"))
def resolve_ceil_or_floor(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        if not is_constant(call.arguments[1]):
            raise AnalysisError("NON_FOLDABLE_ARGUMENT", f"The scale of `{call.name}` must be a constant.")
        scale = call.get_constant(1, INT)
        if scale is None:
            call.reject_argument(1, "an INT that is not null")
        return _round_number(call, call.coerce_argument(0, types.DecimalType), scale)
    if call.name != "ceiling":
        call.display_name = f"{call.name.upper()}({call.argument_names[0]})"
    operand = call.coerce_argument(0, (DOUBLE, types.DecimalType, LONG))
    source, template = operand.data_type, "floor({0})" if call.name == "floor" else "ceil({0})"
    if isinstance(source, types.DecimalType):
        target = types.DecimalType(numbers.get_integer_digit_count(source) + 1, 0) if source.scale else source
        return call.build(template, [operand], target, True)
    if source == LONG:
        return set_nullability(operand, True)
    if call.settings.is_ansi:
        error = format_error("ARITHMETIC_OVERFLOW", "{0} is out of the range of BIGINT.")
        overflows = f"{{0}} < -{2**63}e0 OR {{0}} >= {2**63}e0"
        template = f"CASE WHEN isnan({{0}}) THEN 0 WHEN {overflows} THEN {error} ELSE {template} END"
        return call.build(template, [operand], LONG, True)
    return set_nullability(build_cast(call.build(template, [operand], DOUBLE), LONG, call.settings), True)


def _round_number(call: CallSite, operand: Expression, scale: int | None) -> Expression:
    source, mode = operand.data_type, _ROUNDING_MODES[call.name]
    if scale is None:
        return build_literal(
            None, _get_decimal_result_type(source, 0) if isinstance(source, types.DecimalType) else source
        )
    scale = max(-_MAX_EFFECTIVE_SCALE, min(scale, _MAX_EFFECTIVE_SCALE))
    if isinstance(source, types.DecimalType):
        result = _round_decimal(operand, source, scale, mode)
    elif numbers.is_floating(source):
        rounded = share_operands(
            [build_engine_cast(operand, DOUBLE)], lambda value: _round_double(value, scale, mode)
        )
        result = build_cast(rounded, source, call.settings)
    else:
        result = (
            operand
            if scale >= 0
            else share_operands([operand], lambda value: _round_integer(call, value, scale))
        )
    return set_nullability(result, True)


def _round_integer(call: CallSite, operand: Expression, scale: int) -> Expression:
    wide_type = numbers.get_decimal_type(operand.data_type)
    scale = max(scale, -wide_type.precision - 1)
    rounded = _round_decimal(
        build_engine_cast(operand, wide_type), wide_type, scale, _ROUNDING_MODES[call.name]
    )
    if not call.settings.is_ansi:
        return build_cast(rounded, operand.data_type, call.settings)
    error = format_error("ARITHMETIC_OVERFLOW", f"Rounding {{0}} to the scale {scale} overflows.")
    return require_result(build_cast(rounded, operand.data_type, call.settings, "try"), [operand], error)


def _get_decimal_result_type(source: types.DecimalType, scale: int) -> types.DecimalType:
    # Rounding can add an integer digit.
    digit_count = max(numbers.get_integer_digit_count(source), -scale) + 1
    scale = max(min(source.scale, scale), 0)
    return types.DecimalType(min(digit_count + scale, numbers.MAX_PRECISION), scale)


def _round_decimal(operand: Expression, source: types.DecimalType, scale: int, mode: str) -> Expression:
    target = _get_decimal_result_type(source, scale)
    if scale >= source.scale:
        return build_engine_cast(operand, target)
    if (
        scale < 0
        and max(numbers.get_integer_digit_count(source), -scale) + source.scale >= numbers.MAX_PRECISION
    ):
        error = format_error(
            "NUMERIC_VALUE_OUT_OF_RANGE.WITHOUT_SUGGESTION", "Rounding {0} exceeds 38 digits."
        )
        return share_operands(
            [operand],
            lambda value: require_result(
                build_row_fallback(_round_wide_decimal, [value], target, scale, mode), [value], error
            ),
        )
    if scale < 0:
        operand = build_engine_cast(operand, types.DecimalType(target.precision + source.scale, source.scale))
    unit = format_power_of_ten(-scale, target)
    template = _DECIMAL_TEMPLATES[mode].format(scale=scale, unit=unit, truncated=f"trunc({{0}}, {scale})")
    return build_call("round", template, [operand], target)


def _round_double(operand: Expression, scale: int, mode: str) -> Expression:
    fallback = build_row_fallback(_round_double_text, [operand], DOUBLE, scale, mode)
    if abs(scale) > MAX_EXACT_POWER:
        return build_call(
            "round", "CASE WHEN isfinite({0}) THEN {1} ELSE {0} END", [operand, fallback], DOUBLE
        )
    magnitude = format_scaled_magnitude("{0}", scale, mode == decimal.ROUND_HALF_EVEN)
    # Adding zero removes the sign of a zero. A double's text has at most 17 digits.
    template = (
        f"CASE WHEN abs({{0}}) < {MAX_ROUNDED_MAGNITUDE} * 1e{-scale} "
        f"THEN sign({{0}}) * {magnitude} {'/' if scale >= 0 else '*'} 1e{abs(scale)} + 0e0 "
        f"WHEN abs({{0}}) < 1e{17 - scale} THEN {{1}} ELSE {{0}} END"
    )
    return build_call("round", template, [operand, fallback], DOUBLE)


def _round_to_scale(value: decimal.Decimal, scale: int, mode: str) -> decimal.Decimal:
    return value.quantize(decimal.Decimal((0, (1,), -scale)), mode, _CONTEXT)


def _round_wide_decimal(scale: int, mode: str, value: decimal.Decimal) -> decimal.Decimal | None:
    result = int(_round_to_scale(value, scale, mode))
    return decimal.Decimal(result) if abs(result) < 10**numbers.MAX_PRECISION else None


def _round_double_text(scale: int, mode: str, value: float) -> float:
    return float(_round_to_scale(decimal.Decimal(repr(value)), scale, mode)) + 0.0
