"""Derives a table's schema from the data that is written to it."""

from collections.abc import Callable

from pyspark.sql import types
from pyspark.sql.types import DataType, StructField, StructType

from sparkish.sql.analyzer.scope import is_same_name
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.sources.parquet.schema import FIELD_ID_KEY
from sparkish.sql.syntax.table_definition import DEFAULT_VALUE_KEY
from sparkish.sql.types.char_types import CHAR_TYPE_KEY
from sparkish.sql.types.constants import NULL
from sparkish.sql.types.ddl import format_type, quote_name
from sparkish.sql.types.nested import contains_type

_Path = tuple[str, ...]
# Takes a column's path, its type and the data's different type, and returns the column's new type.
_TypeMerger = Callable[[_Path, DataType, DataType], DataType]

# These describe a column in the table that it was read from.
_SOURCE_METADATA_PREFIXES = ("delta.", "parquet.field.", FIELD_ID_KEY)
# By provider, the column metadata that its tables do not have.
_UNSUPPORTED_METADATA: dict[str | None, tuple[str, ...]] = {
    "delta": (DEFAULT_VALUE_KEY, "EXISTS_DEFAULT"),
    "iceberg": (DEFAULT_VALUE_KEY, "EXISTS_DEFAULT", CHAR_TYPE_KEY),
}
# From the narrowest to the widest.
_SMALL_INTEGERS = (types.ByteType(), types.ShortType(), types.IntegerType())


def derive_table_schema(data_schema: StructType, provider: str | None) -> StructType:
    """Return the schema of a new table. It is nullable throughout, and Delta drops void columns."""
    dropped_prefixes = _SOURCE_METADATA_PREFIXES + _UNSUPPORTED_METADATA.get(provider, ())
    return StructType(
        [
            StructField(
                field.name,
                _derive_type(field.dataType, provider),
                True,
                {k: v for k, v in field.metadata.items() if not k.startswith(dropped_prefixes)},
            )
            for field in data_schema
            if provider != "delta" or not is_void(field.dataType)
        ]
    )


def is_void(data_type: DataType) -> bool:
    """Return whether `data_type` is void, or a struct of only such fields."""
    if isinstance(data_type, StructType):
        return all(is_void(field.dataType) for field in data_type)
    return data_type == NULL


def _derive_type(data_type: DataType, provider: str | None) -> DataType:
    if isinstance(data_type, StructType):
        return derive_table_schema(data_type, provider)
    if provider == "delta" and contains_type(data_type, types.NullType):
        raise AnalysisError(
            "DELTA_COMPLEX_TYPE_COLUMN_CONTAINS_NULL_TYPE",
            f"Delta cannot store the type {format_type(data_type)}. Cast the column to a type without VOID.",
        )
    if isinstance(data_type, types.ArrayType):
        return types.ArrayType(_derive_type(data_type.elementType, provider))
    if isinstance(data_type, types.MapType):
        key_type, value_type = data_type.keyType, data_type.valueType
        return types.MapType(_derive_type(key_type, provider), _derive_type(value_type, provider))
    return data_type


def merge_schemas(
    table_schema: StructType,
    data_schema: StructType,
    provider: str | None,
    is_case_sensitive: bool,
    keeps_types: bool = False,
    has_type_widening: bool = False,
) -> StructType:
    """Return `table_schema` with the fields that only `data_schema` has appended, at any depth.

    If `keeps_types`, existing fields are unchanged. Otherwise `provider` widens them, or raises.
    `has_type_widening` is Delta's property `delta.enableTypeWidening`.
    """
    require_unique_names(data_schema, is_case_sensitive)
    merge_types = _merge_iceberg_types
    if provider == "delta":
        merge_types = _widen_delta_types if has_type_widening else _merge_delta_types
    merger = _SchemaMerger(provider, is_case_sensitive, _keep_type if keeps_types else merge_types)
    return merger.merge_structs((), table_schema, data_schema)


class _SchemaMerger:
    def __init__(self, provider: str | None, is_case_sensitive: bool, merge_types: _TypeMerger) -> None:
        self._provider = provider
        self._is_case_sensitive = is_case_sensitive
        self._merge_types = merge_types

    def merge_structs(self, path: _Path, old: StructType, new: StructType) -> StructType:
        fields, added_fields = [], list(new.fields)
        for field in old:
            data_type = field.dataType
            for other in new:
                if is_same_name(field.name, other.name, self._is_case_sensitive):
                    added_fields.remove(other)
                    data_type = self._merge_values((*path, field.name), data_type, other.dataType)
            fields.append(StructField(field.name, data_type, field.nullable, field.metadata))
        return StructType([*fields, *derive_table_schema(StructType(added_fields), self._provider)])

    def _merge_values(self, path: _Path, old: DataType, new: DataType) -> DataType:
        match old, new:
            case StructType() as old, StructType() as new:
                return self.merge_structs(path, old, new)
            case types.ArrayType() as old, types.ArrayType() as new:
                element_type = self._merge_values((*path, "element"), old.elementType, new.elementType)
                return types.ArrayType(element_type, old.containsNull)
            case types.MapType() as old, types.MapType() as new:
                return types.MapType(
                    self._merge_values((*path, "key"), old.keyType, new.keyType),
                    self._merge_values((*path, "value"), old.valueType, new.valueType),
                    old.valueContainsNull,
                )
        return old if new in (old, NULL) else self._merge_types(path, old, new)


def _keep_type(path: _Path, old: DataType, new: DataType) -> DataType:
    return old


def _merge_delta_types(path: _Path, old: DataType, new: DataType) -> DataType:
    # Parquet stores all of these as INT32, so existing files stay readable.
    if old in _SMALL_INTEGERS and new in _SMALL_INTEGERS:
        return _SMALL_INTEGERS[max(map(_SMALL_INTEGERS.index, (old, new)))]
    raise AnalysisError(
        "DELTA_FAILED_TO_MERGE_FIELDS",
        f"The column {quote_name(path)} is {format_type(old)} in the table, but {format_type(new)} in the "
        "data. Cast it, or overwrite the table with the option overwriteSchema=true.",
    )


def _widen_delta_types(path: _Path, old: DataType, new: DataType) -> DataType:
    # Imported here: other formats do not load Delta's modules.
    from sparkish.sql.delta.schemas import is_widening

    if is_widening(old, new):
        return new
    return old if is_widening(new, old) else _merge_delta_types(path, old, new)


def _merge_iceberg_types(path: _Path, old: DataType, new: DataType) -> DataType:
    """Return `new` if it is one of Iceberg's promotions. Other data is cast to `old`."""
    match old, new:
        case (types.IntegerType(), types.LongType()) | (types.FloatType(), types.DoubleType()):
            return new
        case types.DecimalType() as old, types.DecimalType() as new:
            return new if new.scale == old.scale and new.precision > old.precision else old
    return old
