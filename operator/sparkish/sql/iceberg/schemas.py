"""Conversion between Iceberg's schemas and Spark's."""

import itertools
from collections.abc import Iterator, Sequence

from pyiceberg import types as ice
from pyiceberg.schema import Schema, index_by_id
from pyiceberg.table.name_mapping import MappedField, NameMapping
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.sources.parquet.schema import FIELD_ID_KEY, MAPPED_NAMES_KEY, NESTED_IDS_KEY
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY, GENERATION_EXPRESSION_KEY
from sparkish.sql.types import constants
from sparkish.sql.types.ddl import format_type

_SPARK_TYPES: dict[type[ice.IcebergType], types.DataType] = {
    ice.BooleanType: constants.BOOLEAN,
    ice.IntegerType: constants.INT,
    ice.LongType: constants.LONG,
    ice.FloatType: constants.FLOAT,
    ice.DoubleType: constants.DOUBLE,
    ice.DateType: constants.DATE,
    ice.TimestamptzType: constants.TIMESTAMP,
    ice.TimestampType: constants.TIMESTAMP_NTZ,
    ice.StringType: constants.STRING,
    ice.BinaryType: constants.BINARY,
}
_ICEBERG_TYPES: dict[type[types.DataType], type[ice.IcebergType]] = {
    **{type(spark_type): iceberg_class for iceberg_class, spark_type in _SPARK_TYPES.items()},
    types.ByteType: ice.IntegerType,
    types.ShortType: ice.IntegerType,
    types.CharType: ice.StringType,
    types.VarcharType: ice.StringType,
}
_READ_ONLY_TYPES: dict[type[ice.IcebergType], types.DataType] = {
    ice.UUIDType: constants.STRING,
    ice.FixedType: constants.BINARY,
}


def convert_to_spark_schema(schema: Schema) -> types.StructType:
    """Return the columns that users see. Raise `UnsupportedError` if one cannot be read."""
    return _convert_fields(schema.fields)


def convert_to_spark_type(data_type: ice.IcebergType, name: str) -> types.DataType:
    match data_type:
        case ice.StructType():
            return _convert_fields(data_type.fields)
        case ice.ListType():
            return types.ArrayType(
                convert_to_spark_type(data_type.element_type, name), not data_type.element_required
            )
        case ice.MapType():
            return types.MapType(
                convert_to_spark_type(data_type.key_type, name),
                convert_to_spark_type(data_type.value_type, name),
                not data_type.value_required,
            )
        case ice.DecimalType():
            return types.DecimalType(data_type.precision, data_type.scale)
    if spark_type := _SPARK_TYPES.get(type(data_type)) or _READ_ONLY_TYPES.get(type(data_type)):
        return spark_type
    raise UnsupportedError(f"The Iceberg type {data_type} of the column `{name}` is not supported.")


def _convert_fields(fields: Sequence[ice.NestedField]) -> types.StructType:
    for field in fields:
        if field.initial_default is not None:
            raise UnsupportedError(
                f"The default value of the Iceberg column `{field.name}` is not supported."
            )
    return types.StructType(
        [
            types.StructField(
                field.name,
                convert_to_spark_type(field.field_type, field.name),
                field.optional,
                {"comment": field.doc} if field.doc else None,
            )
            for field in fields
        ]
    )


def build_stored_schema(schema: Schema, name_mapping: NameMapping | None = None) -> types.StructType:
    """Return the Spark schema with field ids, and with the names that they have in files without ids."""
    names_by_id = None if name_mapping is None else dict(_list_mapped_names(name_mapping.root))

    def convert_type(data_type: ice.IcebergType, name: str) -> types.DataType:
        match data_type:
            case ice.StructType():
                return types.StructType(list(map(convert_field, data_type.fields)))
            case ice.ListType():
                return types.ArrayType(convert_type(data_type.element_type, name))
            case ice.MapType():
                return types.MapType(
                    convert_type(data_type.key_type, name), convert_type(data_type.value_type, name)
                )
        return convert_to_spark_type(data_type, name)

    def convert_field(field: ice.NestedField) -> types.StructField:
        metadata = {
            FIELD_ID_KEY: field.field_id,
            NESTED_IDS_KEY: dict(_list_nested_ids(field.field_type, "")),
        }
        if names_by_id is not None:
            metadata[MAPPED_NAMES_KEY] = names_by_id.get(field.field_id, [])
        return types.StructField(field.name, convert_type(field.field_type, field.name), True, metadata)

    return types.StructType(list(map(convert_field, schema.fields)))


