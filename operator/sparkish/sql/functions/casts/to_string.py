"""Values as text: casts to string, and the cells of `show`."""

from typing import NamedTuple

from pyspark.sql import types

from sparkish.sql.functions.casts.interval_text import format_calendar_interval, format_interval
from sparkish.sql.functions.datetime.zones import build_local_time
from sparkish.sql.functions.lowering import (
    build_element_lambda,
    build_fields,
    build_row_fallback,
    share_operands,
)
from sparkish.sql.functions.variants.json_text import format_variant
from sparkish.sql.logical.builders import build_call, build_engine_cast, format_placeholders
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import FLOAT, STRING, TIMESTAMP

# DuckDB's own text is Spark's for the years 1 to 9999.
_SIGNED_YEAR = "printf(CASE WHEN year({0}) = 0 THEN '%04d' ELSE '%+05d' END, year({0}))"
_DATETIME_TEMPLATE = (
    "CASE WHEN {0} >= DATE '0001-01-01' AND {0} < DATE '10000-01-01' THEN CAST({0} AS VARCHAR) "
    f"ELSE {_SIGNED_YEAR} || regexp_replace(CAST({{0}} AS VARCHAR), '^[0-9]+| [(]BC[)]', '', 'g') END"
)

# Java's scientific notation from DuckDB's text, which is one of `1.5e+16`, `15000000.0` and `0.00015`.
_SCIENTIFIC_TEMPLATE = (
    "invoke(lambda text: invoke(lambda digits: concat(CASE WHEN {0} < 0 THEN '-' END, digits[1], '.', "
    "CASE WHEN strlen(digits) = 1 THEN '0' ELSE digits[2:] END, 'E', "
    "CASE WHEN contains(text, 'e') THEN CAST(split_part(text, 'e', 2) AS INTEGER) "
    "WHEN starts_with(text, '0') THEN -4 ELSE instr(text, '.') - 2 END), "
    "trim(replace(split_part(text, 'e', 1), '.', ''), '0')), CAST(abs({0}) AS VARCHAR))"
)
# Java's `BigDecimal` uses an exponent for a magnitude below 1E-6.
_MAX_PLAIN_SCALE = 6
_SMALL_DECIMAL_TEMPLATE = (
    "CASE WHEN starts_with(ltrim({0}, '-'), '0.000000') THEN invoke(lambda digits: concat("
    "CASE WHEN starts_with({0}, '-') THEN '-' END, digits[1], '.' || nullif(digits[2:], ''), 'E', "
    "strlen(digits) - 1 - SCALE), coalesce(nullif(ltrim({0}, '-0.'), ''), '0')) ELSE {0} END"
)


class _Style(NamedTuple):
    time_zone: str
    # Whether nulls are `NULL` and bytes are hexadecimal, as in `show`.
    is_display: bool
    # Whether a decimal below 1e-6 has an exponent, as in a legacy cast.
    uses_exponent: bool = False


def cast_to_string(operand: Expression, time_zone: str, is_legacy: bool = False) -> Expression:
    return _build_text(operand, _Style(time_zone, is_display=False, uses_exponent=is_legacy))


def build_display_string(expression: Expression, settings: SqlSettings) -> Expression:
    """Return the text of a cell of `show`, which is never null."""
    return _build_element_text(expression, _Style(settings.time_zone, is_display=True))


def _build_element_text(operand: Expression, style: _Style) -> Expression:
    template = "COALESCE({0}, 'NULL')" if style.is_display else "COALESCE({0}, 'null')"
    return build_call("cast", template, [_build_text(operand, style)], STRING, False)


