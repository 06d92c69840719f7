"""Resolves the relations that have no input: sources, views and `VALUES`."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.relations.columns import qualify_relation
from sparkish.sql.analyzer.scope import AnalyzedRelation, build_relation
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError, ParseError
from sparkish.sql.execution.local_sources import TableSource
from sparkish.sql.execution.values import build_array, convert_scalar
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.functions.casts.explicit import build_cast
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_call, format_placeholders
from sparkish.sql.logical.source import build_scan
from sparkish.sql.logical.traversal import is_constant
from sparkish.sql.syntax import relations as sr
from sparkish.sql.tables.table import TimeTravel
from sparkish.sql.types.constants import TIMESTAMP
from sparkish.sql.types.ddl import format_type, quote_name
from sparkish.sql.types.engine import build_engine_schema
from sparkish.storage.urls import redact_url


def resolve_planned(node: sr.Planned, context: Context) -> AnalyzedRelation:
    return context.isolate(build_relation(node.plan, node.schema))


def resolve_source(node: sr.Source, context: Context) -> AnalyzedRelation:
    return build_relation(build_scan(node.source), node.source.schema)


def resolve_table_reference(node: sr.TableReference, context: Context) -> AnalyzedRelation:
    table = context.common_tables.get(context.normalize_name(node.parts[0])) if len(node.parts) == 1 else None
    time_travel = resolve_time_travel(node, context)
    if table is not None:
        if time_travel:
            raise AnalysisError(
                "UNSUPPORTED_FEATURE.TIME_TRAVEL", f"{quote_name(node.parts)} has no versions."
            )
        return qualify_relation(context.isolate(table), node.parts, context)
    table = context.catalog.find_table(node.parts, node.options, time_travel)
    if table is None:
        name = quote_name([redact_url(part) for part in node.parts])
        raise AnalysisError("TABLE_OR_VIEW_NOT_FOUND", f"No table or view is named {name}.")
    return qualify_relation(context.isolate(table), context.catalog.qualify_name(node.parts), context)


def resolve_time_travel(node: sr.TableReference, context: Context) -> TimeTravel | None:
    if node.timestamp is None:
        return None if node.version is None else TimeTravel(version=node.version)
    query = sr.Project(sr.OneRow(), (node.timestamp,))
    value = context.derive(outer=None).resolve(query)
    timestamp = build_cast(value.plan.output[0], TIMESTAMP, context.settings, "try")
    # A scalar subquery needs a job.
    column = context.collect(lp.Project(value.plan, (ex.create_alias(timestamp, "timestamp"),))).column(0)
    if (microseconds := convert_scalar(column[0])) is None:
        raise AnalysisError(
            "INVALID_TIME_TRAVEL_TIMESTAMP_EXPR.INPUT",
            f"{value.columns[0].name} after AS OF is not a timestamp.",
        )
    return TimeTravel(timestamp=microseconds)


def resolve_values(node: sr.Values, context: Context) -> AnalyzedRelation:
    resolver = ExpressionResolver(context)
    rows = [[resolver.resolve(value).expression for value in row] for row in node.rows]
    resolver.reject_aggregates_and_windows(
        "VALUES", "INVALID_INLINE_TABLE.CANNOT_EVALUATE_EXPRESSION_IN_INLINE_TABLE"
    )
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ParseError(
                "INVALID_INLINE_TABLE.NUM_COLUMNS_MISMATCH",
                f"Row {index} of VALUES has {len(row)} columns, but row 0 has {len(rows[0])}.",
            )
    fields = [_build_field(index, values, context) for index, values in enumerate(zip(*rows, strict=True))]
    rows = [
        [context.cast(value, field.dataType) for value, field in zip(row, fields, strict=True)]
        for row in rows
    ]
    schema = StructType(fields)
    if not all(is_constant(value) for row in rows for value in row):
        return build_relation(_build_union_of_rows(rows, schema))
    return build_local_relation(list(map(_evaluate_column, zip(*rows, strict=True))), schema)


def build_local_relation(columns: Sequence[Sequence[Any]], schema: StructType) -> AnalyzedRelation:
    """Return a relation with the values in `columns`, which are as in `Literal`."""
    arrow_schema = build_engine_schema(field.dataType for field in schema)
    arrays = [build_array(values, field.type) for values, field in zip(columns, arrow_schema, strict=True)]
    return build_relation(build_scan(TableSource(pa.table(arrays, schema=arrow_schema), schema)), schema)


def _build_field(index: int, values: Sequence[ex.Expression], context: Context) -> StructField:
    data_types: list[DataType] = list(dict.fromkeys(value.data_type for value in values))
    data_type = find_common_type(data_types, context.settings, promotes_strings=False)
    if data_type is None:
        raise ParseError(
            "INVALID_INLINE_TABLE.INCOMPATIBLE_TYPES_IN_INLINE_TABLE",
            f"Column {index + 1} of VALUES has the types {', '.join(map(format_type, data_types))}.",
        )
    return StructField(f"col{index + 1}", data_type, any(value.is_nullable for value in values))


def _evaluate_column(values: Sequence[ex.Expression]) -> Sequence[Any]:
    if all(isinstance(value, ex.Literal) for value in values):
        return list(map(evaluate_constant, values))
    # One query evaluates all values.
    array = build_call(
        "array", f"[{format_placeholders(len(values))}]", values, ArrayType(values[0].data_type)
    )
    return list(evaluate_constant(array))


def _build_union_of_rows(rows: Sequence[Sequence[ex.Expression]], schema: StructType) -> lp.LogicalPlan:
    children = tuple(lp.Project(lp.OneRow(), tuple(map(ex.create_alias, row, schema.names))) for row in rows)
    if len(children) == 1:
        return children[0]
    return lp.Union(children, tuple(ex.create_attribute(f.name, f.dataType, f.nullable) for f in schema))
