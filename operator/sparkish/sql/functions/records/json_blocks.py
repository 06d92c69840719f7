"""Converts many JSON records at once with Arrow or msgspec, where they agree with `JsonConverter`."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import GenericAlias
from typing import Any, TypedDict, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json
from pyspark.sql import types

from sparkish.sql.functions.records.arrays import (
    has_match,
    interleave,
    join_lines,
    list_bytes,
    view_string_bytes,
)
from sparkish.sql.functions.records.json_syntax import JSON_WHITESPACE, is_blank
from sparkish.sql.functions.records.json_values import JsonConverter
from sparkish.sql.functions.records.parsed_records import (
    ParsedRecords,
    apply_parse_mode,
    remove_corrupt_column,
)
from sparkish.sql.functions.records.settings import JsonSettings
from sparkish.sql.functions.records.text_values import parse_values
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.nested import walk_types
from sparkish.util.gc_pause import pause_gc

T = TypeVar("T")

# Arrow's reader parses these itself. It reads dates and timestamps as strings.
_NATIVE_CLASSES = (types.StringType, types.BooleanType, types.IntegralType, types.DoubleType, types.FloatType)
_READABLE_CLASSES = (
    *_NATIVE_CLASSES,
    types.DecimalType,
    types.DatetimeType,
    types.StructType,
    types.ArrayType,
)
# Arrow's reader has no maps, so msgspec reads a schema with one. It would round a float or a decimal twice.
_DECODABLE_CLASSES = (
    types.StringType,
    types.BooleanType,
    types.IntegralType,
    types.DoubleType,
    types.DatetimeType,
    types.StructType,
    types.ArrayType,
    types.MapType,
)
# A block that Arrow rejects is retried in this many pieces, down to this many records.
_PIECE_COUNT = 16
_MIN_RETRIED_RECORDS = 512
# Arrow reads this integer as -0.0, and Spark as 0.0.
_NEGATIVE_ZERO = r"-0[\s,\]}]"


def read_json_table(lines: pa.Array, schema: pa.Schema | None) -> pa.Table | None:
    """Return one row per line, or None unless each is one object that fits `schema`, if that is given."""
    if _find_objects(lines).false_count:
        return None
    data = join_lines(lines)
    # Arrow also accepts `Inf` and `-NaN`.
    if (has_match(data, "Inf") or has_match(data, "NaN")) and _has_special_numbers_outside_strings(lines):
        return None
    with suppress(pa.ArrowInvalid):
        table = json.read_json(
            pa.BufferReader(data),
            json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
        )
        # A line that starts an object cannot continue another, so equal counts mean one object per line.
        return table if table.num_rows == len(lines) else None
    return None


def convert_json_block(
    lines: pa.Array, schema: types.StructType, settings: JsonSettings
) -> ParsedRecords | None:
    """Return the values of `lines`, or None if one of them needs `JsonConverter`."""
    parts = list(walk_types(schema))
    has_maps = any(isinstance(part, types.MapType) for part in parts)
    if not all(isinstance(part, _DECODABLE_CLASSES if has_maps else _READABLE_CLASSES) for part in parts):
        return None
    # `JsonConverter` fills only the last of the fields that have the same name.
    if any(isinstance(part, types.StructType) and len(set(part.names)) < len(part) for part in parts):
        return None
    has_floats = any(isinstance(part, types.FloatType | types.DoubleType) for part in parts)
    if has_floats and pc.match_substring_regex(lines, _NEGATIVE_ZERO).true_count:
        return None
    table = (
        _decode_table(lines, schema)
        if has_maps
        else read_json_table(lines, pa.schema(_build_read_type(schema)))
    )
    if table is None:
        return None
    with suppress(_MalformedValueError):
        columns = [
            _convert_array(column.combine_chunks(), field.dataType, settings)
            for column, field in zip(table.columns, schema, strict=True)
        ]
        return ParsedRecords(columns, len(lines))
    return None


def expand_array(lines: pa.Array) -> pa.Array:
    """Return the elements of the only one of `lines` if it is an array of standard JSON, or else `lines`."""
    if len(lines) == 1:
        with suppress(msgspec.DecodeError, RecursionError):
            if elements := msgspec.json.decode(view_string_bytes(lines), type=list[msgspec.Raw]):
                offsets = np.cumsum([0, *map(len, elements)], dtype=np.int32)
                buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(elements))]
                return pa.Array.from_buffers(pa.string(), len(elements), buffers)
    return lines


def separate_objects(lines: pa.Array) -> tuple[pa.Array, pa.Array, list[str]]:
    """Return which of `lines` may be objects, the lines for Arrow, and the others, such as truncated ones.

    Each of the others is exactly one record. If one might not be, there are no others.
    """
    is_object = _find_objects(lines)
    if is_object.true_count and is_object.false_count:
        others = lines.filter(pc.invert(is_object)).to_pylist()
        if all(text.startswith("{") or not (is_blank(text) or "[" in text) for text in others):
            return is_object, lines.filter(is_object), others
    return is_object, lines, []


def parse_json_lines(
    lines: pa.Array, schema: types.StructType, settings: JsonSettings, keeps_source: bool
) -> Iterator[ParsedRecords]:
    """Yield the columns of `schema` for the records `lines`, after the parse mode."""
    parsed_schema = remove_corrupt_column(schema, settings.record)
    converter = JsonConverter(parsed_schema, settings, keeps_source)

    def convert_block(block: pa.Array) -> ParsedRecords | None:
        is_object, objects, other_texts = separate_objects(block)
        records = convert_json_block(objects if other_texts else expand_array(block), parsed_schema, settings)
        if records is None or not other_texts:
            return records
        others = converter.convert_records(other_texts)
        return ParsedRecords(
            [interleave(is_object, *pair) for pair in zip(records.columns, others.columns, strict=True)],
            len(block),
            interleave(is_object, pa.nulls(len(objects), pa.string()), others.corrupt_texts),
        )

    for records in process_in_pieces(lines, convert_block, converter.convert_records):
        yield apply_parse_mode(records, schema, settings.record)


def process_in_pieces(
    lines: pa.Array, process_block: Callable[[pa.Array], T | None], process_texts: Callable[[list[str]], T]
) -> Iterator[T]:
    """Yield results for consecutive pieces of `lines`. `process_texts` gets the rejected blocks."""
    if not len(lines):
        return
    if (result := process_block(lines)) is not None:
        yield result
    elif len(lines) < _MIN_RETRIED_RECORDS:
        yield process_texts(lines.to_pylist())
    else:
        size = math.ceil(len(lines) / _PIECE_COUNT)
        for start in range(0, len(lines), size):
            yield from process_in_pieces(lines.slice(start, size), process_block, process_texts)


class _MalformedValueError(Exception):
    """A string is not a value of its field's type."""


