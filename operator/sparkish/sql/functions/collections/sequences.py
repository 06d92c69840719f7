"""`sequence` of integers, dates and timestamps."""

from pyspark.sql.types import (
    ArrayType,
    CalendarIntervalType,
    DayTimeIntervalType,
    IntegralType,
    YearMonthIntervalType,
)

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import cast_to_common_type
from sparkish.sql.functions.collections.arrays import LENGTH_ERROR, MAX_ARRAY_LENGTH
from sparkish.sql.functions.datetime.intervals import format_microseconds, format_months
from sparkish.sql.functions.datetime.zones import build_instant, build_local_time
from sparkish.sql.functions.lowering import (
    build_element_lambda,
    format_error,
    number_placeholders,
    share_operands,
)
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_engine_cast
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DATE, INT, LONG, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import MICROS_PER_DAY

# No month is shorter, so this bounds the number of steps.
_MONTH_MICROSECONDS = 28 * MICROS_PER_DAY
_BOUNDARY_ERROR = format_error(
    "INVALID_SEQUENCE_BOUNDARIES", "The step of `sequence` does not lead from its start to its stop."
)
_DATE_STEP_ERROR = format_error(
    "INVALID_SEQUENCE_STEP", "A `sequence` of dates needs a step of a day or more."
)

# The number of steps that fit between the integers `{0}` and `{1}`, for the step `{2}`.
_STEP_COUNT = (
    "CASE WHEN {0} IS NULL OR {1} IS NULL OR {2} IS NULL THEN NULL WHEN {0} = {1} THEN 0 "
    f"WHEN {{2}} = 0 OR ({{0}} < {{1}}) <> ({{2}} > 0) THEN {_BOUNDARY_ERROR} "
    f"WHEN (CAST({{1}} AS HUGEINT) - {{0}}) // {{2}} >= {MAX_ARRAY_LENGTH} THEN {LENGTH_ERROR} "
    "ELSE (CAST({1} AS HUGEINT) - {0}) // {2} END"
)
# Element `i`, in microseconds. Months and days are added to the local time, and the rest to the instant.
_INSTANT = (
    "CASE WHEN i = 0 OR ({months} = 0 AND {days} = 0) THEN {start} ELSE epoch_us(invoke({to_instant}, "
    "{local_start} + to_months(CAST(i * {months} AS INTEGER)) + to_days(CAST(i * {days} AS INTEGER)))) END "
    "+ i * {microseconds}"
)
# A change of the zone's offset can allow one more step.
_CANDIDATES = f"list_transform(range({{step_count}} + 1 + abs(sign({{step_size}}))), lambda i: {_INSTANT})"
_INSTANTS = f"list_filter({_CANDIDATES}, lambda t: sign({{stop}} - t) * sign({{step_size}}) >= 0)"
_DATETIMES = f"list_transform({_INSTANTS}, lambda t: make_timestamp(t))"
_DATES = (
    "CASE WHEN {months} = 0 AND {days} = 0 AND {start} IS NOT NULL AND {stop} IS NOT NULL "
    f"THEN {_DATE_STEP_ERROR} ELSE {_DATETIMES} END"
)
# The months, the days and the remaining microseconds of the step `{0}`, by the class of its type.
_STEP_PARTS = {
    YearMonthIntervalType: ("{0}", "0", "0"),
    DayTimeIntervalType: ("0", f"{{0}} // {MICROS_PER_DAY}", f"{{0}} % {MICROS_PER_DAY}"),
    CalendarIntervalType: (format_months("{0}"), "day({0})", format_microseconds("{0}")),
}


@register("sequence", arity=(2, 3))
def resolve_sequence(call: CallSite) -> Expression:
    has_interval = type(call.arguments[-1].data_type) in _STEP_PARTS
    operands = cast_to_common_type(call.arguments[: 2 if has_interval else 3], call.settings)
    data_type = operands[0].data_type if operands else None
    if operands and isinstance(data_type, IntegralType) and not has_interval:
        return share_operands(operands, lambda *shared: _build_integers(call, *shared))
    if not operands or data_type not in (DATE, TIMESTAMP, TIMESTAMP_NTZ) or len(operands) == 3:
        call.reject(
            "SEQUENCE_WRONG_INPUT_TYPES", "it takes integers, or two dates or timestamps and an interval"
        )
    return share_operands(operands + call.arguments[2:], lambda *shared: _build_datetimes(call, *shared))


def _build_integers(
    call: CallSite, start: Expression, stop: Expression, step: Expression | None = None
) -> Expression:
    step = step or call.build("CASE WHEN {0} <= {1} THEN 1 ELSE -1 END", [start, stop], INT)
    step_count = call.build(_STEP_COUNT, [start, stop, step], LONG)
    template = "CASE WHEN {3} = 0 THEN [{0}] WHEN {3} > 0 THEN generate_series({0}, {1}, {2}) END"
    return call.build(template, [start, stop, step, step_count], ArrayType(start.data_type, False))


def _build_datetimes(
    call: CallSite, start: Expression, stop: Expression, step: Expression | None = None
) -> Expression:
    """Return `start + i * step` for each `i` that does not pass `stop`."""
    if step is None:
        template = f"CASE WHEN {{0}} <= {{1}} THEN 1 ELSE -1 END * {MICROS_PER_DAY}"
        step = call.build(template, [start, stop], DayTimeIntervalType())
    months, days, microseconds = (
        call.build(part, [step], LONG) for part in _STEP_PARTS[type(step.data_type)]
    )
    template = f"{{0}} * {_MONTH_MICROSECONDS} + {{1}} * {MICROS_PER_DAY} + {{2}}"
    step_size = call.build(template, [months, days, microseconds], LONG)
    start_instant, stop_instant = (call.build("epoch_us({0})", [bound], LONG) for bound in (start, stop))
    zone = call.settings.time_zone if start.data_type == TIMESTAMP else "UTC"
    template, operands = number_placeholders(
        _DATES if start.data_type == DATE else _DATETIMES,
        start=start_instant,
        stop=stop_instant,
        months=months,
        days=days,
        microseconds=microseconds,
        step_size=step_size,
        step_count=call.build(_STEP_COUNT, [start_instant, stop_instant, step_size], LONG),
        local_start=build_local_time(build_engine_cast(start, TIMESTAMP), zone),
        to_instant=build_element_lambda(TIMESTAMP_NTZ, False, lambda time: build_instant(time, zone)),
    )
    is_nullable = start.is_nullable or stop.is_nullable or step.is_nullable
    return call.build(template, operands, ArrayType(start.data_type, False), is_nullable)
