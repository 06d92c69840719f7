"""Python values as Arrow arrays, by the rules of Spark's pickled UDFs and of `createDataFrame(rdd)`.

A value of the wrong Python type becomes null, and an integer that is too wide wraps around. Nested values are
converted column by column, so values of exactly the expected types need no Python call each.
"""

import datetime
import decimal
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa
from pyspark.sql import types

from sparkish.sql.errors import EvaluationError
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.sql.types.numbers import format_double, round_decimal, wrap_integer
from sparkish.util.gc_pause import pause_gc

# The Python type that `pa.array` converts as Spark does, or else rejects.
_EXACT_TYPES: dict[type[types.DataType], type] = {
    types.BooleanType: bool,
    types.ByteType: int,
    types.ShortType: int,
    types.IntegerType: int,
    types.LongType: int,
    types.FloatType: float,
    types.DoubleType: float,
    types.StringType: str,
    types.BinaryType: bytes,
    types.DecimalType: decimal.Decimal,
    types.DateType: datetime.date,
}


def coerce_values(values: Sequence[Any], data_type: types.DataType) -> pa.Array:
    """Return `values` in the engine representation of `data_type`."""
    arrow_type = build_engine_arrow_type(data_type)
    match data_type:
        case types.StructType():
            children = list(map(coerce_values, split_fields(values, data_type), _list_field_types(data_type)))
            return pa.StructArray.from_arrays(children, type=arrow_type, mask=_find_nulls(values))
        case types.ArrayType():
            lists = values
            if not set(map(type, values)) <= {list, tuple, NoneType}:
                lists = [value if _is_sequence(value) else None for value in values]
            elements = coerce_values(list(chain.from_iterable(filter(None, lists))), data_type.elementType)
            return pa.ListArray.from_arrays(_build_offsets(lists), elements, mask=_find_nulls(lists))
        case types.MapType():
            maps = [value if isinstance(value, dict) else None for value in values]
            keys = coerce_values([key for map_ in filter(None, maps) for key in map_], data_type.keyType)
            if keys.null_count:
                raise EvaluationError("NULL_MAP_KEY", f"A key is null or not of type {data_type.keyType}.")
            items = [item for map_ in filter(None, maps) for item in map_.values()]
            return pa.MapArray.from_arrays(
                _build_offsets(maps), keys, coerce_values(items, data_type.valueType), mask=_find_nulls(maps)
            )
    if set(map(type, values)) <= {NoneType, _EXACT_TYPES.get(type(data_type))}:
        try:
            return pa.array(values, arrow_type)
        except (ValueError, TypeError, OverflowError):
            pass  # A value is out of range, or needs rounding.
    coerce = _select_coercion(data_type, arrow_type)
    return pa.array([None if value is None else coerce(value) for value in values], arrow_type)


def split_fields(rows: Sequence[Any], schema: types.StructType) -> list[Sequence[Any]]:
    """Return the values of each field. A sequence is matched by position, and a dict or object by name."""
    names = schema.names
    if not all(issubclass(row_type, tuple | list) for row_type in set(map(type, rows))):
        rows = [_list_fields(row, names) for row in rows]
    for length in set(map(len, rows)) - {len(names)}:
        message = f"A row has {length} values, but its schema has {len(names)} fields."
        raise EvaluationError("STRUCT_ARRAY_LENGTH_MISMATCH", message)
    # `zip` allocates an iterator for each row.
    with pause_gc():
        return list(zip(*rows, strict=True)) or [()] * len(names)


def _list_fields(row: Any, names: list[str]) -> Sequence[Any]:
    if isinstance(row, tuple | list):
        return row
    if row is None:
        return [None] * len(names)
    if isinstance(row, dict):
        return [row.get(name) for name in names]
    if hasattr(row, "__dict__"):
        return [vars(row).get(name) for name in names]
    raise ValueError(f"A struct must be a tuple, list, dict or object, not {row!r}.")


def _list_field_types(schema: types.StructType) -> list[types.DataType]:
    return [field.dataType for field in schema]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | bytes | bytearray) or type(value).__module__ == "array"


def _find_nulls(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _build_offsets(collections: Sequence[Any]) -> pa.Array:
    return pa.array(accumulate([len(items or ()) for items in collections], initial=0), pa.int32())


def _select_coercion(data_type: types.DataType, arrow_type: pa.DataType) -> Callable[[Any], Any]:
    """Return the function that converts a value other than None to one that `pa.array` accepts."""
    match data_type:
        case types.IntegralType() | types.YearMonthIntervalType():
            return partial(_wrap_integer, arrow_type.bit_width)
        case types.DecimalType():
            return partial(_round_decimal, data_type)
        case types.StringType():
            return _format_value
        case types.BinaryType():
            return _encode_value
        case types.BooleanType() | types.FloatType() | types.DoubleType():
            accepted_type = _EXACT_TYPES[type(data_type)]
            return lambda value: value if isinstance(value, accepted_type) else None
        case types.NullType():
            return lambda _: None
    return data_type.toInternal


def _wrap_integer(bit_width: int, value: Any) -> int | None:
    if not isinstance(value, int) or isinstance(value, bool) or not -(1 << 63) <= value < 1 << 63:
        return None
    return wrap_integer(value, bit_width)


def _round_decimal(data_type: types.DecimalType, value: Any) -> decimal.Decimal | None:
    if not isinstance(value, decimal.Decimal) or not value.is_finite():
        return None
    if (rounded := round_decimal(value, data_type.precision, data_type.scale)) is not None:
        return rounded
    message = f"The value {value} does not fit in {data_type.simpleString()}."
    raise EvaluationError("NUMERIC_VALUE_OUT_OF_RANGE.WITHOUT_SUGGESTION", message)


def _encode_value(value: Any) -> bytes | None:
    if isinstance(value, str):
        return value.encode()
    return bytes(value) if isinstance(value, bytes | bytearray) else None


def _format_value(value: Any) -> str:
    """Return what `toString` gives for `value` in the JVM."""
    match value:
        case str():
            return value
        case None:
            return "null"
        case bool():
            return "true" if value else "false"
        case int() | decimal.Decimal():
            return str(value)
        case float():
            return format_double(value)
        case list():
            return f"[{', '.join(map(_format_value, value))}]"
        case dict() if len(value) <= 1:
            return f"{{{''.join(f'{_format_value(k)}={_format_value(v)}' for k, v in value.items())}}}"
    # Spark's text for these depends on addresses or hash codes in the JVM.
    raise TypeError(f"A value of type {type(value).__name__} cannot be stored as a string. Call str on it.")
