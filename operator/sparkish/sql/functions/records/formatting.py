"""Expressions that format values as JSON or as a CSV record, for writers, `to_json` and `to_csv`."""

import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.functions.casts.to_string import build_display_string, cast_to_string
from sparkish.sql.functions.datetime.patterns import build_format
from sparkish.sql.functions.lowering import (
    NULL_GUARD_TEMPLATE,
    build_element_lambda,
    build_fields,
    build_row_fallback,
    format_error,
    share_operands,
)
from sparkish.sql.functions.records.settings import CsvSettings, JsonSettings, ValueSettings
from sparkish.sql.functions.variants.json_text import format_variant
from sparkish.sql.logical.builders import (
    FALSE,
    TRUE,
    build_call,
    build_literal,
    build_or,
    format_placeholders,
)
from sparkish.sql.logical.expressions import Expression
from sparkish.sql.types.constants import BOOLEAN, DATE, INT, STRING, TIMESTAMP, TIMESTAMP_NTZ
from sparkish.sql.types.numbers import is_floating

_LOCAL_TIMESTAMP_PATTERN = "yyyy-MM-dd'T'HH:mm:ss.SSS"
_JSON_STRING_TEMPLATE = "CASE WHEN {0} IS NOT NULL THEN CAST(to_json({0}) AS VARCHAR) END"
_CSV_FIELD_TEMPLATE = "CASE WHEN {0} = '' THEN {1} WHEN {2} THEN {3} || {4} || {3} ELSE {0} END"
# The results of the lambda {1} for the elements of the array {0}, between commas.
_JOINED_ELEMENTS = "array_to_string(list_transform({0}, {1}), ',')"
# The same for a map, with the lambdas {1} and {2}, and with {3} between each key and its value.
_JOINED_ENTRIES = (
    "array_to_string(list_transform(list_zip(list_transform(map_keys({0}), {1}), "
    "list_transform(map_values({0}), {2})), lambda pair: pair[1] || {3} || pair[2]), ',')"
)
# The characters of the text of numbers, booleans and default dates.
_PLAIN_CHARACTERS = frozenset("0123456789+-.:ENaInfitytrueflsTZ")
_WHITESPACE = "".join(map(chr, range(0x21)))
# DuckDB needs milliseconds to bind the text of one column, and more for each further column. A record with
# more columns than this binds one expression per type instead.
_MAX_SEPARATE_COLUMNS = 32

# With these options, Spark writes the remains of its buffer for such a value.
_BLANK_VALUE_ERROR = format_error(
    "UNSUPPORTED_FEATURE.CSV_BLANK_VALUE",
    "Writing a value of only whitespace with ignoreLeadingWhiteSpace=false is not supported, unless "
    "ignoreTrailingWhiteSpace is false too.",
)


def build_json_object(
    names: Sequence[str], values: Sequence[Expression], settings: JsonSettings
) -> Expression:
    """Return the JSON text of an object, which is never null."""
    build_text = functools.partial(
        build_json_text if settings.omits_null_fields else _build_json_item, settings=settings
    )
    prefixes = tuple(json.dumps(name, ensure_ascii=False) + ":" for name in names)
    if len(values) > _MAX_SEPARATE_COLUMNS:
        template = "array_to_string(list_transform(list_zip({0}, {1}), lambda pair: pair[1] || pair[2]), ',')"
        prefix_array = build_literal(prefixes, types.ArrayType(STRING))
        members = [_build_template(template, prefix_array, _build_text_array(values, build_text))]
    else:
        texts = map(build_text, values)
        members = [_build_template("{0} || {1}", *pair) for pair in zip(prefixes, texts, strict=True)]
    arguments = format_placeholders(len(members)) or "NULL"
    return _build_template(f"concat('{{{{', concat_ws(',', {arguments}), '}}}}')", *members)


def build_json_text(value: Expression, settings: JsonSettings) -> Expression:
    """Return the JSON text of `value`, or null if it is null."""
    match data_type := value.data_type:
        case types.StructType():
            return share_operands([value], lambda struct: _build_json_struct(struct, data_type, settings))
        case types.ArrayType():
            function = build_element_lambda(
                data_type.elementType, True, lambda item: _build_json_item(item, settings)
            )
            return _build_template(f"'[' || {_JOINED_ELEMENTS} || ']'", value, function)
        case types.MapType():
            return _build_json_map(value, data_type, settings)
        case types.VariantType():
            return build_row_fallback(format_variant, [value], STRING, settings.record.values.time_zone)
        case types.BinaryType():
            return _build_template("""'"' || base64({0}) || '"'""", value)
    text = _build_value_text(value, settings.record.values)
    if is_floating(data_type):
        # `NaN` and `Infinity` are quoted.
        return _build_template("""CASE WHEN isfinite({1}) THEN {0} ELSE '"' || {0} || '"' END""", text, value)
    is_unquoted = isinstance(data_type, types.NumericType | types.BooleanType | types.NullType)
    return text if is_unquoted else _build_template(_JSON_STRING_TEMPLATE, text)


