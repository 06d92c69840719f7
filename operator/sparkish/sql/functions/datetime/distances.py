"""Functions that add calendar units to a date or a timestamp, or count the units between two."""

from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.datetime import shifts
from sparkish.sql.functions.datetime.formats.syntax import DAY_NAMES
from sparkish.sql.functions.datetime.zones import build_instant, build_local_time
from sparkish.sql.functions.lowering import format_error, share_operands
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import TRUE, build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.types.constants import (
    BOOLEAN,
    BYTE,
    DATE,
    DOUBLE,
    INT,
    LONG,
    NULL,
    SHORT,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
)
from sparkish.sql.types.time_units import (
    MICROS_PER_DAY,
    MICROS_PER_HOUR,
    MICROS_PER_MILLISECOND,
    MICROS_PER_MINUTE,
    MICROS_PER_SECOND,
    MICROS_PER_WEEK,
)

_MICROS_PER_UNIT = {
    "MICROSECOND": 1,
    "MILLISECOND": MICROS_PER_MILLISECOND,
    "SECOND": MICROS_PER_SECOND,
    "MINUTE": MICROS_PER_MINUTE,
    "HOUR": MICROS_PER_HOUR,
    "DAY": MICROS_PER_DAY,
    "WEEK": MICROS_PER_WEEK,
}
_MONTHS_PER_UNIT = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
_ISO_WEEKDAY = "CASE {} END".format(
    " ".join(
        f"WHEN upper({{0}}) IN ('{name[:2]}', '{name[:3]}', '{name}') THEN {number}"
        for number, name in enumerate(map(str.upper, DAY_NAMES), 1)
    )
)
# Java's `LocalDateTime.until` from `{0}` to `{1}`: an incomplete last day does not count.
# As in Java, a date is packed as 32 units per month, so the division drops an incomplete month.
_WHOLE_MONTHS = (
    "invoke(lambda end_date: "
    "((year(end_date) - year({0})) * 12 * 32 + (month(end_date) - month({0})) * 32 "
    "+ day(end_date) - day({0})) // 32, "
    "CAST({1} AS DATE) + CASE "
    "WHEN CAST({1} AS DATE) > CAST({0} AS DATE) AND CAST({1} AS TIME) < CAST({0} AS TIME) THEN -1 "
    "WHEN CAST({1} AS DATE) < CAST({0} AS DATE) AND CAST({1} AS TIME) > CAST({0} AS TIME) THEN 1 ELSE 0 END)"
)
# `{0}` and `{1}` are dates, and `{2}` and `{3}` the seconds since their starts. A month counts as 31 days.
_MONTHS_BETWEEN = (
    "(year({0}) - year({1})) * 12 + month({0}) - month({1}) + CASE "
    "WHEN day({0}) = day({1}) OR ({0} = last_day({0}) AND {1} = last_day({1})) THEN 0e0 "
    "ELSE ((day({0}) - day({1})) * 86400 + {2} - {3}) / (31 * 86400e0) END"
)


@register("date_add", "dateadd", "date_sub", arity=2)
def resolve_date_add(call: CallSite) -> Expression:
    start, day_count = call.coerce_argument(0, DATE), _coerce_day_count(call)
    if call.name == "dateadd":
        call.display_name = f"date_add({', '.join(call.argument_names)})"
    return shifts.add_days(start, day_count, "-" if call.name == "date_sub" else "+")


@register("datediff", "date_diff", arity=2)
def resolve_datediff(call: CallSite) -> Expression:
    return call.build("{0} - {1}", call.coerce(DATE), INT)


@register("add_months", arity=2)
def resolve_add_months(call: CallSite) -> Expression:
    start, month_count = call.coerce(DATE, INT)
    return shifts.add_months(start, month_count, call.settings.time_zone)


@register("last_day", arity=1)
def resolve_last_day(call: CallSite) -> Expression:
    return call.build("last_day({0})", call.coerce(DATE), DATE)


@register("next_day", arity=2)
def resolve_next_day(call: CallSite) -> Expression:
    start, name = call.coerce(DATE, STRING)
    weekday = call.build(_ISO_WEEKDAY, [name], INT, True)
    template = "{0} + CAST(({1} - isodow({0}) + 6) % 7 + 1 AS INTEGER)"
    if call.settings.is_ansi:
        error = format_error("ILLEGAL_DAY_OF_WEEK", "The text '{2}' is not the name of a day of the week.")
        is_invalid = "{1} IS NULL AND {0} IS NOT NULL AND {2} IS NOT NULL"
        template = f"CASE WHEN {is_invalid} THEN {error} ELSE {template} END"
    return call.build(template, [start, weekday, name], DATE)