def _list_mapped_names(fields: Sequence[MappedField]) -> Iterator[tuple[int | None, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _list_mapped_names(field.fields)


def _list_nested_ids(data_type: ice.IcebergType, prefix: str) -> Iterator[tuple[str, int]]:
    for child in () if isinstance(data_type, ice.StructType) else list_child_fields(data_type):
        yield prefix + child.name, child.field_id
        yield from _list_nested_ids(child.field_type, f"{prefix}{child.name}.")


def list_child_fields(data_type: ice.IcebergType | None) -> Sequence[ice.NestedField]:
    match data_type:
        case ice.StructType():
            return data_type.fields
        case ice.ListType():
            return (data_type.element_field,)
        case ice.MapType():
            return data_type.key_field, data_type.value_field
    return ()


def require_writable_types(schema: Schema) -> None:
    for field in index_by_id(schema).values():
        if type(field.field_type) in _READ_ONLY_TYPES:
            raise UnsupportedError(
                f"Writing the Iceberg type {field.field_type} of the column `{field.name}` is not supported."
            )


def convert_to_iceberg_schema(schema: types.StructType, base: Schema, last_id: int) -> Schema:
    """Return `schema` with the ids of the matching fields of `base`. Other ids follow `last_id`."""
    struct = convert_to_iceberg_type(schema, "", base.as_struct(), itertools.count(last_id + 1))
    assert isinstance(struct, ice.StructType)
    kept_ids = index_by_id(struct)
    identifier_ids = base.identifier_field_ids
    if not all(id_ in kept_ids and kept_ids[id_].required for id_ in identifier_ids):
        identifier_ids = []
    return Schema(*struct.fields, identifier_field_ids=identifier_ids)


def convert_to_iceberg_type(
    data_type: types.DataType, name: str, base: ice.IcebergType | None, new_ids: Iterator[int]
) -> ice.IcebergType:
    """A field keeps the id that it has in `base` if its name is the same and its old values can be read."""
    base_fields = {field.name: field for field in list_child_fields(base)}

    def convert_child(child_name: str, child_type: types.DataType) -> tuple[int, ice.IcebergType]:
        old = base_fields.get(child_name)
        column_name = child_name if isinstance(data_type, types.StructType) else name
        new_type = convert_to_iceberg_type(child_type, column_name, old.field_type if old else None, new_ids)
        return old.field_id if old and can_promote(old.field_type, new_type) else next(new_ids), new_type

    match data_type:
        case types.StructType() if data_type.fields:
            fields = []
            for field in data_type:
                if field.metadata.keys() & {DEFAULT_VALUE_KEY, GENERATION_EXPRESSION_KEY}:
                    raise UnsupportedError(
                        f"The Iceberg column `{field.name}` cannot be DEFAULT or GENERATED."
                    )
                field_id, field_type = convert_child(field.name, field.dataType)
                comment = field.metadata.get("comment")
                fields.append(ice.NestedField(field_id, field.name, field_type, not field.nullable, comment))
            return ice.StructType(*fields)
        case types.ArrayType():
            return ice.ListType(*convert_child("element", data_type.elementType), not data_type.containsNull)
        case types.MapType():
            key, value = convert_child("key", data_type.keyType), convert_child("value", data_type.valueType)
            return ice.MapType(*key, *value, not data_type.valueContainsNull)
        case types.DecimalType():
            return ice.DecimalType(data_type.precision, data_type.scale)
    if (
        type(data_type) not in _ICEBERG_TYPES
        or getattr(data_type, "collation", "UTF8_BINARY") != "UTF8_BINARY"
    ):
        raise UnsupportedError(
            f"Iceberg cannot store the type {format_type(data_type)} of the column `{name}`."
        )
    return _ICEBERG_TYPES[type(data_type)]()


def can_promote(old: ice.IcebergType, new: ice.IcebergType) -> bool:
    """Return whether values of the type `old` can be read as `new`. Nested fields are not compared."""
    match old, new:
        case ice.DecimalType(), ice.DecimalType():
            return old.scale == new.scale and old.precision <= new.precision
        case (ice.IntegerType(), ice.LongType()) | (ice.FloatType(), ice.DoubleType()):
            return True
    return old == new if old.is_primitive else type(old) is type(new)


def can_read_files(file_schema: Schema, schema: Schema) -> bool:
    """Return whether every file that was written with `file_schema` is valid in a table with `schema`."""

    def can_read_fields(old: ice.IcebergType, new: ice.IcebergType) -> bool:
        old_fields = {field.field_id: field for field in list_child_fields(old)}
        return all(can_read_field(old_fields.get(field.field_id), field) for field in list_child_fields(new))

    def can_read_field(old: ice.NestedField | None, new: ice.NestedField) -> bool:
        if old is None:
            return new.optional
        return (
            (old.required or new.optional)
            and can_promote(old.field_type, new.field_type)
            and can_read_fields(old.field_type, new.field_type)
        )

    return can_read_fields(file_schema.as_struct(), schema.as_struct())


def find_field_path(data_type: ice.IcebergType, field_id: int) -> list[tuple[int, ice.NestedField]]:
    """Return the index and the field at each level of structs down to `field_id`, or nothing."""
    for index, field in enumerate(data_type.fields if isinstance(data_type, ice.StructType) else ()):
        if field.field_id == field_id:
            return [(index, field)]
        if path := find_field_path(field.field_type, field_id):
            return [(index, field), *path]
    return []
