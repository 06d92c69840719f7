"""Parses the text of atomic values as Spark's CSV and JSON readers do: one at a time, or a whole array."""

import array
import functools
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.codegen.evaluation import evaluate_plan
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.execution.values import build_array
from sparkish.sql.functions.casts.datetime_text import parse_date, parse_timestamp
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.interval_text import parse_interval
from sparkish.sql.functions.datetime.formats.legacy_parsing import compile_legacy_pattern
from sparkish.sql.functions.datetime.patterns import ParseOptions, build_parse, parse_text
from sparkish.sql.functions.datetime.zone_rules import parse_zone
from sparkish.sql.functions.java_strings import JAVA_WHITESPACE
from sparkish.sql.functions.records.arrays import get_string_bytes, interleave
from sparkish.sql.functions.records.settings import ValueSettings
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.logical.expressions import create_alias
from sparkish.sql.logical.plan import Project
from sparkish.sql.logical.source import build_scan
from sparkish.sql.types.constants import BINARY, DATE, FLOAT, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.numbers import get_integer_range, is_floating

# Returns a value as in `Literal`, or None if the text is malformed.
ValueParser = Callable[[str], Any]

DECIMAL_PATTERN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_INTEGER_PATTERN = re.compile(r"[+-]?\d{1,1000}")
_DOUBLE_PATTERN = re.compile(rf"({DECIMAL_PATTERN.pattern})[dDfF]?|([+-]?(?:NaN|Infinity))")
_HEXADECIMAL_PATTERN = re.compile(r"([+-]?0[xX][0-9a-fA-F.]+[pP][+-]?[0-9]+)[dDfF]?")
_BOOLEANS = {"true": True, "false": False}
# Up to this many values, Python is faster than starting a query.
_MAX_PYTHON_VALUES = 256


@functools.lru_cache(maxsize=1024)
def build_value_parser(data_type: types.DataType, settings: ValueSettings) -> ValueParser:
    match data_type:
        case types.StringType():
            return str
        case types.BinaryType():
            return str.encode
        case types.BooleanType():
            return lambda text: _BOOLEANS.get(text.lower())
        case types.IntegralType():
            return functools.partial(_parse_integer, *get_integer_range(data_type))
        case types.FloatType() | types.DoubleType():
            values = float("nan"), float("inf"), float("-inf")
            specials = dict(zip(settings.special_numbers, values, strict=True))
            parse = _parse_float if data_type == FLOAT else _parse_double
            return lambda text: specials[text] if text in specials else parse(text)
        case types.DecimalType():
            return functools.partial(_parse_grouped_decimal, data_type.precision, data_type.scale)
        case types.DateType() | types.TimestampType() | types.TimestampNTZType():
            return _build_temporal_parser(data_type, settings)
        case types.YearMonthIntervalType() | types.DayTimeIntervalType():
            return functools.partial(parse_interval, data_type, False)
        case types.NullType():
            return lambda text: None
    raise UnsupportedError(f"Parsing {data_type.simpleString()} values from CSV or JSON is not supported.")


def parse_values(strings: pa.Array, data_type: types.DataType, settings: ValueSettings) -> pa.Array:
    """Return `build_value_parser` applied to each of `strings`, in the engine representation."""
    if data_type in (STRING, BINARY):
        return strings.cast(build_engine_arrow_type(data_type))
    with suppress(pa.ArrowInvalid):
        if (values := _cast_all_values(strings, data_type, settings)) is not None:
            return values
    if isinstance(data_type, types.DatetimeType) and len(strings) > _MAX_PYTHON_VALUES:
        return _evaluate_temporal_values(strings, data_type, settings)
    pattern = _format_common_pattern(data_type)
    if pattern is None or _has_numeric_specials(settings):
        return _parse_distinct_values(strings, data_type, settings)
    is_common = pc.match_substring_regex(strings, pattern).fill_null(True)
    if not is_common.false_count:
        return strings.cast(build_engine_arrow_type(data_type))
    return interleave(
        is_common,
        strings.filter(is_common).cast(build_engine_arrow_type(data_type)),
        _parse_distinct_values(strings.filter(pc.invert(is_common)), data_type, settings),
    )


