"""Infers the schema of JSON records."""

import functools
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from types import GenericAlias, NoneType
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import ArrayType, DataType, DecimalType, StructField, StructType

from sparkish.sql.functions.records.arrays import list_bytes
from sparkish.sql.functions.records.json_blocks import (
    expand_array,
    process_in_pieces,
    read_json_table,
    separate_objects,
)
from sparkish.sql.functions.records.json_syntax import (
    NON_NUMERIC_NUMBERS,
    JsonNumber,
    JsonObject,
    is_blank,
    parse_json,
)
from sparkish.sql.functions.records.parsed_records import build_malformed_error
from sparkish.sql.functions.records.schemas import merge_number_types
from sparkish.sql.functions.records.settings import JsonSettings
from sparkish.sql.functions.records.text_values import DECIMAL_PATTERN, build_value_parser
from sparkish.sql.types.constants import BOOLEAN, DOUBLE, LONG, NULL, STRING, TIMESTAMP
from sparkish.sql.types.numbers import MAX_PRECISION

_ARROW_TYPES = {pa.null(): NULL, pa.bool_(): BOOLEAN, pa.int64(): LONG, pa.float64(): DOUBLE}
_SUBSUMED_TYPES: dict[DataType, Any] = {
    NULL: NoneType,
    BOOLEAN: bool,
    LONG: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    DOUBLE: float,
}
_SAMPLED_RECORD_COUNT = 200


class _AmbiguousTypeError(Exception):
    """Arrow's inferred type does not determine Spark's."""


def infer_lines_type(lines: pa.Array, settings: JsonSettings) -> DataType:
    """Return the merged type of the records `lines`, whose fields are in any order."""

    def infer_block(block: pa.Array) -> DataType | None:
        if settings.infers_primitives_as_string or settings.prefers_decimal or settings.infers_timestamps:
            return None
        _, objects, other_texts = separate_objects(block)
        if (object_type := _infer_objects_type(objects if other_texts else expand_array(block))) is None:
            return None
        return merge_json_types(object_type, infer_texts_type(other_texts, settings))

    pieces = process_in_pieces(lines, infer_block, functools.partial(infer_texts_type, settings=settings))
    return merge_all_types(pieces)


def _infer_objects_type(objects: pa.Array) -> StructType | None:
    """Return the merged type of `objects`, or None if one of them needs `infer_value_type`."""
    if len(objects) > 4 * _SAMPLED_RECORD_COUNT:
        # Testing that the other records add nothing to a sample's type takes a third of the time.
        sample_type = _infer_objects_type(objects[:_SAMPLED_RECORD_COUNT])
        if sample_type is None or _are_subsumed(objects[_SAMPLED_RECORD_COUNT:], sample_type):
            return sample_type
    if (table := read_json_table(objects, None)) is not None:
        with suppress(_AmbiguousTypeError):
            return _convert_arrow_fields(table.column_names, table.columns)
    return None


def _are_subsumed(objects: pa.Array, schema: StructType) -> bool:
    """Return whether merging the types of `objects` into `schema` certainly leaves it unchanged."""
    with suppress(ValueError, RecursionError):
        deque(map(_create_validator(schema).decode, list_bytes(objects)), maxlen=0)
        return True
    return False


@functools.lru_cache(maxsize=64)
def _create_validator(schema: StructType) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_build_subsumed_type(schema))


def _build_subsumed_type(data_type: DataType) -> Any:
    """Return a Python type of values that merge into `data_type` without changing it."""
    if isinstance(data_type, StructType):
        names = {f"field{index}": name for index, name in enumerate(data_type.names)}
        field_types = [_build_nullable_type(field.dataType) for field in data_type]
        fields = [(name, field_type, None) for name, field_type in zip(names, field_types, strict=True)]
        return msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
    if isinstance(data_type, ArrayType):
        return GenericAlias(list, _build_nullable_type(data_type.elementType))
    return _SUBSUMED_TYPES[data_type]


def _build_nullable_type(data_type: DataType) -> Any:
    # Every type merges with a string into a string.
    return msgspec.Raw if data_type == STRING else _build_subsumed_type(data_type) | None


def infer_texts_type(texts: Sequence[str], settings: JsonSettings) -> DataType:
    result: DataType = StructType()
    for text in texts:
        if is_blank(text):
            continue
        try:
            data_type = infer_value_type(parse_json(text, settings.syntax), settings)
        except ValueError:
            data_type = STRING
        while isinstance(data_type, ArrayType):
            data_type = data_type.elementType
        if not isinstance(data_type, StructType) and data_type != NULL:
            if settings.record.mode == "failfast":
                raise build_malformed_error(text)
            is_kept = settings.record.mode == "permissive"
            data_type = StructType([StructField(settings.record.corrupt_record_column, STRING)] * is_kept)
        result = merge_json_types(result, data_type)
    return result


