"""`from_json`, `to_json`, `schema_of_json`, and the functions that extract parts of JSON text."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql.types import ArrayType, DataType, MapType, StructType, VariantType

from sparkish.sql.execution.values import build_array
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.functions.lowering import build_row_fallback, share_operands
from sparkish.sql.functions.records import arguments
from sparkish.sql.functions.records.arrays import map_valid_values
from sparkish.sql.functions.records.formatting import build_json_text
from sparkish.sql.functions.records.json_blocks import convert_json_block, process_in_pieces
from sparkish.sql.functions.records.json_inference import finish_type, infer_value_type
from sparkish.sql.functions.records.json_path import evaluate_path, parse_path
from sparkish.sql.functions.records.json_syntax import JsonObject, format_json, is_array, is_blank, parse_json
from sparkish.sql.functions.records.json_values import JsonConverter, check_json_type
from sparkish.sql.functions.records.parsed_records import (
    build_malformed_error,
    build_struct_array,
    remove_corrupt_column,
)
from sparkish.sql.functions.records.schemas import refuse_variants
from sparkish.sql.functions.records.settings import JsonSettings, JsonSyntax, parse_json_settings
from sparkish.sql.functions.registry import Generator, register
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.logical.expressions import Expression, Literal
from sparkish.sql.types.constants import INT, NULL, STRING
from sparkish.sql.types.ddl import format_type_sql
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.nested import make_type_nullable

_CONTAINER_CLASSES = (StructType, ArrayType, MapType)
_EXTRACTION_SYNTAX = JsonSyntax(allows_non_numeric_numbers=False, allows_control_characters=True)
# DuckDB's parser also accepts a trailing comma and the names of special numbers.
_DUCKDB_EXTENSION = r",\s*[}\]]|[:,\[]\s*-?(?i:nan|inf)"
# Java writes a double without an exponent if its magnitude is from 1e-3 to 1e7.
_PLAIN_DOUBLE = r"-?([1-9]\d{{0,6}}\.\d+|0\.0{{0,2}}[1-9]\d*)"
# DuckDB returns the values whose text is certain to be Spark's. Python gets all others.
_EXTRACTION_TEMPLATE = (
    "CASE WHEN {0} IS NULL THEN NULL WHEN CASE WHEN json_valid({0}) AND NOT regexp_matches({0}, {3}) THEN "
    "invoke(lambda kind: CASE WHEN kind = 'DOUBLE' "
    f"THEN regexp_full_match(json_extract_string({{0}}, {{1}}), '{_PLAIN_DOUBLE}') "
    "ELSE coalesce(kind IN ('VARCHAR', 'BOOLEAN', 'BIGINT', 'UBIGINT'), true) END, json_type({0}, {1})) END "
    "THEN json_extract_string({0}, {1}) ELSE {2} END"
)
_PLAIN_NAME = re.compile(r"[^\"\\\x00*]+")


@register("from_json", arity=(2, 3))
def resolve_from_json(call: CallSite) -> Expression:
    text, data_type = call.coerce_argument(0, STRING), make_type_nullable(arguments.get_schema(call, 1))
    refuse_variants(data_type, "`from_json`")
    settings = parse_json_settings(arguments.get_options(call, 2), call.settings)
    if not isinstance(data_type, _CONTAINER_CLASSES):
        call.reject("INVALID_JSON_SCHEMA", "the schema must be a struct, an array or a map")
    arguments.require_row_per_record(call, settings.record)
    check_json_type(
        remove_corrupt_column(data_type, settings.record) if isinstance(data_type, StructType) else data_type,
        settings,
    )
    if isinstance(data_type, MapType):
        call.display_name = "entries"
    return call.build_fallback(
        parse_json_column, [text], data_type, options=(data_type, settings), is_nullable=True
    )


@register("to_json", arity=(1, 2))
def resolve_to_json(call: CallSite) -> Expression:
    options = arguments.get_options(call, 1)
    options.reject_unsupported({"pretty": ["false"]})
    if not isinstance(call.arguments[0].data_type, (*_CONTAINER_CLASSES, VariantType)):
        call.reject("INVALID_JSON_SCHEMA", "the value must be a struct, an array, a map or a variant")
    return build_json_text(call.arguments[0], parse_json_settings(options, call.settings))


@register("schema_of_json", arity=(1, 2))
def resolve_schema_of_json(call: CallSite) -> Expression:
    settings = parse_json_settings(arguments.get_options(call, 1), call.settings)
    text = arguments.get_sample_record(call)
    try:
        inferred = NULL if is_blank(text) else infer_value_type(parse_json(text, settings.syntax), settings)
    except ValueError:
        raise build_malformed_error(text) from None
    data_type = finish_type(inferred, settings)
    if data_type is None:
        is_struct_array = isinstance(getattr(inferred, "elementType", None), StructType)
        data_type = (
            StructType()
            if isinstance(inferred, StructType)
            else ArrayType(StructType())
            if is_struct_array
            else STRING
        )
    return build_literal(format_type_sql(data_type), STRING)


@register("get_json_object", arity=2)
def resolve_get_json_object(call: CallSite) -> Expression:
    text, path = call.coerce(STRING)
    steps = parse_path(path.value) if isinstance(path, Literal) and path.value else None
    if not steps or not all(isinstance(step, int) or _PLAIN_NAME.fullmatch(step or "") for step in steps):
        return build_row_fallback(extract_path, [text, path], STRING)
    native_path = "$" + "".join(f"[{step}]" if isinstance(step, int) else f'."{step}"' for step in steps)
    return _build_extraction(call, extract_path, text, path, native_path, _DUCKDB_EXTENSION)


def _build_extraction(
    call: CallSite,
    function: Callable[[str, str], str | None],
    text: Expression,
    selector: Expression,
    native_path: str,
    fallback_regex: str,
) -> Expression:
    """Return the value at `native_path`, or `function(text, selector)` where DuckDB's may differ."""

    def build_branches(document: Expression) -> Expression:
        fallback = build_row_fallback(function, [document, selector], STRING)
        operands = [
            document,
            build_literal(native_path, STRING),
            fallback,
            build_literal(fallback_regex, STRING),
        ]
        return call.build(_EXTRACTION_TEMPLATE, operands, STRING, True)

    return share_operands([text], build_branches)


