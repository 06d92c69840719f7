"""Functions that make a date, a timestamp or an interval from its fields."""

from collections.abc import Sequence
from decimal import Decimal

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.datetime.zones import build_instant
from sparkish.sql.functions.lowering import format_error, require_result, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import CALENDAR_INTERVAL, DATE, INT, STRING, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import (
    MICROS_PER_DAY,
    MICROS_PER_HOUR,
    MICROS_PER_MINUTE,
    MICROS_PER_SECOND,
)

_OUT_OF_BOUNDS = "DATETIME_FIELD_OUT_OF_BOUNDS.WITHOUT_SUGGESTION"
_INTERVAL_SECONDS = types.DecimalType(18, 6)
_INTERVAL_OVERFLOW_MESSAGE = "The interval is out of range."
_INTERVAL_OVERFLOW = format_error(
    "INTERVAL_ARITHMETIC_OVERFLOW.WITHOUT_SUGGESTION", _INTERVAL_OVERFLOW_MESSAGE
)
_TIMESTAMP_ERROR = "CASE WHEN {{5}} > 60 AND {{5}} < 61 THEN {} ELSE {} END".format(
    format_error("INVALID_FRACTION_OF_SECOND", "The seconds are {5}; expected a value from 0 to 60."),
    format_error(_OUT_OF_BOUNDS, "The timestamp {0}-{1}-{2} {3}:{4}:{5} does not exist."),
)


def _format_microseconds(start: int) -> str:
    """Return SQL for the hours, minutes and seconds in the three arguments from the index `start`."""
    return (
        f"(CAST({{{start}}} AS BIGINT) * {MICROS_PER_HOUR} "
        f"+ CAST({{{start + 1}}} AS BIGINT) * {MICROS_PER_MINUTE} "
        f"+ CAST(CAST({{{start + 2}}} AS DECIMAL(26, 6)) * {MICROS_PER_SECOND} AS BIGINT))"
    )


@register("make_date", arity=3)
def resolve_make_date(call: CallSite) -> Expression:
    error = format_error(_OUT_OF_BOUNDS, "The date {0}-{1}-{2} does not exist.")
    return _build_checked(
        call, "make_date({0}, {1}, {2})", call.coerce(INT), DATE, _get_ansi_error(call, error)
    )


@register(
    "make_timestamp", "try_make_timestamp", "make_timestamp_ltz", "try_make_timestamp_ltz", arity=(1, 7)
)
@register("make_timestamp_ntz", "try_make_timestamp_ntz", arity=(2, 6))
def resolve_make_timestamp(call: CallSite) -> Expression:
    if len(call.arguments) == 1:
        return build_instant(
            build_engine_cast(call.coerce_argument(0, DATE), TIMESTAMP_NTZ), call.settings.time_zone
        )
    if len(call.arguments) < 6:
        raise UnsupportedError(f"`{call.name}` with an argument of the type TIME is not supported.")
    if call.name == "try_make_timestamp":
        del call.argument_names[6:]
    arguments = call.coerce(INT, INT, INT, INT, INT, types.DecimalType(16, 6), STRING)
    template = (
        "CASE WHEN {3} BETWEEN 0 AND 23 AND {4} BETWEEN 0 AND 59 AND {5} BETWEEN 0 AND 60 "
        f"THEN make_date({{0}}, {{1}}, {{2}}) + to_microseconds({_format_microseconds(3)}) END"
    )
    local_time = _build_checked(
        call, template, arguments[:6], TIMESTAMP_NTZ, _get_ansi_error(call, _TIMESTAMP_ERROR)
    )
    if call.name.endswith("_ntz"):
        return local_time
    return build_instant(local_time, arguments[6] if len(arguments) == 7 else call.settings.time_zone)


@register("make_interval", arity=(0, 7))
@register("try_make_interval", arity=(1, 7))
def resolve_make_interval(call: CallSite) -> Expression:
    template = (
        "to_months({0} * 12 + {1}) + to_days({2} * 7 + {3}) "
        f"+ to_microseconds({_format_microseconds(4)})"
    )
    error = _get_ansi_error(call, format_error("ARITHMETIC_OVERFLOW", _INTERVAL_OVERFLOW_MESSAGE))
    return _build_checked(
        call, template, _coerce_fields(call, [*[INT] * 6, _INTERVAL_SECONDS]), CALENDAR_INTERVAL, error
    )


@register("make_dt_interval", arity=(0, 4))
def resolve_make_dt_interval(call: CallSite) -> Expression:
    template = f"CAST({{0}} AS BIGINT) * {MICROS_PER_DAY} + {_format_microseconds(1)}"
    fields = _coerce_fields(call, [INT, INT, INT, _INTERVAL_SECONDS])
    return _build_checked(call, template, fields, types.DayTimeIntervalType(), _INTERVAL_OVERFLOW)


@register("make_ym_interval", arity=(0, 2))
def resolve_make_ym_interval(call: CallSite) -> Expression:
    fields = _coerce_fields(call, [INT, INT])
    return _build_checked(call, "{0} * 12 + {1}", fields, types.YearMonthIntervalType(), _INTERVAL_OVERFLOW)


def _coerce_fields(call: CallSite, data_types: Sequence[types.DataType]) -> list[Expression]:
    """Return one argument for each of `data_types`. An omitted one is zero."""
    for data_type in data_types[len(call.arguments) :]:
        zero = 0 if data_type == INT else Decimal("0.000000")
        call.add_default(build_literal(zero, data_type), str(zero))
    return call.coerce(*data_types)


def _get_ansi_error(call: CallSite, error: str) -> str | None:
    return error if call.fails_on_error else None


def _build_checked(
    call: CallSite, template: str, fields: Sequence[Expression], data_type: types.DataType, error: str | None
) -> Expression:
    """Return `template`. Where it fails or is null, raise `error`, or give null without one."""

    def build_result(*values: Expression) -> Expression:
        result = call.build(f"TRY({template})", values, data_type, True if error is None else None)
        return result if error is None else require_result(result, values, error)

    return share_operands(fields, build_result)
