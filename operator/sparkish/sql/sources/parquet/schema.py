"""The Spark schema of a Parquet file, and the merging of several."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import types

from sparkish.sql.errors import AnalysisError
from sparkish.sql.types import constants
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import make_nullable, walk_types

# The footer key under which Spark stores its own schema, as JSON.
SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
# The key of a field's Parquet id in a `StructField`'s metadata.
FIELD_ID_KEY = "sparkish.fieldId"
# The key of the ids of the elements, keys and values inside a field, by paths such as `element.key`.
NESTED_IDS_KEY = "sparkish.nestedFieldIds"
# The key of the names that a field may have in a file without ids, in place of its own name.
MAPPED_NAMES_KEY = "sparkish.mappedNames"
ARROW_FIELD_ID_KEY = b"PARQUET:field_id"

_PHYSICAL_TYPES = {
    "BOOLEAN": constants.BOOLEAN,
    "INT32": constants.INT,
    "INT64": constants.LONG,
    "INT96": constants.TIMESTAMP,
    "FLOAT": constants.FLOAT,
    "DOUBLE": constants.DOUBLE,
    "BYTE_ARRAY": constants.BINARY,
    "FIXED_LEN_BYTE_ARRAY": constants.BINARY,
}
_LOGICAL_TYPES = {
    "STRING": constants.STRING,
    "ENUM": constants.STRING,
    "JSON": constants.STRING,
    "BSON": constants.BINARY,
    "DATE": constants.DATE,
}
# By bit width. An unsigned integer needs the type of twice its width.
_INTEGER_TYPES = {
    8: constants.BYTE,
    16: constants.SHORT,
    32: constants.INT,
    64: constants.LONG,
    128: types.DecimalType(20, 0),
}


class IllegalType(types.DataType):
    """A Parquet type that Spark has no type for. A file that has one can still give its other columns."""

    def __init__(self, description: str) -> None:
        self.description = description

    def simpleString(self) -> str:
        return self.description


NANOSECOND_TIMESTAMP = IllegalType("TIMESTAMP(NANOS)")
UUID = IllegalType("UUID")


class SchemaOptions(NamedTuple):
    reads_binary_as_string: bool
    reads_nanos_as_long: bool


def convert_stored_schema(footer: pq.FileMetaData, keeps_ids: bool = False) -> types.StructType:
    """Return the types in which the columns of a file are stored, whatever its writer's own schema says."""
    leaves = (footer.schema.column(index) for index in range(footer.num_columns))
    return _convert_fields(footer.schema.to_arrow_schema(), leaves, keeps_ids)


def infer_file_schema(footer: pq.FileMetaData, options: SchemaOptions) -> types.StructType:
    """Return the schema that Spark stored in `footer`, or else the stored types."""
    if spark_schema := (footer.metadata or {}).get(SPARK_SCHEMA_KEY):
        try:
            return make_nullable(types.StructType.fromJson(json.loads(spark_schema)))
        except (ValueError, KeyError, TypeError):
            pass  # As in Spark, an unreadable schema is ignored.
    replacements: dict[types.DataType, types.DataType] = {}
    if options.reads_binary_as_string:
        replacements[constants.BINARY] = constants.STRING
    if options.reads_nanos_as_long:
        replacements[NANOSECOND_TIMESTAMP] = constants.LONG
    schema = _replace_types(convert_stored_schema(footer), replacements)
    assert isinstance(schema, types.StructType)
    for field in schema:
        for part in walk_types(field.dataType):
            if isinstance(part, IllegalType):
                raise AnalysisError(
                    "PARQUET_TYPE_ILLEGAL",
                    f"The column `{field.name}` has the Parquet type {part.description}, which Spark SQL "
                    "lacks. Write it with another type, or read with a schema that omits it.",
                )
    return schema


