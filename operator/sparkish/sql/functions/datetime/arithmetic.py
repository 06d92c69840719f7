"""The operators `+`, `-`, `*`, `/` and `div` on dates, timestamps and intervals."""

from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import DATETIME_TYPES
from sparkish.sql.functions.datetime import intervals
from sparkish.sql.functions.datetime.shifts import (
    add_calendar_interval,
    add_days,
    add_duration,
    add_months,
    build_local_difference,
)
from sparkish.sql.functions.lowering import format_error, set_nullability
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import (
    BYTE,
    CALENDAR_INTERVAL,
    DATE,
    INT,
    NULL,
    SHORT,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
)
from sparkish.sql.types.time_units import MICROS_PER_DAY

_DAY_INTERVAL = types.DayTimeIntervalType(types.DayTimeIntervalType.DAY, types.DayTimeIntervalType.DAY)


def resolve_datetime_operator(call: CallSite, operator: str) -> Expression:
    """Resolve the binary `operator`, at least one of whose operands is a date, a timestamp or an interval.

    It sets `call.display_name` where Spark does not show the operator's usual name. In a call whose name
    starts with `try_`, an overflow or a division by zero gives null.
    """
    if operator not in ("+", "-", "*", "/", "div"):
        intervals.reject_operands(call)
    if operator in ("*", "/", "div"):
        return intervals.resolve_scaling(call, operator)
    _infer_null_operand(call, operator)
    left, right = (argument.data_type for argument in call.arguments)
    if intervals.is_interval(left) and type(left) is type(right):
        return intervals.resolve_sum(call, operator)
    if operator == "+" and (intervals.is_interval(left) or (right == DATE and left not in DATETIME_TYPES)):
        call.arguments.reverse()
        call.argument_names.reverse()
        left, right = right, left
    if intervals.is_interval(right):
        return _resolve_shift(call, operator)
    if operator == "-" and {left, right} & {TIMESTAMP, TIMESTAMP_NTZ}:
        return _resolve_timestamp_difference(call)
    if operator == "-" and (right == DATE or (left == DATE and right == STRING and call.settings.is_ansi)):
        dates = call.coerce(DATE)
        return call.build(f"({{0}} - {{1}}) * {MICROS_PER_DAY}", dates, _DAY_INTERVAL)
    if left != DATE:
        intervals.reject_operands(call)
    call.display_name = f"date_{'add' if operator == '+' else 'sub'}({', '.join(call.argument_names)})"
    if right not in (INT, SHORT, BYTE):
        call.reject_argument(1, "INT or SMALLINT or TINYINT")
    return add_days(call.arguments[0], call.arguments[1], operator)


def _infer_null_operand(call: CallSite, operator: str) -> None:
    """Give a null operand the other operand's type, or an interval type if it is added to a datetime."""
    for index, other in enumerate(call.arguments[::-1]):
        if call.arguments[index].data_type == NULL:
            is_shift = operator == "+" and other.data_type in DATETIME_TYPES
            data_type = types.DayTimeIntervalType() if is_shift else other.data_type
            call.arguments[index] = build_literal(None, data_type)


def _resolve_timestamp_difference(call: CallSite) -> Expression:
    operand_types = [argument.data_type for argument in call.arguments]
    for index, data_type in enumerate(operand_types):
        if data_type not in DATETIME_TYPES and not (
            data_type == STRING and (call.settings.is_ansi or index == 0)
        ):
            call.reject_argument(index, "TIMESTAMP or TIMESTAMP_NTZ")
    common_type = TIMESTAMP if TIMESTAMP in operand_types else TIMESTAMP_NTZ
    end, start = (build_cast(argument, common_type, call.settings) for argument in call.arguments)
    return build_local_difference(end, start, call.settings.time_zone, types.DayTimeIntervalType())


def _resolve_shift(call: CallSite, operator: str) -> Expression:
    """Resolve the sum or difference of a date, a timestamp or a string, and an interval."""
    (start, interval), settings = call.arguments, call.settings
    start_name, interval_name = call.argument_names
    is_months = isinstance(interval.data_type, types.YearMonthIntervalType)
    if start.data_type not in DATETIME_TYPES and (is_months or start.data_type != STRING):
        if is_months and not intervals.is_interval(start.data_type):
            intervals.reject_operands(call)
        call.reject_argument(0, "TIMESTAMP or TIMESTAMP_NTZ")
    call.display_name = f"{start_name} {operator} {interval_name}"
    if start.data_type == DATE and interval.data_type == _DAY_INTERVAL:
        days_name = f"extractansiintervaldays({interval_name})"
        call.display_name = f"date_add({start_name}, {days_name if operator == '+' else f'(- {days_name})'})"
        return add_days(start, call.build(f"{{0}} // {MICROS_PER_DAY}", [interval], INT), operator)
    if operator == "-":
        interval = intervals.build_negation(interval)
    if is_months:
        return add_months(start, interval, settings.time_zone)
    if start.data_type == DATE and interval.data_type == CALENDAR_INTERVAL:
        return _add_calendar_interval_to_date(call, start, interval)
    timestamp = start if start.data_type == TIMESTAMP_NTZ else build_cast(start, TIMESTAMP, settings)
    add = add_calendar_interval if interval.data_type == CALENDAR_INTERVAL else add_duration
    result = add(timestamp, interval, settings.time_zone)
    return build_cast(result, STRING, settings) if start.data_type == STRING else result


def _add_calendar_interval_to_date(call: CallSite, date: Expression, interval: Expression) -> Expression:
    settings, is_nullable = call.settings, date.is_nullable or interval.is_nullable
    if settings.is_ansi or (isinstance(interval, Literal) and interval.value and not interval.value[2]):
        error = format_error(
            "INVALID_INTERVAL_WITH_MICROSECONDS_ADDITION",
            "Cannot add an interval with a time part to the date {0}.",
        )
        has_time = f"{intervals.format_microseconds('{1}')} <> 0 AND {{0}} IS NOT NULL"
        return call.build(f"CASE WHEN {has_time} THEN {error} ELSE {{0}} + {{1}} END", [date, interval], DATE)
    timestamp = add_calendar_interval(build_cast(date, TIMESTAMP, settings), interval, settings.time_zone)
    return set_nullability(build_cast(timestamp, DATE, settings), is_nullable)
