"""Expressions that format and parse dates and timestamps with Spark's datetime patterns.

A pattern is a string, or a string expression. DuckDB handles common patterns and values, and Python the rest.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql.types import DataType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import EvaluationError
from sparkish.sql.functions.datetime.formats.formatting import format_timestamp
from sparkish.sql.functions.datetime.formats.legacy_parsing import compile_legacy_pattern, parse_legacy_fields
from sparkish.sql.functions.datetime.formats.parsing import (
    compile_pattern,
    format_necessary_regex,
    parse_fields,
)
from sparkish.sql.functions.datetime.formats.strftime import translate_for_formatting
from sparkish.sql.functions.datetime.formats.strptime import NativeParser, translate_for_parsing
from sparkish.sql.functions.datetime.formats.syntax import (
    Element,
    has_only_date_fields,
    is_legacy_pattern,
    parse_legacy_pattern,
    parse_pattern,
)
from sparkish.sql.functions.datetime.zone_rules import convert_to_instant, convert_to_local_time, parse_zone
from sparkish.sql.functions.datetime.zones import (
    build_instant,
    build_local_time,
    has_all_dates,
    has_fixed_offset,
)
from sparkish.sql.functions.lowering import (
    NULL_GUARD_TEMPLATE,
    build_row_fallback,
    set_nullability,
    share_operands,
)
from sparkish.sql.logical.builders import build_call, build_engine_cast, build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import DATE, INT, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.time_units import MICROS_PER_DAY, MICROS_PER_MINUTE

_POLICIES = ("CORRECTED", "EXCEPTION", "LEGACY")


class ParseOptions(NamedTuple):
    # None for a timestamp without a zone.
    zone_id: str | None
    policy: str
    fails_on_error: bool
    returns_date: bool


def build_format(expression: Expression, pattern: str | Expression, settings: SqlSettings) -> Expression:
    """Return a date or a timestamp as text. Only the type `TIMESTAMP` is converted to the session's zone."""
    zone_id = settings.time_zone if expression.data_type == TIMESTAMP else "UTC"
    is_legacy = _get_policy(settings) == "LEGACY"
    timestamp, pattern = build_engine_cast(expression, TIMESTAMP), _wrap_pattern(pattern)
    result = share_operands(
        [timestamp, pattern], functools.partial(_build_text, zone_id=zone_id, is_legacy=is_legacy)
    )
    return set_nullability(result, expression.is_nullable or pattern.is_nullable)


def build_parse(
    text: Expression,
    pattern: str | Expression,
    data_type: DataType,
    settings: SqlSettings,
    fails_on_error: bool,
) -> Expression:
    """Return `text` as a date or a timestamp. Invalid text gives null, unless `fails_on_error`."""
    pattern, policy = _wrap_pattern(pattern), _get_policy(settings)
    if data_type == TIMESTAMP_NTZ:
        # The legacy parser does not support this type.
        options = ParseOptions(None, "CORRECTED" if policy == "LEGACY" else policy, fails_on_error, False)
    else:
        options = ParseOptions(settings.time_zone, policy, fails_on_error, data_type == DATE)
    result = share_operands(
        [text, pattern], functools.partial(_build_value, data_type=data_type, options=options)
    )
    return set_nullability(result, text.is_nullable or pattern.is_nullable or not fails_on_error)


def is_zone_independent(pattern: Expression, settings: SqlSettings) -> bool:
    """Return whether `pattern` formats a date in the same way as the instant at which the date starts."""
    if not isinstance(pattern, Literal) or pattern.value is None or not has_all_dates(settings.time_zone):
        return False
    return is_legacy_pattern(pattern.value) and has_only_date_fields(parse_legacy_pattern(pattern.value))