@register("months_between", arity=(2, 3))
def resolve_months_between(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.add_default(TRUE, "true")
    end, start, is_rounded = call.coerce(TIMESTAMP, TIMESTAMP, BOOLEAN)

    def build_month_count(*timestamps: Expression) -> Expression:
        dates = [build_cast(timestamp, DATE, call.settings) for timestamp in timestamps]
        seconds = [
            call.build(
                f"(epoch_us({{0}}) - epoch_us({{1}})) // {MICROS_PER_SECOND}",
                [timestamp, build_instant(date, call.settings.time_zone)],
                LONG,
            )
            for timestamp, date in zip(timestamps, dates, strict=True)
        ]
        return call.build(_MONTHS_BETWEEN, [*dates, *seconds], DOUBLE)

    # Spark rounds to 8 digits with Java's `Math.round`.
    template = "CASE WHEN {1} THEN floor({0} * 1e8 + 0.5) / 1e8 WHEN NOT {1} THEN {0} END"
    return call.build(template, [share_operands([end, start], build_month_count), is_rounded], DOUBLE)


@register("timestampadd", arity=3)
def resolve_timestampadd(call: CallSite) -> Expression:
    unit, zone_id = _get_unit(call, {"DAYOFYEAR": "DAY"}), call.settings.time_zone
    quantity, start = call.coerce_argument(1, LONG), call.coerce_argument(2, (TIMESTAMP, TIMESTAMP_NTZ))
    if unit in _MONTHS_PER_UNIT:
        return shifts.add_months(
            start, call.build(f"{{0}} * {_MONTHS_PER_UNIT[unit]}", [quantity], INT), zone_id
        )
    microseconds = call.build(f"{{0}} * {_MICROS_PER_UNIT[unit]}", [quantity], LONG)
    if unit in ("DAY", "WEEK"):
        return shifts.add_duration(start, microseconds, zone_id)
    return shifts.add_microseconds(start, microseconds)


@register("timestampdiff", arity=3)
def resolve_timestampdiff(call: CallSite) -> Expression:
    unit = _get_unit(call, {})
    local_times = [
        build_local_time(call.coerce_argument(index, TIMESTAMP), call.settings.time_zone) for index in (1, 2)
    ]
    if unit in _MONTHS_PER_UNIT:
        return call.build(f"{_WHOLE_MONTHS} // {_MONTHS_PER_UNIT[unit]}", local_times, LONG)
    return call.build(f"(epoch_us({{1}}) - epoch_us({{0}})) // {_MICROS_PER_UNIT[unit]}", local_times, LONG)


def _coerce_day_count(call: CallSite) -> Expression:
    day_count = call.arguments[1]
    if day_count.data_type == STRING and call.settings.is_ansi:
        return build_cast(day_count, INT, call.settings)
    if day_count.data_type == STRING and is_constant(day_count):
        # Spark replaces the constant with its value, also in the output column's name. A null counts as 0.
        is_null = evaluate_constant(day_count) is None
        value = 0 if is_null else evaluate_constant(build_cast(day_count, INT, call.settings, "try"))
        if value is None:
            raise AnalysisError(
                "SECOND_FUNCTION_ARGUMENT_NOT_INTEGER",
                f"The second argument of `{call.name}` must be an integer.",
            )
        call.argument_names[1] = str(value)
        return build_literal(value, INT)
    if day_count.data_type not in (INT, SHORT, BYTE, NULL):
        call.reject_argument(1, "INT or SMALLINT or TINYINT")
    return build_engine_cast(day_count, INT)


def _get_unit(call: CallSite, aliases: dict[str, str]) -> str:
    name = str(call.get_constant(0, STRING))
    unit = aliases.get(name.upper(), name.upper())
    if unit not in _MICROS_PER_UNIT and unit not in _MONTHS_PER_UNIT:
        raise AnalysisError(
            "INVALID_PARAMETER_VALUE.DATETIME_UNIT",
            f"The unit of `{call.name}` is {name!r}; expected one of "
            f"{', '.join([*_MICROS_PER_UNIT, *_MONTHS_PER_UNIT])}.",
        )
    return unit
