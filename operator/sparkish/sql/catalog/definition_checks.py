"""The checks of a new table's definition that apply to every format."""

from collections.abc import Sequence

from msgspec.structs import replace
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.records.schemas import require_unique_names
from sparkish.sql.settings import SqlSettings
from sparkish.sql.syntax.table_definition import TableDefinition


def check_definition(definition: TableDefinition, settings: SqlSettings) -> TableDefinition:
    """Return `definition` with its partition columns spelled as in its schema."""
    if definition.schema is None:
        return definition
    require_unique_names(definition.schema, settings.is_case_sensitive)
    partitioning = []
    for transform in definition.partitioning:
        name = ".".join(transform.column)
        fields = find_field_path(definition.schema, transform.column, settings)
        if fields is None:
            raise AnalysisError(
                "COLUMN_NOT_DEFINED_IN_TABLE",
                f"The partition column `{name}` is not one of {', '.join(definition.schema.names)}.",
            )
        transform = replace(transform, column=tuple(field.name for field in fields))
        if transform in partitioning:
            raise AnalysisError("COLUMN_ALREADY_EXISTS", f"The partition column `{name}` is listed twice.")
        partitioning.append(transform)
    return replace(definition, partitioning=tuple(partitioning))


def find_field_path(
    schema: StructType, column: Sequence[str], settings: SqlSettings, enters_collections: bool = False
) -> list[StructField] | None:
    """Return the field for each part of `column`, which is a path through nested structs.

    With `enters_collections`, a part may also be an array's `element` or a map's `value`.
    """
    normalize = str if settings.is_case_sensitive else str.lower
    data_type: DataType = schema
    fields = []
    for name in column:
        candidates = data_type.fields if isinstance(data_type, StructType) else []
        if enters_collections and isinstance(data_type, ArrayType):
            candidates = [StructField("element", data_type.elementType, data_type.containsNull)]
        elif enters_collections and isinstance(data_type, MapType):
            candidates = [StructField("value", data_type.valueType, data_type.valueContainsNull)]
        field = next((field for field in candidates if normalize(field.name) == normalize(name)), None)
        if field is None:
            return None
        fields.append(field)
        data_type = field.dataType
    return fields
