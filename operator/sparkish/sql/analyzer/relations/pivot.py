"""Resolves `pivot` and `PIVOT`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace
from pyspark.sql import types

from sparkish.errors import UnsupportedError
from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.expressions.literal_names import format_constant
from sparkish.sql.analyzer.expressions.resolved import Resolved, resolve_column
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.grouping import AggregateCollector, Grouping
from sparkish.sql.analyzer.plan_building import append_columns, contains_aggregate
from sparkish.sql.analyzer.relations.select_list import SelectList
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, build_comparison, build_literal
from sparkish.sql.logical.traversal import collect_attribute_ids, is_constant, rewrite_expressions
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.ddl import format_type
from sparkish.sql.types.nested import is_orderable

# The default of `spark.sql.pivotMaxValues`.
_MAX_VALUE_COUNT = 10_000
_POSITIONAL_AGGREGATES = ("first", "last", "first_value", "last_value")


class _PivotValue(NamedTuple):
    value: ex.Expression
    name: str


def resolve_pivot(node: sr.PivotAggregate, context: Context) -> AnalyzedRelation:
    return apply_pivot(context.resolve(node.child), node.keys, node.pivot, node.aggregates, context)


def apply_pivot(
    child: AnalyzedRelation,
    key_nodes: Sequence[sx.Expression] | None,
    pivot: sr.Pivot,
    aggregate_nodes: Sequence[sx.Expression],
    context: Context,
) -> AnalyzedRelation:
    resolver = ExpressionResolver(context, child)
    column = resolver.resolve(pivot.column)
    if not is_orderable(column.expression.data_type):
        raise AnalysisError("INCOMPARABLE_PIVOT_COLUMN", f'The values of "{column.text}" cannot be compared.')
    aggregates = _resolve_aggregates(aggregate_nodes, resolver)
    # As in Spark, numeric results are computed per value first, so a value with no rows gives null even
    # for `count`. Other results are aggregates of no rows, such as an empty array for `collect_list`.
    has_two_levels = all(
        isinstance(a.expression.data_type, types.NumericType | types.BooleanType) for a in aggregates
    )
    if not has_two_levels:
        aggregates = _resolve_aggregates(list(map(_ignore_nulls, aggregate_nodes)), resolver)
    if key_nodes is None:
        used_ids = set().union(*(collect_attribute_ids(part.expression) for part in (column, *aggregates)))
        keys = [resolve_column(c) for c in child.columns if c.attribute.id not in used_ids]
    else:
        keys = resolver.resolve_all(key_nodes)
    plan = resolver.build_input_plan()
    if pivot.values is None:
        values = _collect_values(plan, column, context)
    else:
        values = [_resolve_value(value, column, context) for value in pivot.values]

    pivot_key = column.expression
    if has_two_levels:
        if isinstance(pivot_key.data_type, types.FloatType | types.DoubleType) and any(
            math.isnan(evaluate_constant(value.value) or 0) for value in values
        ):
            raise UnsupportedError(
                f'NaN is not supported as a value of the pivot column "{column.text}", because Spark matches '
                "no row to it. Replace it with fillna, or list the other values."
            )
        plan, keys, pivot_key, aggregates = _aggregate_per_value(
            child, plan, keys, pivot_key, aggregates, context
        )
    return _aggregate_into_columns(resolver, plan, keys, pivot_key, values, aggregates)


def _aggregate_into_columns(
    resolver: ExpressionResolver,
    plan: lp.LogicalPlan,
    keys: Sequence[Resolved],
    pivot_key: ex.Expression,
    values: Sequence[_PivotValue],
    aggregates: Sequence[Resolved],
) -> AnalyzedRelation:
    """Return the aggregation of `plan` by `keys`, with one filtered column per value and aggregate."""
    select_list = SelectList(resolver)
    for key in keys:
        select_list.add_column(key)
    for value in values:
        condition = build_comparison("<=>", pivot_key, value.value)
        for aggregate in aggregates:
            name = f"{value.name}_{aggregate.output_name}" if len(aggregates) > 1 else value.name
            select_list.add_column(Resolved(_add_filter(aggregate.expression, condition), name))
    grouping = Grouping(resolver.input, [key.expression for key in keys])
    collector = AggregateCollector(grouping)
    select_list.rewrite_expressions(collector.rewrite)
    plan, items = select_list.compute_columns(grouping.build_plan(plan, collector.aggregates))
    return AnalyzedRelation(lp.Project(plan, tuple(items)), tuple(select_list.columns))


def _resolve_aggregates(nodes: Sequence[sx.Expression], resolver: ExpressionResolver) -> list[Resolved]:
    aggregates = resolver.resolve_all(nodes)
    for aggregate in aggregates:
        if resolver.has_window or not (
            contains_aggregate(aggregate.expression) or is_constant(aggregate.expression)
        ):
            raise AnalysisError(
                "_LEGACY_ERROR_TEMP_1006", f'"{aggregate.text}" of a pivot must be an aggregate.'
            )
    return aggregates


def _ignore_nulls(node: sx.Expression) -> sx.Expression:
    """Spark hides other values' rows from `first` and `last` as nulls, so they skip all nulls."""
    if isinstance(node, sx.Alias):
        return replace(node, operand=_ignore_nulls(node.operand))
    if isinstance(node, sx.FunctionCall) and node.name.lower() in _POSITIONAL_AGGREGATES:
        return replace(node, ignores_nulls=True)
    return node


