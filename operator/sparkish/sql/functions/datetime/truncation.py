"""Functions that round a date or a timestamp down to the start of a unit or of a bucket."""

from collections.abc import Callable, Mapping

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.datetime.shifts import change_local_time
from sparkish.sql.functions.datetime.zone_rules import convert_to_instant, parse_zone
from sparkish.sql.functions.datetime.zones import build_instant, build_local_time, has_fixed_offset
from sparkish.sql.functions.lowering import set_nullability, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import DATE, INT, LONG, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.time_units import MICROS_PER_DAY

# Spark's names for each of DuckDB's units.
_DATE_UNITS = {
    "year": ("YEAR", "YYYY", "YY"),
    "quarter": ("QUARTER",),
    "month": ("MONTH", "MM", "MON"),
    "week": ("WEEK",),
}
_LOCAL_TIME_UNITS = {"day": ("DAY", "DD"), "hour": ("HOUR",), "minute": ("MINUTE",)}
_INSTANT_UNITS = {"second": ("SECOND",), "millisecond": ("MILLISECOND",), "microsecond": ("MICROSECOND",)}

# `{0}` is a time, `{1}` the origin, and `{2}` the size of a bucket.
_DURATION_BUCKET = "make_timestamp(epoch_us({0}) - ((epoch_us({0}) - epoch_us({1})) % {2} + {2}) % {2})"
# The count of months ignores the day and the time, so the bucket that it selects may start after `{0}`.
_MONTH_BUCKET = (
    "invoke(lambda month_count: CASE WHEN {1} + to_months(month_count) > {0} "
    "THEN {1} + to_months(month_count - {2}) ELSE {1} + to_months(month_count) END, "
    "CAST(floor(((year({0}) - year({1})) * 12 + month({0}) - month({1})) / {2}) AS INTEGER) * {2})"
)


@register("trunc", arity=2)
def resolve_trunc(call: CallSite) -> Expression:
    def truncate_to_unit(date: Expression, unit: str) -> Expression:
        return call.build(f"date_trunc('{unit}', {{0}})", [date], DATE)

    date, unit_name = call.coerce(DATE, STRING)
    return _select_unit(call, date, unit_name, _DATE_UNITS, truncate_to_unit)


@register("date_trunc", arity=2)
def resolve_date_trunc(call: CallSite) -> Expression:
    zone_id = call.settings.time_zone

    def truncate_to_unit(timestamp: Expression, unit: str) -> Expression:
        template = f"date_trunc('{unit}', {{0}})"
        if unit in _INSTANT_UNITS:
            return call.build(template, [timestamp], TIMESTAMP)
        if unit in _LOCAL_TIME_UNITS:
            return change_local_time(template, timestamp, build_literal(0, INT), zone_id)
        return build_instant(
            call.build(template, [build_local_time(timestamp, zone_id)], TIMESTAMP_NTZ), zone_id
        )

    unit_name, timestamp = call.coerce(STRING, TIMESTAMP)
    return _select_unit(
        call, timestamp, unit_name, _DATE_UNITS | _LOCAL_TIME_UNITS | _INSTANT_UNITS, truncate_to_unit
    )


@register("time_bucket", arity=(2, 3))
def resolve_time_bucket(call: CallSite) -> Expression:
    size = call.get_constant(0, types.AnsiIntervalType)
    timestamp = call.coerce_argument(1, (TIMESTAMP, TIMESTAMP_NTZ))
    data_type = timestamp.data_type
    zone_id = call.settings.time_zone if data_type == TIMESTAMP else "UTC"
    if len(call.arguments) == 2:
        epoch = build_literal(convert_to_instant(0, parse_zone(zone_id)), data_type)
        call.add_default(epoch, f"{format_type(data_type)} '1970-01-01 00:00:00'")
    origin = build_literal(call.get_constant(2, data_type), data_type)
    if size is not None and size <= 0:
        call.reject("VALUE_OUT_OF_RANGE", "the bucket size must be positive")
    is_months = isinstance(call.arguments[0].data_type, types.YearMonthIntervalType)
    if not is_months and (size is None or size < MICROS_PER_DAY or has_fixed_offset(zone_id)):
        return call.build(_DURATION_BUCKET, [timestamp, origin, build_literal(size, LONG)], data_type)
    if not has_fixed_offset(zone_id):
        raise UnsupportedError(
            f"`time_bucket` with days or months is not supported in the time zone {zone_id}."
        )
    arguments = [
        build_local_time(timestamp, zone_id),
        build_local_time(origin, zone_id),
        build_literal(size, INT),
    ]
    start = call.build(_MONTH_BUCKET, arguments, TIMESTAMP_NTZ)
    return build_instant(start, zone_id) if data_type == TIMESTAMP else start


def _select_unit(
    call: CallSite,
    operand: Expression,
    unit_name: Expression,
    units: Mapping[str, tuple[str, ...]],
    truncate_to_unit: Callable[[Expression, str], Expression],
) -> Expression:
    """Return `operand` truncated to the unit that `unit_name` names, or null if there is none."""
    if isinstance(unit_name, Literal):
        for unit, names in units.items():
            if str(unit_name.value).upper() in names:
                return set_nullability(truncate_to_unit(operand, unit), True)
        return build_literal(None, operand.data_type)

    def build_branches(value: Expression, name: Expression) -> Expression:
        branches = " ".join(
            f"WHEN upper({{0}}) IN ({', '.join(map(repr, names))}) THEN {{{index}}}"
            for index, names in enumerate(units.values(), 1)
        )
        results = [truncate_to_unit(value, unit) for unit in units]
        return call.build(f"CASE {branches} END", [name, *results], operand.data_type, True)

    return share_operands([operand, unit_name], build_branches)
