"""Resolves the relations that select or order rows and keep all columns."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace
from pyspark.sql.types import IntegerType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.data_types import check_orderable, check_set_element, require_boolean
from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver
from sparkish.sql.analyzer.grouping import AggregateCollector, Grouping, UngroupedColumnError
from sparkish.sql.analyzer.plan_building import (
    expose_attribute,
    extend_aggregate,
    extract_windows,
    project_operands,
)
from sparkish.sql.analyzer.relations.grouping_keys import convert_to_ordinal
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.codegen.evaluation import evaluate_constant
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.ordering import build_ordering_key
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import collect_attribute_ids, is_constant
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.ddl import format_type

_ResolveOperands = Callable[[ExpressionResolver], list[ex.Expression]]


def resolve_filter(node: sr.Filter, context: Context) -> AnalyzedRelation:
    def resolve_condition(resolver: ExpressionResolver) -> list[ex.Expression]:
        result = resolver.resolve(node.condition)
        if resolver.has_window:
            raise AnalysisError(
                "WINDOW_FUNCTION_NOT_ALLOWED_IN_CLAUSE", "A window function is not allowed in WHERE."
            )
        return [require_boolean(result.expression, result.text, "DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN")]

    child = context.resolve(node.child)
    plan, (condition,) = resolve_operands(child, context, resolve_condition, "WHERE")
    return child.replace_plan(lp.Filter(plan, condition))


def resolve_sort(node: sr.Sort, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    order = _expand_order_by_all(node.order, child, context)
    plan, keys = resolve_operands(
        child,
        context,
        lambda resolver: [_resolve_sort_key(item.operand, resolver) for item in order],
        "ORDER BY",
    )
    items = tuple(
        ex.SortOrder(build_ordering_key(key), item.is_ascending, item.nulls_first)
        for key, item in zip(keys, order, strict=True)
    )
    return child.replace_plan(project_operands(lp.Sort(plan, items, node.is_global)) if items else plan)


def resolve_operands(
    child: AnalyzedRelation, context: Context, resolve: _ResolveOperands, clause: str
) -> tuple[lp.LogicalPlan, list[ex.Expression]]:
    """Return the plan of `child`, extended with what the expressions from `resolve` read, and those.

    They may read columns that a projection has dropped, and the keys and new aggregates of an aggregation.
    """
    resolver = ExpressionResolver(context, child)
    resolver.sees_dropped_columns = True
    resolver.grouping = child.grouping
    expressions = resolve(resolver)
    if child.grouping is not None:
        plan, expressions = _apply_grouping(child.grouping, resolver, expressions, resolve)
    elif resolver.has_aggregate:
        condition = "INVALID_WHERE_CONDITION" if clause == "WHERE" else "UNSUPPORTED_EXPR_FOR_OPERATOR"
        raise AnalysisError(
            condition, f"An aggregate function is not allowed in {clause} without an aggregation."
        )
    else:
        plan = resolver.build_input_plan()
    return extract_windows(plan, expressions) if resolver.has_window else (plan, expressions)


def _apply_grouping(
    grouping: Grouping,
    resolver: ExpressionResolver,
    expressions: list[ex.Expression],
    resolve: _ResolveOperands,
) -> tuple[lp.LogicalPlan, list[ex.Expression]]:
    collector = AggregateCollector(grouping)
    try:
        expressions = list(map(collector.rewrite, expressions))
    except UngroupedColumnError:
        # A key such as `a + b` is recognized only if all of its columns are those of the input.
        resolver.prefers_grouping_input = True
        try:
            expressions = list(map(collector.rewrite, resolve(resolver)))
        except UngroupedColumnError as error:
            raise error.as_unresolved_column() from None
    plan = resolver.build_input_plan()
    if collector.aggregates:
        plan = extend_aggregate(plan, collector.aggregates, grouping.input.hidden_columns)
    for attribute_id in sorted(set().union(*map(collect_attribute_ids, expressions))):
        plan = expose_attribute(plan, attribute_id)
    return plan, expressions


def _expand_order_by_all(
    order: Sequence[sx.SortOrder], child: AnalyzedRelation, context: Context
) -> Sequence[sx.SortOrder]:
    match order:
        case [sx.SortOrder(sx.ColumnReference((name,), None)) as item] if name.lower() == "all":
            if not child.find_indexes(name, context.settings.is_case_sensitive):
                return [
                    replace(item, operand=sx.ColumnOrdinal(index + 1)) for index in range(len(child.columns))
                ]
    return order


def _resolve_sort_key(node: sx.Expression, resolver: ExpressionResolver) -> ex.Expression:
    node = convert_to_ordinal(node, resolver.context)
    if not isinstance(node, sx.ColumnOrdinal):
        return resolver.resolve_sort_order(sx.SortOrder(node))[0].expression
    columns = resolver.input.columns
    if not 1 <= node.position <= len(columns):
        raise AnalysisError(
            "ORDER_BY_POS_OUT_OF_RANGE", f"ORDER BY {node.position} is not in the range 1 to {len(columns)}."
        )
    column = columns[node.position - 1]
    check_orderable(column.attribute.data_type, column.name)
    return column.attribute


def resolve_limit(node: sr.Limit, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    resolver = ExpressionResolver(context, child)
    count = _evaluate_row_count(node.count, "LIMIT", resolver) if node.count else None
    offset = _evaluate_row_count(node.offset, "OFFSET", resolver) if node.offset else 0
    return child.replace_plan(lp.Limit(child.plan, count, offset))


def _evaluate_row_count(node: sx.Expression, clause: str, resolver: ExpressionResolver) -> int:
    result = resolver.resolve(node)
    data_type = result.expression.data_type
    if not is_constant(result.expression):
        subcondition, reason = "IS_UNFOLDABLE", "is not a constant"
    elif not isinstance(data_type, IntegerType):
        subcondition, reason = "DATA_TYPE", f"is {format_type(data_type)}"
    elif (value := evaluate_constant(result.expression)) is None:
        subcondition, reason = "IS_NULL", "is null"
    elif value < 0:
        subcondition, reason = "IS_NEGATIVE", "is negative"
    else:
        return int(value)
    raise AnalysisError(
        f"INVALID_LIMIT_LIKE_EXPRESSION.{subcondition}",
        f'{clause} must be a non-negative INT constant, but "{result.text}" {reason}.',
    )


def resolve_deduplicate(node: sr.Deduplicate, context: Context) -> AnalyzedRelation:
    child = context.resolve(node.child)
    columns = child.columns
    if node.names is not None:
        columns = tuple(
            child.columns[i] for name in node.names for i in _find_named_indexes(name, child, context)
        )
    for column in columns:
        check_set_element(column.name, column.attribute.data_type)
    keys = tuple({column.attribute.id: column.attribute for column in columns}.values())
    plan = lp.Deduplicate(child.plan, keys) if keys else lp.Limit(child.plan, 1)
    # SQL's `DISTINCT` hides the columns below it, unlike `dropDuplicates`.
    return AnalyzedRelation(plan, child.columns) if context.is_sql_text else child.replace_plan(plan)


def _find_named_indexes(name: str, relation: AnalyzedRelation, context: Context) -> list[int]:
    """Return the indexes of the columns whose whole name is `name`, of which there must be one."""
    indexes = relation.find_indexes(name, context.settings.is_case_sensitive)
    if not indexes:
        raise AnalysisError(
            "UNRESOLVED_COLUMN_AMONG_FIELD_NAMES",
            f"No column is named `{name}`; the names are {relation.schema.names}.",
        )
    return indexes
