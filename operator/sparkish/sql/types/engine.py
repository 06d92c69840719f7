"""The engine representation: how each Spark type is stored in DuckDB and in Arrow inside a query.

It differs from the Arrow types that users see in these ways:

- A timestamp has no zone, and counts microseconds in UTC. Lowerings apply the session's zone explicitly.
- A day-time interval is a 64-bit count of microseconds; a year-month interval is a 32-bit count of months.
- A column of the null type is a 32-bit integer that is always null.
- Struct fields are named `f0`, `f1`, ... and columns `c0`, `c1`, ..., so no user's name reaches DuckDB.
- A variant is a struct of its value and its metadata.
- Everything is nullable.
"""

from collections.abc import Iterable

import pyarrow as pa
from pyspark.sql import types

from sparkish.errors import UnsupportedError

_ATOMIC_TYPES: dict[type[types.DataType], tuple[str, pa.DataType]] = {
    types.NullType: ("INTEGER", pa.int32()),
    types.BooleanType: ("BOOLEAN", pa.bool_()),
    types.ByteType: ("TINYINT", pa.int8()),
    types.ShortType: ("SMALLINT", pa.int16()),
    types.IntegerType: ("INTEGER", pa.int32()),
    types.LongType: ("BIGINT", pa.int64()),
    types.FloatType: ("FLOAT", pa.float32()),
    types.DoubleType: ("DOUBLE", pa.float64()),
    types.StringType: ("VARCHAR", pa.string()),
    types.BinaryType: ("BLOB", pa.binary()),
    types.DateType: ("DATE", pa.date32()),
    types.TimestampType: ("TIMESTAMP", pa.timestamp("us")),
    types.TimestampNTZType: ("TIMESTAMP", pa.timestamp("us")),
    types.DayTimeIntervalType: ("BIGINT", pa.int64()),
    types.YearMonthIntervalType: ("INTEGER", pa.int32()),
    types.CalendarIntervalType: ("INTERVAL", pa.month_day_nano_interval()),
    types.VariantType: ("STRUCT(f0 BLOB, f1 BLOB)", pa.struct([("f0", pa.binary()), ("f1", pa.binary())])),
}


def format_engine_type(data_type: types.DataType) -> str:
    """Return the DuckDB type of `data_type` as SQL text."""
    match data_type:
        case types.DecimalType():
            return f"DECIMAL({data_type.precision:d}, {data_type.scale:d})"
        case types.ArrayType():
            return f"{format_engine_type(data_type.elementType)}[]"
        case types.MapType():
            return f"MAP({format_engine_type(data_type.keyType)}, {format_engine_type(data_type.valueType)})"
        case types.StructType() if data_type.fields:
            fields = (f"f{i} {format_engine_type(field.dataType)}" for i, field in enumerate(data_type))
            return f"STRUCT({', '.join(fields)})"
    return _get_atomic_type(data_type)[0]


def format_struct(fields: Iterable[str]) -> str:
    """Return SQL for a struct in the engine representation, given the SQL of each field."""
    return f"struct_pack({', '.join(f'f{index} := {field}' for index, field in enumerate(fields))})"


def build_engine_arrow_type(data_type: types.DataType) -> pa.DataType:
    match data_type:
        case types.DecimalType():
            return pa.decimal128(data_type.precision, data_type.scale)
        case types.ArrayType():
            return pa.list_(build_engine_arrow_type(data_type.elementType))
        case types.MapType():
            return pa.map_(
                build_engine_arrow_type(data_type.keyType), build_engine_arrow_type(data_type.valueType)
            )
        case types.StructType() if data_type.fields:
            return pa.struct(
                [(f"f{i}", build_engine_arrow_type(field.dataType)) for i, field in enumerate(data_type)]
            )
    return _get_atomic_type(data_type)[1]


def build_engine_schema(data_types: Iterable[types.DataType]) -> pa.Schema:
    return pa.schema([(f"c{i}", build_engine_arrow_type(type_)) for i, type_ in enumerate(data_types)])


def _get_atomic_type(data_type: types.DataType) -> tuple[str, pa.DataType]:
    representation = _ATOMIC_TYPES.get(type(data_type))
    if representation is None or getattr(data_type, "collation", "UTF8_BINARY") != "UTF8_BINARY":
        raise UnsupportedError(f"The data type {data_type.simpleString()} is not supported.")
    return representation