def check_patterns(data_type: types.DataType, settings: ValueSettings) -> None:
    """Raise if the datetime pattern of `data_type` is invalid, or if the type cannot be parsed."""
    build_value_parser(data_type, settings)
    if pattern := get_pattern(data_type, settings):
        build_parse(build_literal(None, STRING), pattern, data_type, settings.build_sql_settings(), False)


def get_pattern(data_type: types.DataType, settings: ValueSettings) -> str | None:
    patterns: dict[types.DataType, str | None] = {
        DATE: settings.date_pattern,
        TIMESTAMP: settings.timestamp_pattern,
        TIMESTAMP_NTZ: settings.local_timestamp_pattern,
    }
    return patterns.get(data_type)


def _parse_integer(minimum: int, maximum: int, text: str) -> int | None:
    return value if _INTEGER_PATTERN.fullmatch(text) and minimum <= (value := int(text)) <= maximum else None


def _parse_double(text: str) -> float | None:
    text = text.strip(JAVA_WHITESPACE)
    if match := _DOUBLE_PATTERN.fullmatch(text):
        return float(match[1] or match[2])
    with suppress(ValueError, OverflowError):
        return float.fromhex(match[1]) if (match := _HEXADECIMAL_PATTERN.fullmatch(text)) else None
    return None


def _parse_float(text: str) -> float | None:
    value = _parse_double(text)
    return None if value is None else array.array("f", [value])[0]


def _parse_grouped_decimal(precision: int, scale: int, text: str) -> Decimal | None:
    text = text.replace(",", "")
    if not DECIMAL_PATTERN.fullmatch(text):
        return None
    context = Context(precision, ROUND_HALF_UP, traps=[])
    value = Decimal(text, context).quantize(Decimal(f"1e-{scale}"), context=context)
    return value if value.is_finite() else None


def _build_temporal_parser(data_type: types.DataType, settings: ValueSettings) -> ValueParser:
    zone = settings.time_zone if data_type == TIMESTAMP else None
    cast = parse_date if data_type == DATE else functools.partial(parse_timestamp, zone)
    pattern = get_pattern(data_type, settings)
    if pattern is None:
        return _parse_local_timestamp if data_type == TIMESTAMP_NTZ else cast
    if data_type == TIMESTAMP_NTZ:
        # This type has neither a legacy parser nor a fallback.
        return functools.partial(parse_text, ParseOptions(None, "CORRECTED", False, False), pattern=pattern)
    options = ParseOptions(zone or "UTC", settings.time_parser_policy, False, data_type == DATE)
    parse_pattern = _parse_legacy_text if options.policy == "LEGACY" else parse_text

    def parse_value(text: str) -> int | None:
        value = parse_pattern(options, text, pattern)
        return cast(text) if value is None and settings.falls_back_to_cast else value

    return parse_value


def _parse_legacy_text(options: ParseOptions, text: str, pattern: str) -> int | None:
    """Parse as the legacy parser of CSV and JSON does, but raise where it would normalize a field.

    Unlike that of `to_timestamp`, it is lenient, and the number of letters `S` sets the unit of a fraction.
    """
    regex, fields = compile_legacy_pattern(pattern)
    if any(field.letter == "Z" and field.width == 2 for field in fields):
        raise UnsupportedError(f"Legacy parsing of `ZZ` in {pattern!r} is not supported. Use `Z` or `XXX`.")
    if not (match := regex.match(text)):
        return None
    whole_seconds_text, microseconds, has_ambiguous_year = text, 0, False
    for index, field in enumerate(fields, 1):
        digits = match[index].lstrip()
        if field.letter == "S":
            whole_seconds_text = (
                text[: match.start(index)] + "0" * len(match[index]) + text[match.end(index) :]
            )
            microseconds = 0 if options.returns_date else int(digits) * 10**6 // 10**field.width
        elif field.letter == "y" and field.width <= 2:
            has_ambiguous_year = len(digits) != 2 and int(digits) < 100
    value = None if has_ambiguous_year else parse_text(options, whole_seconds_text, pattern)
    if value is None:
        raise UnsupportedError(
            f"{text!r} has a field that is out of range for the pattern {pattern!r}. With "
            "spark.sql.legacy.timeParserPolicy=LEGACY, Spark reads it as another date, which is not "
            "supported. Set the policy to CORRECTED to treat it as malformed."
        )
    return value + microseconds