def infer_value_type(value: Any, settings: JsonSettings) -> DataType:
    if isinstance(value, JsonObject):
        return StructType([StructField(name, infer_value_type(item, settings)) for name, item in value])
    if isinstance(value, list):
        return ArrayType(merge_all_types(infer_value_type(item, settings) for item in value))
    if value is None or value == "":
        return NULL
    if type(value) is str:
        return _infer_string_type(value, settings)
    if settings.infers_primitives_as_string:
        return STRING
    return _infer_number_type(value, settings) if isinstance(value, JsonNumber) else BOOLEAN


def merge_all_types(data_types: Iterable[DataType]) -> DataType:
    result: DataType = NULL
    return functools.reduce(merge_json_types, data_types, result)


def merge_json_types(left: DataType, right: DataType) -> DataType:
    if left == right or NULL in (left, right):
        return right if left == NULL else left
    if isinstance(left, StructType) and isinstance(right, StructType):
        fields: dict[str, DataType] = {}
        for field in (*left.fields, *right.fields):
            fields[field.name] = merge_json_types(fields.get(field.name, NULL), field.dataType)
        return StructType([StructField(name, data_type) for name, data_type in fields.items()])
    if isinstance(left, ArrayType) and isinstance(right, ArrayType):
        return ArrayType(merge_json_types(left.elementType, right.elementType))
    return merge_number_types(left, right) or STRING


def build_json_schema(block_types: Sequence[DataType], settings: JsonSettings) -> StructType:
    """Return the schema of an input, given the result of `infer_lines_type` for each part of it."""
    schema = finish_type(merge_all_types(block_types), settings)
    return schema if isinstance(schema, StructType) else StructType()


def finish_type(data_type: DataType, settings: JsonSettings) -> DataType | None:
    """Return `data_type` with sorted fields and without null types, or None if nothing remains of it."""
    if isinstance(data_type, StructType):
        ordered = sorted(data_type, key=lambda field: field.name.encode("utf-16-be"))
        fields = [
            StructField(field.name, finished)
            for field in ordered
            if (finished := finish_type(field.dataType, settings)) is not None
        ]
        return StructType(fields) if fields else None
    if isinstance(data_type, ArrayType):
        element_type = finish_type(data_type.elementType, settings)
        return None if element_type is None else ArrayType(element_type)
    if data_type == NULL:
        return None if settings.drops_null_fields else STRING
    return data_type


def _infer_string_type(text: str, settings: JsonSettings) -> DataType:
    if settings.prefers_decimal and DECIMAL_PATTERN.fullmatch(digits := text.replace(",", "")):
        return _infer_decimal_type(digits) or STRING
    if settings.infers_timestamps:
        parse = build_value_parser(TIMESTAMP, settings.record.values._replace(falls_back_to_cast=False))
        return STRING if parse(text) is None else TIMESTAMP
    return STRING


def _infer_number_type(number: JsonNumber, settings: JsonSettings) -> DataType:
    if number.is_integer and build_value_parser(LONG, settings.record.values)(number) is not None:
        return LONG
    is_decimal = number.is_integer or (settings.prefers_decimal and number not in NON_NUMERIC_NUMBERS)
    return (_infer_decimal_type(number) if is_decimal else None) or DOUBLE


def _infer_decimal_type(text: str) -> DecimalType | None:
    _, digits, exponent = Decimal(text).as_tuple()
    scale = -int(exponent)
    precision = max(len(digits), scale)
    return DecimalType(precision, scale) if precision <= MAX_PRECISION and scale >= 0 else None


def _convert_arrow_fields(names: Sequence[str], arrays: Sequence[pa.Array | pa.ChunkedArray]) -> StructType:
    return StructType(
        [StructField(name, _convert_arrow_type(array)) for name, array in zip(names, arrays, strict=True)]
    )


def _convert_arrow_type(array: pa.Array | pa.ChunkedArray) -> DataType:
    if pa.types.is_struct(array.type):
        return _convert_arrow_fields(array.type.names, array.flatten())
    if pa.types.is_list(array.type):
        return ArrayType(_convert_arrow_type(pc.list_flatten(array)))
    if pa.types.is_string(array.type):
        return STRING if pc.max(pc.binary_length(array)).as_py() else NULL
    # Arrow reads an integer that is too large for a long as a double.
    if pa.types.is_floating(array.type) and pc.max(pc.abs(array)).as_py() >= 2**63:
        raise _AmbiguousTypeError
    return _ARROW_TYPES.get(array.type, STRING)
