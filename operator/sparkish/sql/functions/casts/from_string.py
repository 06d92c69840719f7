"""Casts from strings. DuckDB converts only the text whose meaning is the same in Spark's grammar."""

import decimal

from pyspark.sql import types
from pyspark.sql.types import DataType

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.casts.datetime_text import parse_date, parse_timestamp
from sparkish.sql.functions.casts.failures import INVALID_INPUT, OUT_OF_RANGE, check_cast
from sparkish.sql.functions.casts.interval_text import parse_interval
from sparkish.sql.functions.casts.numbers import cast_number
from sparkish.sql.functions.casts.rules import CastMode
from sparkish.sql.functions.datetime.zones import build_instant
from sparkish.sql.functions.java_strings import JAVA_WHITESPACE
from sparkish.sql.functions.lowering import build_row_fallback, share_operands
from sparkish.sql.logical.builders import build_call
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import DATE, DOUBLE, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.engine import format_engine_type
from sparkish.sql.types.numbers import round_decimal

# Spark trims these from integers, booleans and dates. Java trims all but DEL from other numbers.
_PADDING = r"[\x00-\x20\x7f]*"
_JAVA_PADDING = r"[\x00-\x20]*"
_FIXED_POINT = r"[+-]?(?:\d+\.?\d*|\.\d+)"
_NUMBER = rf"{_FIXED_POINT}(?:[eE][+-]?\d+)?"
_HEXADECIMAL_NUMBER = r"[+-]?0[xX](?:[[:xdigit:]]+\.?[[:xdigit:]]*|\.[[:xdigit:]]+)[pP][+-]?\d+"
_ISO_DATE = r"\d\d\d\d-\d\d-\d\d"
_ISO_TIME = r"[ T](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?"
_ISO_OFFSET = r"(?:Z|[+-](?:0\d|1[0-7]):[0-5]\d)"


def cast_from_string(operand: Expression, target: DataType, mode: CastMode, time_zone: str) -> Expression:
    if isinstance(target, types.BinaryType):
        return build_call("cast", "encode({0})", [operand], target)
    if isinstance(target, types.AnsiIntervalType):
        return build_row_fallback(parse_interval, [operand], target, target, mode != "try")
    if isinstance(target, types.DecimalType):
        return share_operands([operand], lambda text: _parse_decimal(text, target, mode))

    def build_checked(text: Expression) -> Expression:
        return check_cast(_parse_or_null(text, target, mode, time_zone), text, mode, INVALID_INPUT)

    return share_operands([operand], build_checked)


def _parse_or_null(text: Expression, target: DataType, mode: CastMode, time_zone: str) -> Expression:
    match target:
        case types.BooleanType():
            template = (
                f"CASE WHEN {_format_match(f'(?i){_PADDING}(?:t|true|y|yes|1){_PADDING}')} THEN true "
                f"WHEN {_format_match(f'(?i){_PADDING}(?:f|false|n|no|0){_PADDING}')} THEN false END"
            )
            return build_call("cast", template, [text], target)
        case types.IntegralType():
            return build_call("cast", _format_integer_template(target, mode), [text], target)
        case types.FloatType() | types.DoubleType():
            return _parse_floating(text, target)
        case types.DateType():
            return _parse_date(text)
        case types.DatetimeType():
            return _parse_timestamp(text, time_zone if target == TIMESTAMP else None)
    raise UnsupportedError(f"A cast from STRING to {format_type(target)} is not supported.")


def _format_match(pattern: str) -> str:
    return f"regexp_full_match({{0}}, '{pattern}')"


def _format_group(pattern: str) -> str:
    """Return a template for the first group of `pattern`, or an empty string if the text does not match."""
    return f"regexp_extract({{0}}, '^{pattern}$', 1)"


def _format_integer_template(target: DataType, mode: CastMode) -> str:
    engine_type = format_engine_type(target)
    # The legacy grammar ignores a fraction, and needs no digit if there is a decimal point.
    fraction = r"(?:\.\d*)?" if mode == "legacy" else ""
    digits = _format_group(rf"{_PADDING}([+-]?\d+){fraction}{_PADDING}")
    branches = "WHEN " + _format_match(r"-?\d+") + f" THEN TRY_CAST({{0}} AS {engine_type})"
    if mode == "legacy":
        branches += " WHEN " + _format_match(rf"{_PADDING}[+-]?\.\d*{_PADDING}") + " THEN 0"
    return f"CASE {branches} ELSE TRY_CAST({digits} AS {engine_type}) END"


