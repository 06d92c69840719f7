"""Resolves `DataFrame.to`, which reorders and casts columns and nested fields by name."""

from collections.abc import Sequence

from pyspark.sql import types

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.fields import rebuild_struct, transform_elements
from sparkish.sql.analyzer.scope import AnalyzedRelation, create_column
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.functions.casts.rules import can_store_assign
from sparkish.sql.functions.collections.structs import build_field_access
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.builders import build_literal
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.ddl import format_type


def resolve_to_schema(node: sr.ToSchema, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    fields = _match_fields(child.schema, child.plan.output, node.schema, context)
    aliases = [ex.create_alias(value, field.name) for field, value in fields]
    columns = [
        create_column(f.name, alias.attribute, f.metadata)
        for (f, _), alias in zip(fields, aliases, strict=True)
    ]
    return child.project(child.plan, columns, aliases)


def _match_fields(
    source: types.StructType, values: Sequence[ex.Expression], target: types.StructType, context: Context
) -> list[tuple[types.StructField, ex.Expression]]:
    results = []
    for field in target:
        indexes = [index for index, name in enumerate(source.names) if context.is_same_name(name, field.name)]
        if len(indexes) > 1:
            raise AnalysisError(
                "AMBIGUOUS_COLUMN_OR_FIELD", f"{len(indexes)} columns or fields are named `{field.name}`."
            )
        if indexes:
            original = source[indexes[0]]
            _check_nullability(field.name, original.nullable, field.nullable)
            value = _convert_value(field.name, values[indexes[0]], field.dataType, context)
            metadata = original.metadata
        elif field.nullable:
            value, metadata = build_literal(None, field.dataType), {}
        else:
            raise AnalysisError(
                "UNRESOLVED_COLUMN.WITH_SUGGESTION",
                f"No column or field in {source.names} is named `{field.name}`.",
            )
        result = types.StructField(field.name, value.data_type, value.is_nullable, metadata | field.metadata)
        results.append((result, value))
    return results


def _convert_value(
    name: str, value: ex.Expression, target: types.DataType, context: Context
) -> ex.Expression:
    match source := value.data_type, target:
        case _ if source == target:
            return value
        case types.StructType() as source, types.StructType() as target:
            values = [build_field_access(value, index) for index in range(len(source))]
            return rebuild_struct(value, _match_fields(source, values, target, context))
        case types.ArrayType() as source, types.ArrayType(elementType=element_type) as target:
            _check_nullability(name, source.containsNull, target.containsNull)
            return transform_elements(
                value, lambda element: _convert_value(name, element, element_type, context)
            )
        case types.MapType() as source, types.MapType() as target:
            _check_nullability(name, source.valueContainsNull, target.valueContainsNull)
            keys = _convert_value(
                name, context.invoke("map_keys", value), types.ArrayType(target.keyType), context
            )
            elements = _convert_value(
                name, context.invoke("map_values", value), types.ArrayType(target.valueType), context
            )
            return context.invoke("map_from_arrays", keys, elements)
    if not can_store_assign(source, target):
        raise AnalysisError(
            "INVALID_COLUMN_OR_FIELD_DATA_TYPE",
            f"`{name}` is {format_type(source)}, which cannot become {format_type(target)}.",
        )
    return build_cast(value, target, context.settings, "ansi")


def _check_nullability(name: str, is_source_nullable: bool, is_target_nullable: bool) -> None:
    if is_source_nullable and not is_target_nullable:
        raise AnalysisError(
            "NULLABLE_COLUMN_OR_FIELD", f"`{name}` is nullable, but the schema requires no nulls."
        )
