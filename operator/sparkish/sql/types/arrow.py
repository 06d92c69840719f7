"""Converts between the Arrow types that users and files have, and the engine representation.

Columns and struct fields are matched by position. Buffers are shared wherever the layouts are the same.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.pandas.types import _deduplicate_field_names, to_arrow_metadata, to_arrow_type

from sparkish.sql.types.engine import build_engine_arrow_type

# `pa.Array`, `pa.ChunkedArray`, `pa.RecordBatch` or `pa.Table`. The result has the same class.
ArrowData = Any

_TYPES_WITHOUT_USER_FORM = (types.YearMonthIntervalType, types.CalendarIntervalType)


def convert_to_engine(data: ArrowData, data_type: types.DataType) -> ArrowData:
    """Return `data` in the engine representation of `data_type`, which is the schema for a table or batch.

    Values are cast where Arrow can do so without loss. A timestamp without a zone is taken to be in UTC, and
    nanoseconds are truncated.
    """
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _convert_columns(data, data_type, _build_engine_field)
    return _convert_array(data, build_engine_arrow_type(data_type))


def convert_from_engine(data: ArrowData, data_type: types.DataType) -> ArrowData:
    """Return `data`, which has the engine representation, with the types of `build_user_arrow_type`."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _convert_columns(data, data_type, lambda _, field: _build_user_field(field))
    return _convert_array(data, build_user_arrow_type(data_type))


def build_user_arrow_type(data_type: types.DataType) -> pa.DataType:
    """Return the Arrow type that PySpark gives `data_type`. Duplicate field names get PySpark's suffixes.

    Year-month and calendar intervals, which PySpark cannot convert, keep the engine representation.
    """
    match data_type:
        case types.ArrayType():
            element_type = build_user_arrow_type(data_type.elementType)
            return pa.list_(_create_field("element", element_type, data_type.containsNull))
        case types.MapType():
            value_type = build_user_arrow_type(data_type.valueType)
            value_field = _create_field("value", value_type, data_type.valueContainsNull)
            key_type = build_user_arrow_type(data_type.keyType)
            # Arrow rejects keys of the null type, which only the empty `map()` has.
            return pa.map_(pa.int32() if pa.types.is_null(key_type) else key_type, value_field)
        case types.StructType():
            unique_fields = _deduplicate_field_names(data_type)
            assert isinstance(unique_fields, types.StructType)
            return pa.struct([_build_user_field(field) for field in unique_fields])
    if isinstance(data_type, _TYPES_WITHOUT_USER_FORM):
        return build_engine_arrow_type(data_type)
    return to_arrow_type(data_type, timezone="UTC")


def _build_engine_field(index: int, field: types.StructField) -> pa.Field:
    return pa.field(f"c{index}", build_engine_arrow_type(field.dataType))


def _build_user_field(field: types.StructField) -> pa.Field:
    arrow_type = build_user_arrow_type(field.dataType)
    return _create_field(field.name, arrow_type, field.nullable, to_arrow_metadata(field.metadata))


def _create_field(name: str, arrow_type: pa.DataType, is_nullable: bool, metadata: Any = None) -> pa.Field:
    # Arrow requires a field of the null type, such as the element of `array()`, to be nullable.
    return pa.field(name, arrow_type, is_nullable or pa.types.is_null(arrow_type), metadata)


def _convert_columns(
    data: ArrowData, schema: types.DataType, build_field: Callable[[int, types.StructField], pa.Field]
) -> ArrowData:
    assert isinstance(schema, types.StructType)
    if not schema.fields:
        # Selecting keeps the row count.
        return data.select([])
    fields = [build_field(index, field) for index, field in enumerate(schema)]
    columns = [_convert_array(column, field.type) for column, field in zip(data.columns, fields, strict=True)]
    return type(data).from_arrays(columns, schema=pa.schema(fields))


def _convert_array(array: ArrowData, target_type: pa.DataType) -> ArrowData:
    # DuckDB has its own name for the elements of a list.
    if array.type.equals(target_type, check_metadata=True):
        return array
    if isinstance(array, pa.ChunkedArray):
        return pa.chunked_array([_convert_array(chunk, target_type) for chunk in array.chunks], target_type)
    if pa.types.is_null(array.type) or pa.types.is_null(target_type):
        return pa.nulls(len(array), target_type)
    if pa.types.is_dictionary(array.type):
        return _convert_array(array.dictionary_decode(), target_type)
    if pa.types.is_struct(target_type) and pa.types.is_struct(array.type):
        return _convert_struct(array, target_type)
    if pa.types.is_map(target_type) and pa.types.is_map(array.type):
        entry_type = pa.struct([target_type.key_field, target_type.item_field])
        return _replace_values(array, target_type, entry_type)
    if pa.types.is_list(target_type) and pa.types.is_nested(array.type):
        if not pa.types.is_list(array.type):
            array = array.cast(pa.list_(array.type.value_type))
        return _replace_values(array, target_type, target_type.value_type)
    if _is_temporal(array.type):
        array = array.cast(_with_microseconds(array.type), safe=array.type.unit != "ns")
    return array.cast(target_type)


def _convert_struct(array: pa.StructArray, target_type: pa.StructType) -> pa.StructArray:
    source_fields = [array.field(index) for index in range(array.type.num_fields)]
    children = [
        _convert_array(child, field.type) for child, field in zip(source_fields, target_type, strict=True)
    ]
    # A slice has an offset, which `field` has applied to the children and the validity bitmap must not have.
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(target_type, len(array), [validity], children=children)


def _replace_values(array: pa.ListArray, target_type: pa.DataType, value_type: pa.DataType) -> pa.Array:
    """Return the lists or maps of `array`, with their values converted to `value_type`."""
    if array.offset or (len(array) and array.offsets[-1].as_py() < len(array.values)):
        # A slice refers to all values of its parent, which would each be converted once per slice.
        array = pa.concat_arrays([array])
    values = _convert_array(array.values, value_type)
    return pa.Array.from_buffers(target_type, len(array), array.buffers()[:2], children=[values])


def _is_temporal(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(arrow_type) or pa.types.is_duration(arrow_type))


def _with_microseconds(arrow_type: pa.DataType) -> pa.DataType:
    return pa.duration("us") if pa.types.is_duration(arrow_type) else pa.timestamp("us", arrow_type.tz)