def _build_member(call: CallSite, text: Expression, name: Expression) -> Expression:
    if not (isinstance(name, Literal) and re.fullmatch(r"(?a)\w+", name.value or "")):
        return build_row_fallback(extract_member, [text, name], STRING)
    # DuckDB takes the first of duplicate members, and Spark the last. An escape may hide a duplicate.
    regex = rf'{_DUCKDB_EXTENSION}|"{name.value}"(?s:.*)"{name.value}"|\\u00[3-7]'
    return _build_extraction(call, extract_member, text, name, f'$."{name.value}"', regex)


@register("json_tuple", arity=(2, None), kind="generator")
def resolve_json_tuple(call: CallSite) -> Expression:
    if any(argument.data_type != STRING for argument in call.arguments):
        call.reject("NON_STRING_TYPE", "all arguments must be strings")
    text, *names = call.arguments
    values = [_build_member(call, text, name) for name in names]
    arrays = tuple(call.build("[{0}]", [value], ArrayType(STRING), False) for value in values)
    return Generator(NULL, True, arrays, tuple(f"c{index}" for index in range(len(names))))


@register("json_array_length", arity=1)
def resolve_json_array_length(call: CallSite) -> Expression:
    return build_row_fallback(count_elements, call.coerce(STRING), INT)


@register("json_object_keys", arity=1)
def resolve_json_object_keys(call: CallSite) -> Expression:
    return build_row_fallback(list_keys, call.coerce(STRING), ArrayType(STRING))


def parse_json_column(data_type: DataType, settings: JsonSettings, texts: pa.Array) -> pa.Array:
    if isinstance(data_type, StructType):
        return map_valid_values(texts, partial(_parse_structs, data_type, settings))
    converter, values = JsonConverter(data_type, settings, keeps_source=False), []
    for text in texts.to_pylist():
        value, is_malformed = (
            (None, False) if text is None or is_blank(text) else converter.convert_document(text)
        )
        if is_malformed and settings.record.mode == "failfast":
            raise build_malformed_error(text)
        values.append(value)
    return build_array(values, build_engine_arrow_type(data_type))


def extract_path(text: str, path: str) -> str | None:
    steps = parse_path(path)
    with suppress(ValueError):
        return None if steps is None else evaluate_path(parse_json(text, _EXTRACTION_SYNTAX), steps)
    return None


def extract_member(text: str, name: str) -> str | None:
    document = _parse_or_null(text)
    members = document if isinstance(document, JsonObject) else []
    value = next((item for key, item in reversed(members) if key == name and item is not None), None)
    return value if value is None or type(value) is str else format_json(value)


def count_elements(text: str) -> int | None:
    document = _parse_or_null(text)
    return len(document) if is_array(document) else None


def list_keys(text: str) -> tuple[str, ...] | None:
    document = _parse_or_null(text)
    return tuple(name for name, _ in document) if isinstance(document, JsonObject) else None


def _parse_or_null(text: str) -> Any:
    try:
        return parse_json(text, _EXTRACTION_SYNTAX)
    except ValueError:
        return None


def _parse_structs(schema: StructType, settings: JsonSettings, texts: pa.Array) -> pa.Array:
    parsed_schema = remove_corrupt_column(schema, settings.record)
    converter = JsonConverter(parsed_schema, settings, keeps_source=False)

    def convert_block(block: pa.Array) -> pa.Array | None:
        records = convert_json_block(block, parsed_schema, settings)
        return records and build_struct_array(records, schema, settings.record)

    def convert_texts(block: list[str]) -> pa.Array:
        structs = build_struct_array(converter.convert_structs(block), schema, settings.record)
        return structs.take(
            pa.array([None if is_blank(text) else i for i, text in enumerate(block)], pa.int32())
        )

    pieces = list(process_in_pieces(texts, convert_block, convert_texts))
    return pa.concat_arrays(pieces) if pieces else pa.nulls(0, build_engine_arrow_type(schema))
