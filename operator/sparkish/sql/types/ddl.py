"""Formats names, data types and schemas as Spark SQL text."""

import re
from collections.abc import Sequence

from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def quote_name(parts: Sequence[str]) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def format_multipart_name(parts: Sequence[str]) -> str:
    """Return a name in which only the parts that need backticks have them."""
    return ".".join(part if _PLAIN_NAME.fullmatch(part) else quote_name([part]) for part in parts)


def format_schema_ddl(schema: StructType) -> str:
    """Return the result of `StructType.toDDL`."""
    return ",".join(_format_field(field, " ") for field in schema)


def format_type(data_type: DataType) -> str:
    """Return `data_type` as error messages and the names of casts show it."""
    return data_type.simpleString().upper()


def format_type_sql(data_type: DataType) -> str:
    match data_type:
        case StructType():
            return f"STRUCT<{', '.join(_format_field(field, ': ') for field in data_type)}>"
        case ArrayType():
            return f"ARRAY<{format_type_sql(data_type.elementType)}>"
        case MapType():
            return f"MAP<{format_type_sql(data_type.keyType)}, {format_type_sql(data_type.valueType)}>"
    return format_type(data_type)


def _format_field(field: StructField, separator: str) -> str:
    name = format_multipart_name([field.name])
    text = name + separator + format_type_sql(field.dataType) + ("" if field.nullable else " NOT NULL")
    if (comment := field.metadata.get("comment")) is not None:
        text += " COMMENT '" + comment.replace("'", "\\'") + "'"
    return text
