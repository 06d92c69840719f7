"""Functions that convert dates and timestamps to and from text, epoch counts and other time zones."""

from pyspark.sql import types

from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.casts.coercion import format_expected_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.datetime.current import CURRENT_TIMESTAMP
from sparkish.sql.functions.datetime.patterns import build_format, build_parse, is_zone_independent
from sparkish.sql.functions.datetime.zones import build_instant, build_local_time
from sparkish.sql.functions.lowering import format_error, set_nullability
from sparkish.sql.functions.registry import register
from sparkish.sql.logical.builders import build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DATE, INT, LONG, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import MICROS_PER_MILLISECOND, MICROS_PER_SECOND

_DEFAULT_PATTERN = "yyyy-MM-dd HH:mm:ss"
_PARSEABLE_TYPES = (STRING, DATE, TIMESTAMP, TIMESTAMP_NTZ)
_PARSED_TYPES = {
    "to_date": DATE,
    "try_to_date": DATE,
    "to_timestamp": TIMESTAMP,
    "try_to_timestamp": TIMESTAMP,
    "to_timestamp_ltz": TIMESTAMP,
    "to_timestamp_ntz": TIMESTAMP_NTZ,
}
_MICROS_PER_UNIT = {"seconds": MICROS_PER_SECOND, "millis": MICROS_PER_MILLISECOND, "micros": 1}


@register(*_PARSED_TYPES, arity=(1, 2))
def resolve_to_datetime(call: CallSite) -> Expression:
    data_type, is_try = _PARSED_TYPES[call.name], call.is_try
    if len(call.arguments) == 2:
        return _parse_argument(call, data_type, call.settings.is_ansi and not is_try)
    source = call.arguments[0]
    if data_type != TIMESTAMP or not isinstance(source.data_type, types.NumericType):
        source = call.coerce_argument(0, _PARSEABLE_TYPES)
    return build_cast(source, data_type, call.settings, "legacy" if is_try else None)


@register("unix_timestamp", arity=(0, 2))
@register("to_unix_timestamp", arity=(1, 2))
def resolve_unix_timestamp(call: CallSite) -> Expression:
    if not call.arguments:
        call.add_default(CURRENT_TIMESTAMP, "current_timestamp()")
    _add_default_pattern(call)
    timestamp = _parse_argument(call, TIMESTAMP, call.settings.is_ansi)
    return call.build(f"epoch_us({{0}}) // {MICROS_PER_SECOND}", [timestamp], LONG)


@register("from_unixtime", arity=(1, 2))
def resolve_from_unixtime(call: CallSite) -> Expression:
    _add_default_pattern(call)
    seconds, pattern = call.coerce(LONG, STRING)
    timestamp = call.build(f"make_timestamp({{0}} * {MICROS_PER_SECOND})", [seconds], TIMESTAMP)
    return set_nullability(build_format(timestamp, pattern, call.settings), True)


@register("date_format", arity=2)
def resolve_date_format(call: CallSite) -> Expression:
    timestamp, pattern = call.coerce(TIMESTAMP, STRING)
    if call.arguments[0].data_type == DATE and is_zone_independent(pattern, call.settings):
        return build_format(call.arguments[0], pattern, call.settings)
    return build_format(timestamp, pattern, call.settings)


@register("unix_date", arity=1)
def resolve_unix_date(call: CallSite) -> Expression:
    return call.build("{0} - DATE '1970-01-01'", [_require_type(call, DATE)], INT)


@register("date_from_unix_date", arity=1)
def resolve_date_from_unix_date(call: CallSite) -> Expression:
    return call.build("DATE '1970-01-01' + {0}", call.coerce(INT), DATE)


@register("unix_seconds", "unix_millis", "unix_micros", arity=1)
def resolve_epoch_count(call: CallSite) -> Expression:
    divisor = _MICROS_PER_UNIT[call.name.removeprefix("unix_")]
    # DuckDB's `//` truncates, and Spark rounds down.
    template = f"epoch_us({{0}}) // {divisor} - CAST(epoch_us({{0}}) % {divisor} < 0 AS INTEGER)"
    return call.build(
        "epoch_us({0})" if divisor == 1 else template, [_require_type(call, TIMESTAMP, TIMESTAMP_NTZ)], LONG
    )