def parse_text(options: ParseOptions, text: str, pattern: str) -> int | None:
    """Return the engine value of `text`."""
    try:
        value = _parse_instant(text, pattern, options.zone_id, options.policy == "LEGACY")
    except ValueError as error:
        if options.policy == "EXCEPTION" and _is_legacy_text(text, pattern, options.zone_id):
            raise EvaluationError(
                "INCONSISTENT_BEHAVIOR_CROSS_VERSION.PARSE_DATETIME_BY_NEW_PARSER",
                f"Only the legacy parser accepts {text!r}. Set spark.sql.legacy.timeParserPolicy to LEGACY "
                "to parse it, or to CORRECTED to treat it as invalid.",
            ) from None
        if options.fails_on_error:
            raise EvaluationError(
                "CANNOT_PARSE_TIMESTAMP", f"Cannot parse {text!r} with the pattern {pattern!r}: {error}."
            ) from None
        return None
    if options.returns_date and options.zone_id is not None:
        return convert_to_local_time(value, parse_zone(options.zone_id)) // MICROS_PER_DAY
    return value


def _get_policy(settings: SqlSettings) -> str:
    policy = settings.time_parser_policy.upper()
    if policy not in _POLICIES:
        raise UnsupportedError(
            f"spark.sql.legacy.timeParserPolicy is {policy!r}; expected one of {', '.join(_POLICIES)}."
        )
    return policy


def _wrap_pattern(pattern: str | Expression) -> Expression:
    return build_literal(pattern, STRING) if isinstance(pattern, str) else pattern


def _build_text(timestamp: Expression, pattern: Expression, zone_id: str, is_legacy: bool) -> Expression:
    fallback = build_row_fallback(format_timestamp, [timestamp, pattern], STRING, zone_id, is_legacy)
    if not isinstance(pattern, Literal) or pattern.value is None:
        return fallback
    # Formatting any value raises the errors of the pattern.
    format_timestamp(zone_id, is_legacy, 0, pattern.value)
    elements = parse_legacy_pattern(pattern.value) if is_legacy else parse_pattern(pattern.value, False)
    parts = translate_for_formatting(elements, parse_zone(zone_id), is_legacy)
    if parts is None:
        return fallback

    def build_native(instant: Expression, local_time: Expression) -> Expression:
        template = f"(epoch_us({{0}}) - epoch_us({{1}})) // {MICROS_PER_MINUTE}"
        arguments = [local_time, instant, build_call("offset", template, [local_time, instant], INT)]
        texts = []
        for part in parts:
            texts.append(f"strftime({{0}}, {{{len(arguments)}}})" if isinstance(part, str) else part.sql)
            arguments += [build_literal(part, STRING)] if isinstance(part, str) else []
        return build_call("date_format", " || ".join(f"({text})" for text in texts), arguments, STRING)

    native = share_operands([timestamp, build_local_time(timestamp, zone_id)], build_native)
    # `strftime` differs from Java in the legacy Julian calendar, and for years of five digits.
    template = "CASE WHEN {0} < TIMESTAMP '1583-01-03' OR {0} >= TIMESTAMP '9999-12-31' THEN {2} ELSE {1} END"
    return build_call("date_format", template, [timestamp, native, fallback], STRING)


def _build_value(
    text: Expression, pattern: Expression, data_type: DataType, options: ParseOptions
) -> Expression:
    fallback = build_row_fallback(parse_text, [text, pattern], data_type, options)
    if not isinstance(pattern, Literal) or pattern.value is None:
        return fallback
    is_legacy = options.policy == "LEGACY"
    # Compiling raises the errors of the pattern.
    (compile_legacy_pattern if is_legacy else compile_pattern)(pattern.value)
    elements = parse_legacy_pattern(pattern.value) if is_legacy else parse_pattern(pattern.value, True)
    if options.returns_date and has_only_date_fields(elements) and has_all_dates(options.zone_id or "UTC"):
        options = options._replace(zone_id="UTC")
    is_invalid_null = not options.fails_on_error and options.policy != "EXCEPTION"
    if is_invalid_null and not is_legacy:
        # Text in another format, as in a `coalesce` of several patterns, then does not reach Python.
        result = _select_by_regex(text, f"(?s){format_necessary_regex(elements)}", fallback)
    else:
        result = build_call("to_timestamp", NULL_GUARD_TEMPLATE, [text, fallback], data_type)
    # An invalid value in the right format needs Python only to raise the error.
    native = _add_native_parsers(text, elements, data_type, options, result if is_invalid_null else None)
    if native is None or is_invalid_null:
        return native or result
    return build_call("to_timestamp", "COALESCE({0}, {1})", [native, result], data_type)


