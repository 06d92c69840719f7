"""Traversal and rewriting of the types inside arrays, maps and structs."""

from collections.abc import Iterator

from pyspark.sql import types
from pyspark.sql.types import DataType

# An element, key, value or field: its type and whether it is nullable.
Child = tuple[DataType, bool]


def get_child_types(data_type: DataType) -> list[Child]:
    match data_type:
        case types.ArrayType():
            return [(data_type.elementType, data_type.containsNull)]
        case types.MapType():
            return [(data_type.keyType, False), (data_type.valueType, data_type.valueContainsNull)]
        case types.StructType():
            return [(field.dataType, field.nullable) for field in data_type]
    return []


def is_nested(data_type: DataType) -> bool:
    return isinstance(data_type, types.ArrayType | types.MapType | types.StructType)


def walk_types(data_type: DataType) -> Iterator[DataType]:
    """Yield `data_type` and every type inside it, parents first."""
    yield data_type
    for child, _ in get_child_types(data_type):
        yield from walk_types(child)


def contains_type(data_type: DataType, classes: type[DataType] | tuple[type[DataType], ...]) -> bool:
    """Return whether `data_type`, or a type inside it, is an instance of `classes`."""
    return any(isinstance(part, classes) for part in walk_types(data_type))


def contains_map(data_type: DataType) -> bool:
    return contains_type(data_type, types.MapType)


def is_orderable(data_type: DataType) -> bool:
    return not contains_type(data_type, (types.MapType, types.CalendarIntervalType, types.VariantType))


def make_nullable(schema: types.StructType) -> types.StructType:
    """Return `schema` with every field, element and map value nullable."""
    return types.StructType(
        [
            types.StructField(field.name, make_type_nullable(field.dataType), True, field.metadata)
            for field in schema
        ]
    )


def make_type_nullable(data_type: DataType) -> DataType:
    match data_type:
        case types.StructType():
            return make_nullable(data_type)
        case types.ArrayType():
            return types.ArrayType(make_type_nullable(data_type.elementType))
        case types.MapType():
            return types.MapType(
                make_type_nullable(data_type.keyType), make_type_nullable(data_type.valueType)
            )
    return data_type