def _parse_floating(text: Expression, target: DataType) -> Expression:
    engine_type = format_engine_type(target)
    special = _format_group(rf"{_JAVA_PADDING}([+-]?NaN|(?i:nan|[+-]?inf|[+-]?infinity)){_JAVA_PADDING}")
    number = _format_group(rf"{_JAVA_PADDING}({_NUMBER})[fFdD]?{_JAVA_PADDING}")
    template = (
        f"CASE WHEN {_format_match(_NUMBER)} THEN CAST({{0}} AS {engine_type}) "
        f"WHEN {_format_match(f'{_JAVA_PADDING}{_HEXADECIMAL_NUMBER}[fFdD]?{_JAVA_PADDING}')} THEN {{1}} "
        f"ELSE TRY_CAST({number} || {special} AS {engine_type}) END"
    )
    hexadecimal = cast_number(build_row_fallback(_parse_hexadecimal_double, [text], DOUBLE), target, "legacy")
    return build_call("cast", template, [text, hexadecimal], target)


def _parse_hexadecimal_double(text: str) -> float:
    text = text.strip(JAVA_WHITESPACE).rstrip("fFdD")
    try:
        return float.fromhex(text)
    except OverflowError:
        return float("-inf" if text.startswith("-") else "inf")


def _parse_decimal(text: Expression, target: types.DecimalType, mode: CastMode) -> Expression:
    # Java accepts the digits of every script.
    is_number = _format_match(_JAVA_PADDING + _NUMBER.replace(r"\d", r"\p{{Nd}}") + _JAVA_PADDING)
    template = (
        f"CASE WHEN {_format_match(_FIXED_POINT)} THEN TRY_CAST({{0}} AS {format_engine_type(target)}) "
        f"WHEN {is_number} THEN {{1}} END"
    )
    fallback = build_row_fallback(_parse_decimal_text, [text], target, target.precision, target.scale)
    result = build_call("cast", template, [text, fallback], target)
    if mode != "ansi":
        return result
    null = build_call("cast", "NULL", [], target)
    errors = [check_cast(null, text, mode, condition) for condition in (OUT_OF_RANGE, INVALID_INPUT)]
    template = f"COALESCE({{1}}, CASE WHEN {is_number} THEN {{2}} ELSE {{3}} END)"
    return build_call("cast", template, [text, result, *errors], target)


def _parse_decimal_text(precision: int, scale: int, text: str) -> decimal.Decimal | None:
    value = decimal.Decimal(text.strip(JAVA_WHITESPACE), decimal.Context(traps=[]))
    return round_decimal(value, precision, scale)


def _parse_date(text: Expression) -> Expression:
    template = (
        f"CASE WHEN {_format_match(_ISO_DATE)} THEN TRY_CAST({{0}} AS DATE) "
        f"WHEN {_format_match(_ISO_DATE + '[ T].*')} THEN TRY_CAST({{0}}[:10] AS DATE) "
        rf"WHEN regexp_matches({{0}}, '^{_PADDING}[+-]?\d\d\d\d') THEN {{1}} END"
    )
    return build_call("cast", template, [text, build_row_fallback(parse_date, [text], DATE)], DATE)


def _parse_timestamp(text: Expression, time_zone: str | None) -> Expression:
    """`time_zone` is None for a timestamp without a zone."""
    target = TIMESTAMP_NTZ if time_zone is None else TIMESTAMP
    local_time = build_call("cast", "TRY_CAST({0} AS TIMESTAMP)", [text], TIMESTAMP_NTZ)
    template = f"CASE WHEN {_format_match(f'{_ISO_DATE}(?:{_ISO_TIME})?')} THEN {{1}} "
    if time_zone is not None:
        instant = "make_timestamp(epoch_us(TRY_CAST({0} AS TIMESTAMPTZ)))"
        template += f"WHEN {_format_match(_ISO_DATE + _ISO_TIME + _ISO_OFFSET)} THEN {instant} "
    template += rf"WHEN regexp_matches({{0}}, '^{_PADDING}[T+-]?\d') THEN {{2}} END"
    common = local_time if time_zone is None else build_instant(local_time, time_zone)
    fallback = build_row_fallback(parse_timestamp, [text], target, time_zone)
    return build_call("cast", template, [text, common, fallback], target)