def _build_text(operand: Expression, style: _Style) -> Expression:
    match source := operand.data_type:
        case types.FloatType() | types.DoubleType():
            return build_call("cast", _format_floating_template(source), [operand], STRING)
        case types.DecimalType():
            return _build_decimal_text(operand, source, style)
        case types.VariantType():
            return build_row_fallback(format_variant, [operand], STRING, "UTC")
        case types.DatetimeType():
            local_time = build_local_time(operand, style.time_zone) if source == TIMESTAMP else operand
            return build_call("cast", _DATETIME_TEMPLATE, [local_time], STRING)
        case types.BinaryType():
            return _build_binary_text(operand, style)
        case types.AnsiIntervalType():
            return build_row_fallback(format_interval, [operand], STRING, source)
        case types.CalendarIntervalType():
            return build_row_fallback(format_calendar_interval, [operand], STRING)
        case types.ArrayType():
            function = build_element_lambda(
                source.elementType, True, lambda item: _build_element_text(item, style)
            )
            template = "'[' || array_to_string(list_transform({0}, {1}), ', ') || ']'"
            return build_call("cast", template, [operand, function], STRING)
        case types.MapType():
            return _build_map_text(operand, source, style)
        case types.StructType():
            return share_operands([operand], lambda struct: _build_struct_text(struct, source, style))
    return build_engine_cast(operand, STRING)


def _build_decimal_text(operand: Expression, source: types.DecimalType, style: _Style) -> Expression:
    template = "CAST({0} AS VARCHAR)"
    if source.precision == source.scale:
        # DuckDB omits the leading zero.
        template = f"replace({template}, '.', '0.')"
    text = build_call("cast", template, [operand], STRING)
    if not style.uses_exponent or source.scale <= _MAX_PLAIN_SCALE:
        return text
    return build_call("cast", _SMALL_DECIMAL_TEMPLATE.replace("SCALE", f"{source.scale:d}"), [text], STRING)


def _format_floating_template(source: types.DataType) -> str:
    # Java prints at least two significant digits, which matters only for the least subnormal value.
    minimum = "1.4E-45" if source == FLOAT else "4.9E-324"
    return (
        "CASE WHEN (abs({0}) >= 1e-3 AND abs({0}) < 1e7) OR {0} = 0 THEN CAST({0} AS VARCHAR) "
        "WHEN {0} IS NULL THEN NULL WHEN isnan({0}) THEN 'NaN' "
        "WHEN isinf({0}) THEN CASE WHEN {0} < 0 THEN '-Infinity' ELSE 'Infinity' END "
        f"WHEN abs({{0}}) = '{minimum}' THEN concat(CASE WHEN {{0}} < 0 THEN '-' END, '{minimum}') "
        f"ELSE {_SCIENTIFIC_TEMPLATE} END"
    )


def _build_binary_text(operand: Expression, style: _Style) -> Expression:
    if style.is_display:
        template = r"'[' || rtrim(regexp_replace(hex({0}), '..', '\0 ', 'g')) || ']'"
        return build_call("cast", template, [operand], STRING)

    def build_decoded(data: Expression) -> Expression:
        replaced = build_row_fallback(_decode_with_replacement, [data], STRING)
        template = "CASE WHEN encode(decode({0}, 'ignore')) = {0} THEN decode({0}) ELSE {1} END"
        return build_call("cast", template, [data, replaced], STRING)

    return share_operands([operand], build_decoded)


def _decode_with_replacement(data: bytes) -> str:
    return data.decode(errors="replace")


def _build_struct_text(struct: Expression, data_type: types.StructType, style: _Style) -> Expression:
    fields = f"concat_ws(', ', {format_placeholders(len(data_type), 1)})"
    template = f"CASE WHEN {{0}} IS NOT NULL THEN '{{{{' || {fields} || '}}}}' END"
    texts = [_build_element_text(field, style) for field in build_fields(struct)]
    return build_call("cast", template, [struct, *texts], STRING)


def _build_map_text(operand: Expression, data_type: types.MapType, style: _Style) -> Expression:
    functions = [
        build_element_lambda(item_type, True, lambda item: _build_element_text(item, style))
        for item_type in (data_type.keyType, data_type.valueType)
    ]
    pairs = "list_zip(list_transform(map_keys({0}), {1}), list_transform(map_values({0}), {2}))"
    entries = f"array_to_string(list_transform({pairs}, lambda pair: pair[1] || ' -> ' || pair[2]), ', ')"
    template = f"CASE WHEN {{0}} IS NOT NULL THEN '{{{{' || {entries} || '}}}}' END"
    return build_call("cast", template, [operand, *functions], STRING)
