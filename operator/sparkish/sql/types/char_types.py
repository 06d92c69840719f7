"""CHAR and VARCHAR columns of tables. As in Spark, each is a string whose metadata has the declared type."""

from pyspark.sql import types

from sparkish.sql.types.constants import STRING
from sparkish.sql.types.nested import contains_type

# The key in a column's metadata for its declared type, as SQL text.
CHAR_TYPE_KEY = "__CHAR_VARCHAR_TYPE_STRING"


def replace_char_types(field: types.StructField) -> types.StructField:
    """Return `field` with STRING for each CHAR and VARCHAR, and with its declared type in its metadata."""
    if not contains_type(field.dataType, (types.CharType, types.VarcharType)):
        return field
    metadata = {**field.metadata, CHAR_TYPE_KEY: field.dataType.simpleString()}
    return types.StructField(field.name, convert_chars_to_strings(field.dataType), field.nullable, metadata)


def format_declared_type(field: types.StructField) -> str:
    return str(field.metadata.get(CHAR_TYPE_KEY) or field.dataType.simpleString())


def convert_chars_to_strings(data_type: types.DataType) -> types.DataType:
    """Return `data_type` with STRING for each CHAR and VARCHAR."""
    match data_type:
        case _ if not contains_type(data_type, (types.CharType, types.VarcharType)):
            return data_type
        case types.ArrayType():
            return types.ArrayType(convert_chars_to_strings(data_type.elementType), data_type.containsNull)
        case types.MapType():
            key_type, value_type = map(convert_chars_to_strings, (data_type.keyType, data_type.valueType))
            return types.MapType(key_type, value_type, data_type.valueContainsNull)
        case types.StructType():
            return types.StructType(
                [
                    types.StructField(f.name, convert_chars_to_strings(f.dataType), f.nullable, f.metadata)
                    for f in data_type
                ]
            )
    return STRING