def build_csv_record(values: Sequence[Expression], settings: CsvSettings) -> Expression:
    """Return the text of a record, which is never null."""
    build_field = functools.partial(_build_csv_field, settings=settings, is_first=False)
    separator = settings.dialect.separator
    fields = [_build_csv_field(value, settings, is_first=True) for value in values[:1]]
    if len(values) > _MAX_SEPARATE_COLUMNS:
        texts = _build_text_array(values[1:], build_field)
        fields.append(_build_template("array_to_string({0}, {1})", texts, separator))
    else:
        fields += map(build_field, values[1:])
    return _build_template(f"concat_ws({format_placeholders(len(fields) + 1)})", separator, *fields)


def _build_text_array(
    values: Sequence[Expression], build_text: Callable[[Expression], Expression]
) -> Expression:
    """Return the array of `build_text` of each of `values`, with one lambda for all values of a type."""
    indexes_by_type: dict[types.DataType, list[int]] = {}
    for index, value in enumerate(values):
        indexes_by_type.setdefault(value.data_type, []).append(index)
    build_array = functools.partial(_build_template, data_type=types.ArrayType(STRING))
    arrays = [
        build_array(
            f"list_transform([{format_placeholders(len(indexes), 1)}], {{0}})",
            build_element_lambda(data_type, True, build_text),
            *(values[index] for index in indexes),
        )
        for data_type, indexes in indexes_by_type.items()
    ]
    if len(arrays) == 1:
        return arrays[0]
    grouped_indexes = itertools.chain.from_iterable(indexes_by_type.values())
    positions = {index: position for position, index in enumerate(grouped_indexes, 1)}
    return build_array(
        f"list_select(list_concat({format_placeholders(len(arrays), 1)}), {{0}})",
        build_literal(tuple(positions[index] for index in range(len(values))), types.ArrayType(INT)),
        *arrays,
    )


def _build_template(template: str, *arguments: Expression | str, data_type: Any = STRING) -> Expression:
    operands = [build_literal(item, STRING) if isinstance(item, str) else item for item in arguments]
    return build_call("format", template, operands, data_type, True)


def _build_value_text(value: Expression, settings: ValueSettings) -> Expression:
    """Return the text of an atomic value, which CSV and JSON share."""
    data_type = value.data_type
    # The legacy formatter cannot write the seconds of an offset.
    offset_pattern = "XXX" if settings.time_parser_policy.upper() == "LEGACY" else "XXXXX"
    patterns: dict[types.DataType, str | None] = {
        DATE: settings.date_pattern,
        TIMESTAMP: settings.timestamp_pattern or _LOCAL_TIMESTAMP_PATTERN + offset_pattern,
        TIMESTAMP_NTZ: settings.local_timestamp_pattern or _LOCAL_TIMESTAMP_PATTERN,
    }
    if pattern := patterns.get(data_type):
        if pattern.count("S") not in (0, 3):
            # The legacy formatter of CSV and JSON writes a fraction, and not a count of milliseconds.
            settings = settings._replace(time_parser_policy="CORRECTED")
        return build_format(value, pattern, settings.build_sql_settings())
    return cast_to_string(value, settings.time_zone, is_legacy=True)


def _build_json_item(value: Expression, settings: JsonSettings) -> Expression:
    return _build_template("coalesce({0}, 'null')", build_json_text(value, settings))


def _build_json_struct(struct: Expression, data_type: types.StructType, settings: JsonSettings) -> Expression:
    text = build_json_object(data_type.names, build_fields(struct), settings)
    return _build_template(NULL_GUARD_TEMPLATE, struct, text)


def _build_json_map(value: Expression, data_type: types.MapType, settings: JsonSettings) -> Expression:
    if not isinstance(data_type.keyType, types.AtomicType) or data_type.keyType == types.BinaryType():
        raise UnsupportedError(
            f"JSON output of a map with {data_type.keyType.simpleString()} keys is not supported."
        )

    def build_key(key: Expression) -> Expression:
        # Spark writes the internal value of a date or a timestamp.
        templates: dict[types.DataType, str] = {
            DATE: "{0} - DATE '1970-01-01'",
            TIMESTAMP: "epoch_us({0})",
            TIMESTAMP_NTZ: "epoch_us({0})",
        }
        template = templates.get(key.data_type)
        text = _build_template(template, key) if template else _build_value_text(key, settings.record.values)
        return _build_template(_JSON_STRING_TEMPLATE, text)

    keys = build_element_lambda(data_type.keyType, False, build_key)
    items = build_element_lambda(data_type.valueType, True, lambda item: _build_json_item(item, settings))
    template = f"CASE WHEN {{0}} IS NOT NULL THEN '{{{{' || {_JOINED_ENTRIES} || '}}}}' END"
    return _build_template(template, value, keys, items, ":")