def _add_native_parsers(
    text: Expression,
    elements: Sequence[Element],
    data_type: DataType,
    options: ParseOptions,
    otherwise: Expression | None,
) -> Expression | None:
    """Return the value of `text` where `strptime` applies to its form, and `otherwise` elsewhere."""
    native, is_legacy = otherwise, options.policy == "LEGACY"
    for parser in translate_for_parsing(elements, is_legacy):
        if is_legacy and parser.ends_with_number:
            # The legacy parser ignores any text after the last field.
            regex = f"(?s)^({parser.regex})\\D.*"
            prefix = build_call(
                "prefix", "regexp_extract({0}, {1}, 1)", [text, build_literal(regex, STRING)], STRING
            )
            native = _select_by_regex(
                text, regex, _build_native_value(prefix, parser, data_type, options), native
            )
        if options.zone_id is not None or not parser.has_offset:
            native = _select_by_regex(
                text, parser.regex, _build_native_value(text, parser, data_type, options), native
            )
    return native


def _select_by_regex(
    text: Expression, regex: str, value: Expression, otherwise: Expression | None = None
) -> Expression:
    arguments = [text, build_literal(regex, STRING), value, otherwise or build_literal(None, value.data_type)]
    template = "CASE WHEN regexp_full_match({0}, {1}) THEN {2} ELSE {3} END"
    return build_call("to_timestamp", template, arguments, value.data_type, True)


def _build_native_value(
    text: Expression, parser: NativeParser, data_type: DataType, options: ParseOptions
) -> Expression:
    """Return the value of `text`, which matches `parser.regex`, or null if a field is out of range."""
    source = "{0}" if parser.has_year else "'1970|' || {0}"
    if parser.has_offset:
        source = f"CASE WHEN suffix({{0}}, 'Z') THEN rtrim({source}, 'Z') || '+00' ELSE {source} END"
    parsed = f"try_strptime({source}, {{1}})"
    if parser.has_offset:
        parsed = f"make_timestamp(epoch_us({parsed}))"
    arguments = [text, build_literal(parser.format, STRING)]
    value: Expression = build_call("to_timestamp", parsed, arguments, TIMESTAMP_NTZ, True)
    if options.zone_id is None:
        return value
    if not parser.has_offset:
        value = _build_zoned_instant(value, options.zone_id, options.policy == "LEGACY")
    return build_engine_cast(
        build_local_time(value, options.zone_id) if options.returns_date else value, data_type
    )


def _build_zoned_instant(local_time: Expression, zone_id: str, is_legacy: bool) -> Expression:
    if not is_legacy or has_fixed_offset(zone_id):
        return build_instant(local_time, zone_id)

    def build_outside_gaps(value: Expression) -> Expression:
        instant = build_instant(value, zone_id, prefers_later=True)
        arguments = [value, instant, build_local_time(instant, zone_id)]
        return build_call("instant", "CASE WHEN {2} = {0} THEN {1} END", arguments, TIMESTAMP, True)

    return share_operands([local_time], build_outside_gaps)


def _parse_instant(text: str, pattern: str, zone_id: str | None, is_legacy: bool) -> int:
    fields = (parse_legacy_fields if is_legacy else parse_fields)(text, pattern)
    value = local_time = fields.compute_local_time()
    if zone_id is not None:
        if (
            is_legacy
            and fields.zone is not None
            and fields.get_year() < 1900
            and not has_fixed_offset(zone_id)
        ):
            # Spark shifts such a timestamp by the difference between local mean time and standard time.
            raise UnsupportedError(
                f"Legacy parsing of a zone with a year before 1900 is not supported in {zone_id}: {text!r}."
            )
        zone = parse_zone(zone_id) if fields.zone is None else fields.zone
        value = convert_to_instant(local_time, zone, prefers_later=is_legacy)
        if is_legacy and convert_to_local_time(value, zone) != local_time:
            raise ValueError("the time does not exist in the time zone")
    if abs(value) >= 2**63:
        raise ValueError("the timestamp is out of range")
    return value


def _is_legacy_text(text: str, pattern: str, zone_id: str | None) -> bool:
    try:
        return is_legacy_pattern(pattern) and _parse_instant(text, pattern, zone_id, True) is not None
    except ValueError:
        return False
