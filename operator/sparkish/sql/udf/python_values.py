"""Arrow arrays as the Python values that a `Row` has.

The values equal those of PySpark's converter, which makes several Python calls for each. It still converts
the types that gain nothing from conversion by column.
"""

import datetime
import time
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.conversion import ArrowTableToRowsConversion

from sparkish.api.row import Row, _named_row
from sparkish.sql.execution.values import build_text_array
from sparkish.sql.types.containers import restore_nulls, split_lists, view_values
from sparkish.sql.types.time_units import MICROS_PER_SECOND
from sparkish.util.gc_pause import pause_gc

# Nearer to the limits of `datetime`, a value or its local time may overflow, which PySpark reports.
_MIN_DATE, _MAX_DATE = np.datetime64(datetime.date(2, 1, 1)), np.datetime64(datetime.date(9998, 12, 31))


def list_rows(table: pa.Table | pa.RecordBatch, schema: types.StructType, binary_as_bytes: bool) -> list[Row]:
    """Return the rows of `table`, whose columns have the user's Arrow types."""
    with pause_gc():
        return list(_build_rows(table.columns, len(table), schema, binary_as_bytes))


def list_row_values(
    array: pa.Array | pa.ChunkedArray, data_type: types.DataType, binary_as_bytes: bool
) -> list[Any]:
    """Return the elements of `array`, which has the user's Arrow type."""
    if isinstance(array, pa.ChunkedArray):
        values = []
        for chunk in array.chunks:
            values += list_row_values(chunk, data_type, binary_as_bytes)
        return values
    match data_type:
        case types.StructType():
            return restore_nulls(array, _build_rows(array.flatten(), len(array), data_type, binary_as_bytes))
        case types.ArrayType():
            convert = partial(
                list_row_values, data_type=data_type.elementType, binary_as_bytes=binary_as_bytes
            )
            return restore_nulls(array, split_lists(array, convert))
        case types.MapType():
            entries = split_lists(array, partial(_list_entries, data_type, binary_as_bytes))
            return restore_nulls(array, map(dict, entries))
        case types.DecimalType():
            texts = array.cast(pa.string()).fill_null(build_text_array("0")[0])
            return restore_nulls(array, map(Decimal, texts.to_pylist()))
        case types.DateType() | types.TimestampType() | types.TimestampNTZType() if len(array):
            times = _view_times(array)
            if np.all((days := times.astype("datetime64[D]")) >= _MIN_DATE) and np.all(days <= _MAX_DATE):
                if isinstance(data_type, types.TimestampType):
                    times = _convert_to_local_times(times)
                return restore_nulls(array, times.tolist())
    values = array.to_pylist()
    convert_value = ArrowTableToRowsConversion._create_converter(
        data_type, none_on_identity=True, binary_as_bytes=binary_as_bytes
    )
    return values if convert_value is None else list(map(convert_value, values))


def _build_rows(
    arrays: Sequence[pa.Array], row_count: int, schema: types.StructType, binary_as_bytes: bool
) -> Iterable[Row]:
    columns = [
        list_row_values(array, field.dataType, binary_as_bytes)
        for array, field in zip(arrays, schema, strict=True)
    ]
    rows = zip(*columns, strict=True) if columns else repeat((), row_count)
    return map(_named_row, repeat(schema.fieldNames()), rows)


def _list_entries(map_type: types.MapType, binary_as_bytes: bool, entries: pa.StructArray) -> list[Any]:
    keys = list_row_values(entries.field(0), map_type.keyType, binary_as_bytes)
    items = list_row_values(entries.field(1), map_type.valueType, binary_as_bytes)
    return list(zip(keys, items, strict=True))


def _view_times(array: pa.Array) -> Any:
    """Return dates or timestamps as a NumPy array, with the epoch for each null."""
    if array.null_count:
        # `pa.scalar` would import pandas.
        array = array.fill_null(pa.Array.from_buffers(array.type, 1, [None, pa.py_buffer(bytes(8))])[0])
    if pa.types.is_date32(array.type):
        return view_values(array, "int32").astype("datetime64[D]")
    return view_values(array, f"datetime64[{array.type.unit}]")


def _convert_to_local_times(times: Any) -> Any:
    """Return UTC `times` in the time zone of this process, which PySpark uses instead of the session's."""
    seconds = times.astype("datetime64[s]").view(np.int64).tolist()
    offsets = np.fromiter(map(attrgetter("tm_gmtoff"), map(time.localtime, seconds)), np.int64, len(seconds))
    return times + (offsets * MICROS_PER_SECOND).view("timedelta64[us]")
