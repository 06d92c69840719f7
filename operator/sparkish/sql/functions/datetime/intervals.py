"""Arithmetic whose operands are intervals, or an interval and a number."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import NoReturn

from pyspark.sql import types

from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback, format_error, require_result, share_operands
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import CALENDAR_INTERVAL, DOUBLE, LONG
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE

_AnsiIntervalType = types.DayTimeIntervalType | types.YearMonthIntervalType
_OVERFLOW = "INTERVAL_ARITHMETIC_OVERFLOW.WITH_SUGGESTION"
_OVERFLOW_MESSAGE = "The result of an interval operation is out of range."
_DIVISION_BY_ZERO_MESSAGE = "An interval was divided by zero. `try_divide` returns NULL instead."


def is_interval(data_type: types.DataType) -> bool:
    return isinstance(data_type, _AnsiIntervalType | types.CalendarIntervalType)


def format_months(interval: str) -> str:
    """Return SQL for the months of a calendar interval."""
    return f"(year({interval}) * 12 + month({interval}))"


def format_microseconds(interval: str) -> str:
    """Return SQL for the time part of a calendar interval."""
    return (
        f"(hour({interval}) * {MICROS_PER_HOUR} + minute({interval}) * {MICROS_PER_MINUTE} "
        f"+ microsecond({interval}))"
    )


def build_negation(interval: Expression) -> Expression:
    if isinstance(interval, Literal) and interval.value is not None:
        value = interval.value
        return build_literal(
            tuple(-part for part in value) if isinstance(value, tuple) else -value, interval.data_type
        )
    return build_call("negative", "-{0}", [interval], interval.data_type)


def resolve_sum(call: CallSite, operator: str) -> Expression:
    """Resolve `+` or `-` for two intervals of the same class."""
    left, right = (argument.data_type for argument in call.arguments)
    if isinstance(left, _AnsiIntervalType) and isinstance(right, _AnsiIntervalType):
        left = type(left)(min(left.startField, right.startField), max(left.endField, right.endField))
    return _build_checked(call, f"{{0}} {operator} {{1}}", call.arguments, left)


def resolve_scaling(call: CallSite, operator: str) -> Expression:
    """Resolve `*`, `/` or `div`."""
    if operator == "div":
        return _resolve_quotient(call)
    if operator == "*" and not is_interval(call.arguments[0].data_type):
        call.arguments.reverse()
        call.argument_names.reverse()
    interval = call.arguments[0]
    if not is_interval(interval.data_type):
        reject_operands(call)
    if interval.data_type == CALENDAR_INTERVAL:
        return _resolve_calendar_scaling(call, operator)
    if not call.is_try:
        call.display_name = f"({call.argument_names[0]} {operator} {call.argument_names[1]})"
    factor = call.coerce_argument(1, types.NumericType)
    data_type = type(interval.data_type)()
    if operator == "/":
        factor = _check_divisor(call, interval, factor, call.is_try)
    if isinstance(factor.data_type, types.DecimalType):
        result = build_row_fallback(scale_exactly, [interval, factor], types.DecimalType(38, 0), operator)
        return _build_checked(call, "{0}", [result], data_type, interval.is_nullable or factor.is_nullable)
    if not isinstance(factor.data_type, types.IntegralType):
        template = f"round(CAST({{0}} AS DOUBLE) {operator} CAST({{1}} AS DOUBLE))"
    elif operator == "*":
        template = "CAST({0} AS BIGINT) * {1}"
    else:
        # Rounds half away from zero.
        template = (
            "(CAST({0} AS HUGEINT) * 2 + sign({0}) * abs(CAST({1} AS HUGEINT))) // (CAST({1} AS HUGEINT) * 2)"
        )
    return _build_checked(call, template, [interval, factor], data_type)


def reject_operands(call: CallSite) -> NoReturn:
    left, right = (format_type(argument.data_type) for argument in call.arguments)
    if left == right:
        call.reject("BINARY_OP_WRONG_TYPE", f"the operator does not accept operands of the type {left}")
    call.reject("BINARY_OP_DIFF_TYPES", f"the operand types {left} and {right} are incompatible")


def scale_exactly(operator: str, units: int, factor: Decimal) -> Decimal:
    """Return the product or quotient, rounded half away from zero and clamped to 38 digits."""
    result = units * Fraction(factor) if operator == "*" else units / Fraction(factor)
    magnitude = min(math.floor(abs(result) + Fraction(1, 2)), 10**37)
    return Decimal(-magnitude if result < 0 else magnitude)


def scale_calendar_interval(
    operator: str, is_ansi: bool, interval: tuple[int, int, int], factor: float
) -> tuple[int, int, int] | None:
    """Scale each part. The fraction of the months is dropped, and that of the days moves to the time part."""
    months, days, microseconds = (part * factor if operator == "*" else part / factor for part in interval)
    if not max(abs(months), abs(days)) < 2**31:
        if is_ansi:
            raise EvaluationError(_OVERFLOW, _OVERFLOW_MESSAGE)
        return None
    return int(months), int(days), math.floor(microseconds + MICROS_PER_DAY * (days - int(days)) + 0.5)


def _resolve_calendar_scaling(call: CallSite, operator: str) -> Expression:
    if not call.is_try:
        call.display_name = (
            f"{'multiply' if operator == '*' else 'divide'}_interval({', '.join(call.argument_names)})"
        )
    interval, factor = call.coerce(CALENDAR_INTERVAL, DOUBLE)
    is_ansi = call.fails_on_error
    if operator == "/":
        factor = _check_divisor(call, interval, factor, not is_ansi)
    return build_row_fallback(
        scale_calendar_interval, [interval, factor], CALENDAR_INTERVAL, operator, is_ansi
    )


def _resolve_quotient(call: CallSite) -> Expression:
    left, right = (argument.data_type for argument in call.arguments)
    if type(left) is not type(right) or not isinstance(left, _AnsiIntervalType):
        reject_operands(call)
    error = format_error("DIVIDE_BY_ZERO", _DIVISION_BY_ZERO_MESSAGE) if call.settings.is_ansi else "NULL"
    template = f"CASE WHEN {{1}} = 0 AND {{0}} IS NOT NULL THEN {error} ELSE {{0}} // nullif({{1}}, 0) END"
    return call.build(template, call.arguments, LONG, True)


def _check_divisor(
    call: CallSite, interval: Expression, divisor: Expression, returns_null: bool
) -> Expression:
    if isinstance(divisor, Literal) and divisor.value:
        return divisor
    if returns_null:
        return call.build("nullif({0}, 0)", [divisor], divisor.data_type, True)
    error = format_error("INTERVAL_DIVIDED_BY_ZERO", _DIVISION_BY_ZERO_MESSAGE)
    template = f"CASE WHEN {{0}} <> 0 THEN {{0}} WHEN {{0}} = 0 AND {{1}} IS NOT NULL THEN {error} END"
    return call.build(template, [divisor, interval], divisor.data_type, divisor.is_nullable)


def _build_checked(
    call: CallSite,
    template: str,
    operands: list[Expression],
    data_type: types.DataType,
    is_nullable: bool | None = None,
) -> Expression:
    """Return `template`, with Spark's error where it overflows."""
    if is_nullable is None:
        is_nullable = any(operand.is_nullable for operand in operands)
    template = f"TRY(CAST({template} AS {format_engine_type(data_type)}))"

    def build_result(*values: Expression) -> Expression:
        result = call.build(template, values, data_type, is_nullable or call.is_try)
        return (
            result
            if call.is_try
            else require_result(result, values, format_error(_OVERFLOW, _OVERFLOW_MESSAGE))
        )

    return share_operands(operands, build_result)