def _collect_values(plan: lp.LogicalPlan, column: Resolved, context: Context) -> list[_PivotValue]:
    alias = ex.create_alias(column.expression, "value")
    distinct = lp.Deduplicate(lp.Project(plan, (alias,)), (alias.attribute,))
    table = context.collect(
        lp.Limit(lp.Sort(distinct, (ex.SortOrder(alias.attribute),)), _MAX_VALUE_COUNT + 1)
    )
    if table.num_rows > _MAX_VALUE_COUNT:
        raise AnalysisError(
            "_LEGACY_ERROR_TEMP_1324",
            f'The pivot column "{column.text}" has over {_MAX_VALUE_COUNT} distinct values.',
        )
    literals = [
        build_literal(convert_scalar(scalar), alias.attribute.data_type) for scalar in table.column(0)
    ]
    return [_PivotValue(literal, format_constant(literal, context.settings)) for literal in literals]


def _resolve_value(node: sx.Expression, column: Resolved, context: Context) -> _PivotValue:
    result = ExpressionResolver(context).resolve(node)
    if not is_constant(result.expression):
        raise AnalysisError("NON_LITERAL_PIVOT_VALUES", f'The pivot value "{result.text}" is not a constant.')
    data_type = column.expression.data_type
    try:
        value = context.cast(result.expression, data_type)
    except AnalysisError:
        raise AnalysisError(
            "PIVOT_VALUE_DATA_TYPE_MISMATCH",
            f'The pivot value "{result.text}" is not a {format_type(data_type)}.',
        ) from None
    is_named = isinstance(node, sx.Alias)
    return _PivotValue(
        value, result.output_name if is_named else format_constant(result.expression, context.settings)
    )


def _aggregate_per_value(
    child: AnalyzedRelation,
    plan: lp.LogicalPlan,
    keys: Sequence[Resolved],
    pivot_key: ex.Expression,
    aggregates: Sequence[Resolved],
    context: Context,
) -> tuple[lp.LogicalPlan, list[Resolved], ex.Expression, list[Resolved]]:
    """Return the aggregation by `keys` and `pivot_key`, and the last three arguments over its output."""
    grouping = Grouping(child, [*(key.expression for key in keys), pivot_key])
    collector = AggregateCollector(grouping)
    aliases = [ex.create_alias(collector.rewrite(a.expression), a.output_name) for a in aggregates]
    return (
        append_columns(grouping.build_plan(plan, collector.aggregates), aliases),
        [replace(key, expression=grouping.key_attributes[key.expression]) for key in keys],
        grouping.key_attributes[pivot_key],
        [Resolved(context.invoke("max", alias.attribute), alias.attribute.name) for alias in aliases],
    )


def _add_filter(aggregate: ex.Expression, condition: ex.Expression) -> ex.Expression:
    def add_to_call(part: ex.Expression) -> ex.Expression | None:
        if not isinstance(part, ex.AggregateCall):
            return None
        return replace(part, filter=build_and(part.filter, condition) if part.filter else condition)

    return rewrite_expressions(aggregate, add_to_call)