def _build_csv_field(value: Expression, settings: CsvSettings, is_first: bool) -> Expression:
    dialect, data_type = settings.dialect, value.data_type
    text = _build_csv_text(value, settings)
    is_plain = isinstance(data_type, types.NumericType | types.BooleanType) or (
        isinstance(data_type, types.DatetimeType)
        and not (settings.record.values.date_pattern or settings.record.values.timestamp_pattern)
        and not settings.record.values.local_timestamp_pattern
    )
    special_characters = dialect.separator + dialect.quote + dialect.comment
    if settings.quotes_all or not is_plain or not _PLAIN_CHARACTERS.isdisjoint(special_characters):
        text = share_operands([text], lambda text: _quote_text(text, settings, is_first))
    if settings.null_text:
        return _build_template(
            "coalesce({0}, {1})",
            text,
            _quote_text(build_literal(settings.null_text, STRING), settings, is_first),
        )
    return _build_template("coalesce({0}, {1})", text, dialect.quote * 2 * settings.quotes_all)


def _trim_text(text: Expression, settings: CsvSettings) -> Expression:
    leading, trailing = settings.dialect.trims_leading, settings.dialect.trims_trailing
    if not (leading or trailing):
        return text
    function = "trim" if leading and trailing else "ltrim" if leading else "rtrim"
    # Trimming a set of characters is slow, and few values need it.
    template = f"CASE WHEN {{0}} < '!' OR {{0}}[-1] < '!' THEN {function}({{0}}, {{1}}) ELSE {{0}} END"
    if not leading:
        template = (
            f"CASE WHEN {{0}} <> '' AND ({template}) = '' THEN {_BLANK_VALUE_ERROR} ELSE {template} END"
        )
    return _build_template(template, text, _WHITESPACE)


def _build_csv_text(value: Expression, settings: CsvSettings) -> Expression:
    """Return the text of a value before it is quoted. Only `to_csv` accepts nested values."""

    def build_item(item: Expression) -> Expression:
        null_text = settings.null_text and f" {settings.null_text}"
        return _build_template("coalesce(' ' || {0}, {1})", _build_csv_text(item, settings), null_text)

    def build_struct(struct: Expression) -> Expression:
        items = [build_item(field) for field in build_fields(struct)]
        return _enclose_items(
            "{}", struct, _build_template(f"concat_ws(',', {format_placeholders(len(items))})", *items)
        )

    match data_type := value.data_type:
        case types.BinaryType():
            display_text = build_display_string(value, settings.record.values.build_sql_settings())
            return _build_template(NULL_GUARD_TEMPLATE, value, display_text)
        case types.StructType():
            return share_operands([value], build_struct)
        case types.ArrayType():
            items = build_element_lambda(data_type.elementType, True, build_item)
            return _enclose_items("[]", value, _build_template(_JOINED_ELEMENTS, value, items))
        case types.MapType():
            keys = build_element_lambda(data_type.keyType, True, build_item)
            items = build_element_lambda(data_type.valueType, True, build_item)
            return _enclose_items("{}", value, _build_template(_JOINED_ENTRIES, value, keys, items, " ->"))
    return _build_value_text(value, settings.record.values)


def _enclose_items(brackets: str, value: Expression, items: Expression) -> Expression:
    template = "CASE WHEN {0} IS NOT NULL THEN {2} || regexp_replace({1}, '^ ', '') || {3} END"
    return _build_template(template, value, items, *brackets)


def _quote_text(text: Expression, settings: CsvSettings, is_first: bool) -> Expression:
    """Return a field's text: trimmed, and then quoted and escaped if it needs that."""
    dialect, line_separator = settings.dialect, settings.record.line_separator or "\n"
    quote, escape = dialect.quote or "\0", dialect.escape or "\0"
    replacements = {escape: dialect.escape_escape + escape, quote: escape + quote, "\n": line_separator}
    triggers = {dialect.separator, "\n", "\r", line_separator, *[quote] * settings.quotes_inner_quotes}
    empty_text = settings.empty_text
    if settings.quotes_all:
        empty_text = quote + ("" if empty_text == quote * 2 else empty_text) + quote

    def build_quoted(trimmed: Expression, is_comment: Expression) -> Expression:
        escaped = trimmed
        for old, new in replacements.items():
            escaped = escaped if old == new else _build_template("replace({0}, {1}, {2})", escaped, old, new)
        # These searches are three times as fast as one regular expression for all of `triggers`.
        tests = [("starts_with", quote), *(("contains", trigger) for trigger in sorted(triggers))]
        conditions = [
            _build_template(f"{function}({{0}}, {{1}})", trimmed, part, data_type=BOOLEAN)
            for function, part in tests
        ]
        is_quoted = TRUE if settings.quotes_all else build_or(is_comment, *conditions)
        return _build_template(_CSV_FIELD_TEMPLATE, trimmed, empty_text, is_quoted, quote, escaped)

    is_comment = _build_template("starts_with({0}, {1})", text, dialect.comment or "#", data_type=BOOLEAN)
    return share_operands([_trim_text(text, settings), is_comment if is_first else FALSE], build_quoted)
