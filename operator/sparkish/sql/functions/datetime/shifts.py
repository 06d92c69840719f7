"""Moves dates and timestamps as Java's `ZonedDateTime` does.

Months and days move the local time, and smaller units move the instant.
"""

from pyspark.sql.types import DataType

from sparkish.sql.functions.datetime.intervals import format_microseconds, format_months
from sparkish.sql.functions.datetime.zones import (
    PLUS_MICROSECONDS,
    build_instant,
    build_local_time,
    has_fixed_offset,
)
from sparkish.sql.functions.lowering import share_operands
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import DATE, INT, LONG, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import MICROS_PER_DAY


def add_days(date: Expression, day_count: Expression, operator: str = "+") -> Expression:
    return build_call("date_add", f"{{0}} {operator} CAST({{1}} AS INTEGER)", [date, day_count], DATE)


def add_months(start: Expression, month_count: Expression, zone_id: str) -> Expression:
    return change_local_time("{0} + to_months({1})", start, month_count, zone_id)


def add_microseconds(timestamp: Expression, microseconds: Expression) -> Expression:
    if microseconds == build_literal(0, microseconds.data_type):
        return timestamp
    return build_call("timestampadd", PLUS_MICROSECONDS, [timestamp, microseconds], timestamp.data_type)


def add_duration(timestamp: Expression, microseconds: Expression, zone_id: str) -> Expression:
    """Add a day-time interval, whose whole days are calendar days."""
    is_below_one_day = isinstance(microseconds, Literal) and abs(microseconds.value or 0) < MICROS_PER_DAY
    if timestamp.data_type != TIMESTAMP or has_fixed_offset(zone_id) or is_below_one_day:
        return add_microseconds(timestamp, microseconds)

    def add_parts(start: Expression, duration: Expression) -> Expression:
        whole_days = build_call("days", f"{{0}} - {{0}} % {MICROS_PER_DAY}", [duration], LONG)
        remainder = build_call("remainder", f"{{0}} % {MICROS_PER_DAY}", [duration], LONG)
        return add_microseconds(change_local_time(PLUS_MICROSECONDS, start, whole_days, zone_id), remainder)

    return share_operands([timestamp, microseconds], add_parts)


def add_calendar_interval(timestamp: Expression, interval: Expression, zone_id: str) -> Expression:
    if timestamp.data_type != TIMESTAMP or has_fixed_offset(zone_id):
        return change_local_time("{0} + {1}", timestamp, interval, zone_id)

    def add_parts(start: Expression, value: Expression) -> Expression:
        start = add_months(start, build_call("months", format_months("{0}"), [value], INT), zone_id)
        start = change_local_time("{0} + to_days(day({1}))", start, value, zone_id)
        return add_microseconds(start, build_call("microseconds", format_microseconds("{0}"), [value], LONG))

    return share_operands([timestamp, interval], add_parts)


def change_local_time(template: str, start: Expression, operand: Expression, zone_id: str) -> Expression:
    """Apply `template` to the local time of `start` and to `operand`. An overlap retains the offset."""
    if start.data_type != TIMESTAMP:
        return build_call("timestampadd", template, [start, operand], start.data_type)
    if has_fixed_offset(zone_id):
        return build_instant(
            change_local_time(template, build_local_time(start, zone_id), operand, zone_id), zone_id
        )

    def select_instant(same_offset: Expression, target: Expression) -> Expression:
        arguments = [
            build_local_time(same_offset, zone_id),
            target,
            same_offset,
            build_instant(target, zone_id),
        ]
        return build_call("instant", "CASE WHEN {0} = {1} THEN {2} ELSE {3} END", arguments, TIMESTAMP)

    def build_result(instant: Expression, local_time: Expression, value: Expression) -> Expression:
        target = build_call("timestampadd", template, [local_time, value], TIMESTAMP_NTZ)
        same_offset = add_microseconds(instant, build_local_difference(target, local_time, zone_id, LONG))
        return share_operands([same_offset, target], select_instant)

    return share_operands(
        [start, operand],
        lambda instant, value: share_operands(
            [instant, build_local_time(instant, zone_id), value], build_result
        ),
    )


def build_local_difference(
    end: Expression, start: Expression, zone_id: str, data_type: DataType
) -> Expression:
    """Return the microseconds between the local times of two timestamps."""
    operands = [
        build_local_time(part, zone_id) if part.data_type == TIMESTAMP else part for part in (end, start)
    ]
    return build_call("-", "epoch_us({0}) - epoch_us({1})", operands, data_type)
