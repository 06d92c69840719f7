"""Constants as DuckDB SQL. This is the only way in which a user's value reaches a query's text."""

from typing import Any

from pyspark.sql import types

from sparkish.sql.types.engine import format_engine_type, format_struct


def format_string(text: str) -> str:
    """Return an expression whose value is `text`. In DuckDB's strings, only a quote is special."""
    quoted = "'" + text.replace("'", "''") + "'"
    # The parser stops at a NUL character.
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def format_literal(value: Any, data_type: types.DataType) -> str:
    """Return an expression with the engine type of `data_type`. `value` is as in `Literal`."""
    text = "NULL" if value is None else _format_value(value, data_type)
    return f"CAST({text} AS {format_engine_type(data_type)})"


def _format_value(value: Any, data_type: types.DataType) -> str:
    match data_type:
        case types.StringType():
            return format_string(value)
        case types.BooleanType():
            return "true" if value else "false"
        case types.FloatType() | types.DoubleType():
            return f"'{float(value)!r}'"
        case types.DecimalType():
            return f"'{value:f}'"
        case types.BinaryType():
            return f"unhex('{value.hex()}')"
        case types.VariantType():
            return f"struct_pack(f0 := unhex('{value[0].hex()}'), f1 := unhex('{value[1].hex()}'))"
        case types.DateType():
            return f"DATE '1970-01-01' + CAST({value:d} AS INTEGER)"
        case types.TimestampType() | types.TimestampNTZType():
            return f"make_timestamp(CAST({value:d} AS BIGINT))"
        case types.CalendarIntervalType():
            return "to_months({:d}) + to_days({:d}) + to_microseconds({:d})".format(*value)
        case types.ArrayType():
            return _format_list(value, data_type.elementType)
        case types.MapType():
            keys = _format_list([key for key, _ in value], data_type.keyType)
            return f"map({keys}, {_format_list([item for _, item in value], data_type.valueType)})"
        case types.StructType():
            return format_struct(
                format_literal(item, field.dataType) for item, field in zip(value, data_type, strict=True)
            )
    return f"{value:d}"


def _format_list(values: Any, element_type: types.DataType) -> str:
    return f"[{', '.join(format_literal(value, element_type) for value in values)}]"