def _parse_local_timestamp(text: str) -> int | None:
    """Unlike a cast, reject text with a zone, which is the text whose instant no default zone changes."""
    return (
        parse_timestamp(None, text) if parse_timestamp("UTC", text) != parse_timestamp("+01", text) else None
    )


def _cast_all_values(
    strings: pa.Array, data_type: types.DataType, settings: ValueSettings
) -> pa.Array | None:
    """Return Arrow's cast if it is known to agree with Spark. It raises `ArrowInvalid` for other text."""
    arrow_type = build_engine_arrow_type(data_type)
    if isinstance(data_type, types.IntegralType):
        data = get_string_bytes(strings)
        return None if b"x" in data or b"X" in data else strings.cast(arrow_type)
    if is_floating(data_type) and not _has_numeric_specials(settings):
        values = strings.cast(arrow_type)
        return None if pc.is_finite(values).false_count else values
    if data_type == DATE and settings.date_pattern in (None, "yyyy-MM-dd"):
        return strings.cast(arrow_type)
    if isinstance(data_type, types.DatetimeType) and not get_pattern(data_type, settings):
        first_text = next((scalar.as_py() for scalar in strings if scalar.is_valid), "")
        if data_type == TIMESTAMP and re.search(r":.*[Z+-]", first_text):
            # Spark accepts an offset only after the seconds.
            has_seconds = pc.match_substring_regex(strings, "^.{13}:..:")
            return (
                None if has_seconds.false_count else strings.cast(pa.timestamp("us", "UTC")).view(arrow_type)
            )
        if data_type == TIMESTAMP_NTZ or parse_zone(settings.time_zone) == 0:
            return strings.cast(arrow_type)
    return None


def _has_numeric_specials(settings: ValueSettings) -> bool:
    return any(DECIMAL_PATTERN.fullmatch(text) for text in settings.special_numbers)


def _format_common_pattern(data_type: types.DataType) -> str | None:
    """Return a regular expression for text that Arrow's cast parses as Spark does."""
    match data_type:
        case types.IntegralType():
            return f"^-?[0-9]{{1,{len(str(get_integer_range(data_type)[1])) - 1}}}$"
        case types.FloatType() | types.DoubleType():
            return r"^-?[0-9]{1,20}(\.[0-9]{1,20})?([eE][+-]?[0-9])?$"
        case types.DecimalType():
            digit_count = data_type.precision - data_type.scale
            fraction = rf"(\.[0-9]{{1,{data_type.scale}}})?" if data_type.scale else ""
            return f"^-?{f'[0-9]{{1,{digit_count}}}' if digit_count else '0'}{fraction}$"
    return None


def _parse_distinct_values(strings: pa.Array, data_type: types.DataType, settings: ValueSettings) -> pa.Array:
    parse, encoded = build_value_parser(data_type, settings), strings.dictionary_encode()
    values = [parse(text) for text in encoded.dictionary.to_pylist()]
    return build_array(values, build_engine_arrow_type(data_type)).take(encoded.indices)


def _evaluate_temporal_values(
    strings: pa.Array, data_type: types.DataType, settings: ValueSettings
) -> pa.Array:
    """Parse dates or timestamps with the expressions of `to_timestamp` and of casts."""
    pattern, sql_settings = get_pattern(data_type, settings), settings.build_sql_settings()
    if settings.time_parser_policy == "LEGACY" or (data_type == TIMESTAMP_NTZ and not pattern):
        return _parse_distinct_values(strings, data_type, settings)
    scan = build_scan(TableSource(pa.table({"c0": strings}), types.StructType().add("text", STRING)))
    value = cast = build_cast(scan.output[0], data_type, sql_settings, "try")
    if pattern:
        value = build_parse(scan.output[0], pattern, data_type, sql_settings, fails_on_error=False)
        if settings.falls_back_to_cast and data_type != TIMESTAMP_NTZ:
            value = build_call("coalesce", "coalesce({0}, {1})", [value, cast], data_type)
    return evaluate_plan(Project(scan, (create_alias(value, "value"),))).column(0).combine_chunks()
