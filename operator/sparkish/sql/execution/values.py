"""Conversion between Arrow in the engine representation and Python values as in `Literal`."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from sparkish.sql.types.containers import restore_nulls, split_lists


def convert_scalar(scalar: pa.Scalar) -> Any:
    """Return an Arrow scalar in the engine representation as the value of a `Literal`."""
    if not scalar.is_valid:
        return None
    match scalar:
        case pa.Date32Scalar() | pa.TimestampScalar():
            return scalar.value
        case pa.MonthDayNanoIntervalScalar():
            months, days, nanoseconds = scalar.as_py()
            return months, days, nanoseconds // 1000
        case pa.ListScalar():
            return tuple(map(convert_scalar, scalar.values))
        case pa.StructScalar():
            return tuple(map(convert_scalar, scalar.values()))
    return scalar.as_py()


def list_values(array: pa.Array) -> list[Any]:
    """Return `convert_scalar` of each element of `array`."""
    if pa.types.is_date32(array.type):
        array = array.view(pa.int32())
    elif pa.types.is_timestamp(array.type):
        array = array.view(pa.int64())
    elif pa.types.is_struct(array.type):
        return restore_nulls(array, zip(*map(list_values, array.flatten()), strict=True))
    elif pa.types.is_nested(array.type):
        return restore_nulls(array, split_lists(array, lambda elements: tuple(list_values(elements))))
    elif pa.types.is_interval(array.type):
        return [convert_scalar(scalar) for scalar in array]
    values: list[Any] = array.to_pylist()
    return values


def build_array(values: Sequence[Any], arrow_type: pa.DataType) -> pa.Array:
    """Reverse `list_values`."""
    convert = _build_converter(arrow_type)
    return pa.array(values if convert is None else [convert(value) for value in values], arrow_type)


def build_text_array(text: str) -> pa.Array:
    """Return `pa.array([text])`, without the import of pandas that `pa.array` causes."""
    data = text.encode()
    offsets = struct.pack("=2i", 0, len(data))
    return pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def build_empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """Return a batch without rows. Unlike `schema.empty_table`, this does not import pandas."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def _build_converter(arrow_type: pa.DataType) -> Callable[[Any], Any] | None:
    """Return the function that adapts a value for `pa.array`, or None if that accepts it as it is."""
    if pa.types.is_interval(arrow_type):
        return lambda value: value and (value[0], value[1], value[2] * 1000)
    if not pa.types.is_nested(arrow_type):
        return None
    converters = [
        _build_converter(arrow_type.field(index).type) or _keep_value
        for index in range(arrow_type.num_fields)
    ]
    if all(convert is _keep_value for convert in converters):
        return (lambda value: value and tuple(value)) if pa.types.is_struct(arrow_type) else None
    if pa.types.is_struct(arrow_type):
        return lambda value: value and tuple([f(field) for f, field in zip(converters, value, strict=True)])
    return lambda value: None if value is None else list(map(converters[0], value))


def _keep_value(value: Any) -> Any:
    return value