def _find_objects(lines: pa.Array) -> pa.Array:
    """Return whether each of `lines` starts and ends as an object does."""

    def test_braces(texts: pa.Array) -> pa.Array:
        return pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))

    is_object = test_braces(lines)
    return test_braces(pc.ascii_trim(lines, JSON_WHITESPACE)) if is_object.false_count else is_object


def _has_special_numbers_outside_strings(lines: pa.Array) -> bool:
    return bool(pc.match_substring_regex(lines, r'^(?:[^"]|"(?:[^"\\]|\\.)*")*[IN]').true_count)


def _decode_table(lines: pa.Array, schema: types.StructType) -> pa.Table | None:
    """Return one row per line, or None unless each is one object that fits `schema`."""
    with suppress(msgspec.DecodeError, RecursionError, OverflowError, pa.ArrowInvalid), pause_gc():
        # Without a name, the rows are freed before the collector resumes.
        structs = pa.array(
            list(map(_create_decoder(schema).decode, list_bytes(lines))), _build_read_type(schema)
        )
        return pa.Table.from_struct_array(structs)
    return None


@functools.lru_cache(maxsize=64)
def _create_decoder(schema: types.StructType) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_build_decoded_type(schema))


def _build_decoded_type(data_type: types.DataType) -> Any:
    """Return the Python type of the values of `_build_read_type(data_type)` that are not null."""
    match data_type:
        case types.StructType():
            fields = {field.name: _build_decoded_type(field.dataType) | None for field in data_type}
            return TypedDict("Record", fields, total=False)  # type: ignore[operator]
        case types.ArrayType():
            return GenericAlias(list, _build_decoded_type(data_type.elementType) | None)
        case types.MapType():
            return GenericAlias(dict, (str, _build_decoded_type(data_type.valueType) | None))
        case types.IntegralType():
            return int
        case types.DoubleType():
            return float
        case types.BooleanType():
            return bool
    return str


def _build_read_type(data_type: types.DataType) -> pa.DataType:
    match data_type:
        case types.StructType():
            return pa.struct([(field.name, _build_read_type(field.dataType)) for field in data_type])
        case types.ArrayType():
            return pa.list_(_build_read_type(data_type.elementType))
        case types.MapType():
            return pa.map_(pa.string(), _build_read_type(data_type.valueType))
        case types.DatetimeType():
            return pa.string()
    return build_engine_arrow_type(data_type)


def _convert_array(array: pa.Array, data_type: types.DataType, settings: JsonSettings) -> pa.Array:
    arrow_type = build_engine_arrow_type(data_type)
    match data_type:
        case types.StructType():
            children = [
                _convert_array(child, field.dataType, settings)
                for child, field in zip(array.flatten(), data_type, strict=True)
            ]
            return pa.StructArray.from_arrays(children, type=arrow_type, mask=array.is_null())
        case types.ArrayType():
            items = _convert_array(array.values, data_type.elementType, settings)
            return pa.ListArray.from_arrays(array.offsets, items, arrow_type, mask=array.is_null())
        case types.MapType():
            items = _convert_array(array.items, data_type.valueType, settings)
            return pa.MapArray.from_arrays(array.offsets, array.keys, items, arrow_type, mask=array.is_null())
        case types.DatetimeType():
            values = parse_values(array, data_type, settings.record.values)
            if values.null_count > array.null_count:
                raise _MalformedValueError
            return values
    return array