def merge_types(left: types.DataType, right: types.DataType, is_case_sensitive: bool) -> types.DataType:
    """Return the type that has the fields of both `left` and `right`, as `mergeSchema` does."""
    match left, right:
        case _ if left == right:
            return left
        case types.StructType(), types.StructType():
            normalize = str if is_case_sensitive else str.lower
            remaining = {normalize(field.name): field for field in right}
            fields = []
            for field in left:
                other = remaining.pop(normalize(field.name), field)
                data_type = merge_types(field.dataType, other.dataType, is_case_sensitive)
                fields.append(types.StructField(field.name, data_type, True, field.metadata))
            return types.StructType([*fields, *remaining.values()])
        case types.ArrayType(), types.ArrayType():
            return types.ArrayType(merge_types(left.elementType, right.elementType, is_case_sensitive))
        case types.MapType(), types.MapType():
            return types.MapType(
                merge_types(left.keyType, right.keyType, is_case_sensitive),
                merge_types(left.valueType, right.valueType, is_case_sensitive),
            )
        case types.DecimalType(), types.DecimalType() if left.scale == right.scale:
            return types.DecimalType(max(left.precision, right.precision), left.scale)
        case (types.NullType(), _) | (_, types.NullType()):
            return right if left == constants.NULL else left
    raise AnalysisError(
        "CANNOT_MERGE_SCHEMAS",
        f"A column is {format_type(left)} in one file and {format_type(right)} in another.",
    )


def _convert_fields(
    fields: Iterable[pa.Field], leaves: Iterator[pq.ColumnSchema], keeps_ids: bool
) -> types.StructType:
    converted = []
    for field in fields:
        field_id = (field.metadata or {}).get(ARROW_FIELD_ID_KEY) if keeps_ids else None
        metadata = {FIELD_ID_KEY: int(field_id)} if field_id else None
        converted.append(
            types.StructField(field.name, _convert_type(field.type, leaves, keeps_ids), True, metadata)
        )
    return types.StructType(converted)


def _convert_type(
    arrow_type: pa.DataType, leaves: Iterator[pq.ColumnSchema], keeps_ids: bool
) -> types.DataType:
    """Take the nesting from `arrow_type`, and the rest from `leaves`: Arrow's type hides INT96, for one."""
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    if pa.types.is_struct(arrow_type):
        return _convert_fields(arrow_type, leaves, keeps_ids)
    if pa.types.is_map(arrow_type):
        return types.MapType(
            _convert_type(arrow_type.key_type, leaves, keeps_ids),
            _convert_type(arrow_type.item_type, leaves, keeps_ids),
        )
    if pa.types.is_nested(arrow_type):
        return types.ArrayType(_convert_type(arrow_type.value_type, leaves, keeps_ids))
    return _convert_leaf(next(leaves))


def _convert_leaf(column: pq.ColumnSchema) -> types.DataType:
    kind = column.logical_type.type
    if kind in _LOGICAL_TYPES:
        return _LOGICAL_TYPES[kind]
    annotation = json.loads(column.logical_type.to_json())
    match annotation["Type"]:
        case "None" | "Null":
            return _PHYSICAL_TYPES[column.physical_type]
        case "Int":
            return _INTEGER_TYPES[annotation["bitWidth"] * (1 if annotation["isSigned"] else 2)]
        case "Decimal" if column.precision <= 38:
            return types.DecimalType(column.precision, column.scale)
        case "Timestamp" if annotation["timeUnit"] == "nanoseconds":
            return NANOSECOND_TIMESTAMP
        case "Timestamp":
            return constants.TIMESTAMP if annotation["isAdjustedToUTC"] else constants.TIMESTAMP_NTZ
    return IllegalType(str(column.logical_type))


def _replace_types(
    data_type: types.DataType, replacements: dict[types.DataType, types.DataType]
) -> types.DataType:
    match data_type:
        case types.StructType():
            return types.StructType(
                [
                    types.StructField(field.name, _replace_types(field.dataType, replacements))
                    for field in data_type
                ]
            )
        case types.ArrayType():
            return types.ArrayType(_replace_types(data_type.elementType, replacements))
        case types.MapType():
            return types.MapType(
                _replace_types(data_type.keyType, replacements),
                _replace_types(data_type.valueType, replacements),
            )
    return replacements.get(data_type, data_type)
