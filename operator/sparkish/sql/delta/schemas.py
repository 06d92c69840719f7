"""The schema of a Delta table: its internal field metadata, column mapping, and the rules of evolution."""

import itertools
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pyspark.sql import types
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.sources.parquet.schema import FIELD_ID_KEY
from sparkish.sql.types.constants import BYTE, DATE, DOUBLE, FLOAT, INT, LONG, NULL, SHORT, TIMESTAMP_NTZ
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import get_child_types, walk_types

COLUMN_MAPPING_PREFIX = "delta.columnMapping."
COLUMN_ID_KEY = "delta.columnMapping.id"
PHYSICAL_NAME_KEY = "delta.columnMapping.physicalName"
INVARIANTS_KEY = "delta.invariants"
TYPE_CHANGES_KEY = "delta.typeChanges"
CHANGE_TYPE_FIELD = StructField("_change_type", types.StringType())
# The columns that the change data feed adds to those of the table.
CHANGE_FEED_FIELDS = (
    CHANGE_TYPE_FIELD,
    StructField("_commit_version", LONG),
    StructField("_commit_timestamp", types.TimestampType()),
)
# These describe the files of one table, and must not be copied to another.
STORAGE_KEY_PREFIXES = (COLUMN_MAPPING_PREFIX, TYPE_CHANGES_KEY)

_UNSUPPORTED_CLASSES = (
    types.DayTimeIntervalType,
    types.YearMonthIntervalType,
    types.CalendarIntervalType,
    types.TimeType,
    types.CharType,
    types.VarcharType,
)
_INVALID_NAME_CHARACTER = re.compile(r"[ ,;{}()\n\t=]")
_INTEGER_TYPES = (BYTE, SHORT, INT, LONG)


def walk_fields(data_type: DataType) -> Iterator[StructField]:
    """Yield the struct fields inside `data_type`, at any depth."""
    return (field for part in walk_types(data_type) if isinstance(part, StructType) for field in part)


def replace_field(field: StructField, **changes: Any) -> StructField:
    """Return a copy of `field`. `changes` has the parameter names of `StructField`."""
    return StructField(**vars(field) | changes)


def map_fields(schema: StructType, function: Callable[[StructField], StructField]) -> StructType:
    """Return `schema` with `function` applied to the fields at any depth, children first."""

    def map_type(data_type: DataType) -> DataType:
        match data_type:
            case StructType():
                return map_fields(data_type, function)
            case types.ArrayType():
                return types.ArrayType(map_type(data_type.elementType), data_type.containsNull)
            case types.MapType():
                key_type, value_type = map_type(data_type.keyType), map_type(data_type.valueType)
                return types.MapType(key_type, value_type, data_type.valueContainsNull)
        return data_type

    return StructType([function(replace_field(field, dataType=map_type(field.dataType))) for field in schema])


def remove_metadata(schema: StructType, prefixes: str | tuple[str, ...] = "delta.") -> StructType:
    """Return `schema` without the field metadata whose keys start with `prefixes`."""

    def remove_keys(field: StructField) -> StructField:
        metadata = {key: value for key, value in field.metadata.items() if not key.startswith(prefixes)}
        return replace_field(field, metadata=metadata)

    return map_fields(schema, remove_keys)


def get_mapping_mode(properties: Mapping[str, str]) -> str:
    """Return `none`, `name` or `id`."""
    return properties.get("delta.columnMapping.mode", "none").lower()


def get_physical_name(field: StructField, mapping_mode: str) -> str:
    return field.name if mapping_mode == "none" else field.metadata[PHYSICAL_NAME_KEY]


def build_stored_schema(schema: StructType, mapping_mode: str, has_field_ids: bool) -> StructType:
    """Return `schema` with the names that files use, and with no other metadata than field ids."""

    def build_field(field: StructField) -> StructField:
        metadata = {FIELD_ID_KEY: field.metadata[COLUMN_ID_KEY]} if has_field_ids else {}
        return replace_field(field, name=get_physical_name(field, mapping_mode), metadata=metadata)

    return map_fields(schema, build_field)


def assign_column_ids(schema: StructType, max_id: int, keeps_names: bool) -> tuple[StructType, int]:
    """Give an id and a physical name to each field that has none. Also return the new greatest id."""
    ids = itertools.count(max([max_id, *(f.metadata.get(COLUMN_ID_KEY, 0) for f in walk_fields(schema))]) + 1)

    def assign_id(field: StructField) -> StructField:
        if COLUMN_ID_KEY in field.metadata:
            return field
        physical_name = field.name if keeps_names else f"col-{uuid.uuid4()}"
        return replace_field(
            field, metadata={**field.metadata, COLUMN_ID_KEY: next(ids), PHYSICAL_NAME_KEY: physical_name}
        )

    return map_fields(schema, assign_id), next(ids) - 1