@register("timestamp_seconds", "timestamp_millis", "timestamp_micros", arity=1)
def resolve_timestamp_from_count(call: CallSite) -> Expression:
    factor = _MICROS_PER_UNIT[call.name.removeprefix("timestamp_")]
    count = call.coerce_argument(0, types.NumericType if factor == MICROS_PER_SECOND else types.IntegralType)
    if isinstance(count.data_type, types.IntegralType):
        return call.build(f"make_timestamp(CAST({{0}} AS BIGINT) * {factor})", [count], TIMESTAMP)
    if isinstance(count.data_type, types.DecimalType):
        error = format_error("ARITHMETIC_OVERFLOW", "The value {0} has a fraction of a microsecond.")
        microseconds = f"CAST(CAST({{0}} AS DECIMAL(30, 6)) * {factor} AS BIGINT)"
        template = f"CASE WHEN {{0}} <> trunc({{0}}, 6) THEN {error} ELSE make_timestamp({microseconds}) END"
        return call.build(template, [count], TIMESTAMP)
    microseconds = "CAST(trunc(CAST({0} AS DOUBLE) * 1e6) AS BIGINT)"
    return call.build(
        f"CASE WHEN isfinite({{0}}) THEN make_timestamp({microseconds}) END", [count], TIMESTAMP, True
    )


@register("from_utc_timestamp", arity=2)
def resolve_from_utc_timestamp(call: CallSite) -> Expression:
    timestamp, zone = call.coerce(TIMESTAMP, STRING)
    return build_engine_cast(build_local_time(timestamp, zone), TIMESTAMP)


@register("to_utc_timestamp", arity=2)
def resolve_to_utc_timestamp(call: CallSite) -> Expression:
    timestamp, zone = call.coerce(TIMESTAMP, STRING)
    return build_instant(timestamp, zone)


@register("convert_timezone", arity=(2, 3))
def resolve_convert_timezone(call: CallSite) -> Expression:
    if len(call.arguments) == 2:
        call.arguments.insert(0, build_literal(call.settings.time_zone, STRING))
        call.argument_names.insert(0, "current_timezone()")
    source_zone, target_zone, local_time = call.coerce(STRING, STRING, TIMESTAMP_NTZ)
    return build_local_time(build_instant(local_time, source_zone), target_zone)


def _add_default_pattern(call: CallSite) -> None:
    if len(call.arguments) == 1:
        call.add_default(build_literal(_DEFAULT_PATTERN, STRING), _DEFAULT_PATTERN)


def _parse_argument(call: CallSite, data_type: types.DataType, fails_on_error: bool) -> Expression:
    """Parse the first argument with the pattern in the second. A date or a timestamp needs no pattern."""
    source, pattern = call.coerce(_PARSEABLE_TYPES, STRING)
    if source.data_type == STRING:
        return build_parse(source, pattern, data_type, call.settings, fails_on_error)
    if source.data_type != DATE:
        # Spark keeps the microseconds of either timestamp type.
        source = build_engine_cast(source, TIMESTAMP if data_type == DATE else data_type)
    elif data_type == TIMESTAMP_NTZ:
        source = build_engine_cast(build_cast(source, TIMESTAMP, call.settings), data_type)
    is_nullable = source.is_nullable or pattern.is_nullable or not fails_on_error
    return set_nullability(build_cast(source, data_type, call.settings), is_nullable)


def _require_type(call: CallSite, *data_types: types.DataType) -> Expression:
    """Return the only argument, for which Spark allows no implicit cast other than that of a null."""
    if call.arguments[0].data_type not in (*data_types, types.NullType()):
        call.reject_argument(0, format_expected_type(data_types))
    return call.coerce_argument(0, data_types)