def check_schema(schema: StructType, mapping_mode: str) -> None:
    """Raise unless a Delta table can have `schema`."""
    for part in walk_types(schema):
        if isinstance(part, _UNSUPPORTED_CLASSES):
            raise AnalysisError(
                "DELTA_UNSUPPORTED_DATA_TYPES",
                f"A Delta table cannot have a column of type {format_type(part)}.",
            )
        if not isinstance(part, StructType):
            if any(child == NULL for child, _ in get_child_types(part)):
                raise AnalysisError(
                    "DELTA_COMPLEX_TYPE_COLUMN_CONTAINS_NULL_TYPE",
                    f"A Delta table cannot have a column of type {format_type(part)}. Cast its null values.",
                )
        elif all(field.dataType == NULL for field in part):
            raise AnalysisError(
                "DELTA_EMPTY_DATA", "A Delta table and each of its structs need a field that is not VOID."
            )
        elif len({name.lower() for name in part.names}) < len(part):
            raise AnalysisError(
                "DELTA_DUPLICATE_COLUMNS_FOUND", f"The column names {', '.join(part.names)} have a duplicate."
            )
    for field in walk_fields(schema):
        if mapping_mode == "none" and _INVALID_NAME_CHARACTER.search(field.name):
            raise AnalysisError(
                "DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES",
                f"The column name `{field.name}` has one of the characters ' ,;{{}}()\\n\\t='. "
                "Rename it, or set the table property delta.columnMapping.mode to name.",
            )


def evolve_field(old: StructField, new: StructField, allows_widening: bool) -> StructField:
    """Return `new` with the metadata of `old`. Raise if files that have `old` could not be read as it."""
    type_changes = list(old.metadata.get(TYPE_CHANGES_KEY, ()))

    def evolve_type(old_type: DataType, new_type: DataType, path: tuple[str, ...]) -> DataType:
        match old_type, new_type:
            case StructType(), StructType():
                return evolve_schema(old_type, new_type, allows_widening)
            case types.ArrayType(), types.ArrayType():
                element_type = evolve_type(old_type.elementType, new_type.elementType, (*path, "element"))
                return types.ArrayType(element_type, old_type.containsNull or new_type.containsNull)
            case types.MapType(), types.MapType():
                return types.MapType(
                    evolve_type(old_type.keyType, new_type.keyType, (*path, "key")),
                    evolve_type(old_type.valueType, new_type.valueType, (*path, "value")),
                    old_type.valueContainsNull or new_type.valueContainsNull,
                )
        if old_type in (new_type, NULL):
            return new_type
        if allows_widening and is_widening(old_type, new_type):
            change = {"fromType": old_type.jsonValue(), "toType": new_type.jsonValue()}
            type_changes.append(change | ({"fieldPath": ".".join(path)} if path else {}))
        # Parquet stores these three types alike, so they need no table feature.
        elif (old_type, new_type) not in ((BYTE, SHORT), (BYTE, INT), (SHORT, INT)):
            hint = " Set the table property delta.enableTypeWidening to true."
            raise AnalysisError(
                "DELTA_UNSUPPORTED_ALTER_TABLE_CHANGE_COL_OP",
                f"The column `{old.name}` cannot change from {format_type(old_type)} to "
                f"{format_type(new_type)}.{hint if is_widening(old_type, new_type) else ''}",
            )
        return new_type

    data_type = evolve_type(old.dataType, new.dataType, ())
    metadata = old.metadata | ({TYPE_CHANGES_KEY: type_changes} if type_changes else {})
    return StructField(old.name, data_type, old.nullable or new.nullable, metadata)


def evolve_schema(old: StructType, new: StructType, allows_widening: bool) -> StructType:
    """Return `new`, which may add and widen fields, with the field metadata of `old`."""
    old_fields = {field.name.lower(): field for field in old}
    fields = []
    for field in remove_metadata(new):
        old_field = old_fields.pop(field.name.lower(), None)
        # The existing rows have no value for a new field.
        fields.append(
            evolve_field(old_field, field, allows_widening)
            if old_field
            else replace_field(field, nullable=True)
        )
    if old_fields:
        raise UnsupportedError(
            f"A write cannot drop the columns {', '.join(old_fields)} of a Delta table without the option "
            "overwriteSchema."
        )
    return StructType(fields)


def is_widening(old: DataType, new: DataType) -> bool:
    """Return whether the table feature `typeWidening` allows the change from `old` to `new`."""
    if old in _INTEGER_TYPES and new in _INTEGER_TYPES:
        return _INTEGER_TYPES.index(old) < _INTEGER_TYPES.index(new)
    if isinstance(new, types.DecimalType):
        if old in _INTEGER_TYPES:
            old = types.DecimalType(20 if old == LONG else 10, 0)
        return (
            isinstance(old, types.DecimalType) and new.precision - old.precision >= new.scale - old.scale >= 0
        )
    return (old, new) == (DATE, TIMESTAMP_NTZ) or (new == DOUBLE and old in (BYTE, SHORT, INT, FLOAT))
