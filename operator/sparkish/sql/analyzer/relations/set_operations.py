"""Resolves `UNION`, `INTERSECT` and `EXCEPT`."""

from collections.abc import Sequence

from msgspec.structs import replace
from pyspark.sql.types import DataType

from sparkish.sql.analyzer.context import Context
from sparkish.sql.analyzer.data_types import check_set_element
from sparkish.sql.analyzer.relations.union_by_name import align_by_name
from sparkish.sql.analyzer.scope import AnalyzedRelation
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_and, build_comparison
from sparkish.sql.syntax import relations as sr
from sparkish.sql.types.constants import LONG
from sparkish.sql.types.ddl import format_type


def resolve_set_operation(node: sr.SetOperation, context: Context) -> AnalyzedRelation:
    left, right = context.resolve(node.left), context.resolve(node.right)
    if node.is_by_name:
        left, right = align_by_name(left, right, node.allows_missing_columns, context)
    data_types = _find_column_types(node.kind.upper(), left, right, context)
    if node.kind != "union" or not node.is_all:
        for column, data_type in zip(left.columns, data_types, strict=True):
            check_set_element(column.name, data_type)
    left_plan, right_plan = (cast_columns(side.plan, data_types, context) for side in (left, right))
    plan = (
        _build_union(left_plan, right_plan)
        if node.kind == "union"
        else _build_filter(node, left_plan, right_plan)
    )
    if not node.is_all:
        plan = lp.Deduplicate(plan, plan.output) if plan.output else lp.Limit(plan, 1)
    columns = tuple([replace(c, attribute=a) for c, a in zip(left.columns, plan.output, strict=True)])
    return AnalyzedRelation(plan, columns)


def cast_columns(plan: lp.LogicalPlan, data_types: Sequence[DataType], context: Context) -> lp.LogicalPlan:
    items = tuple(
        attribute
        if attribute.data_type == data_type
        else ex.create_alias(context.cast(attribute, data_type), attribute.name)
        for attribute, data_type in zip(plan.output, data_types, strict=True)
    )
    return lp.Project(plan, items) if any(isinstance(item, ex.Alias) for item in items) else plan


def _find_column_types(
    operator: str, left: AnalyzedRelation, right: AnalyzedRelation, context: Context
) -> list[DataType]:
    if len(left.columns) != len(right.columns):
        raise AnalysisError(
            "NUM_COLUMNS_MISMATCH",
            f"The inputs of {operator} have {len(left.columns)} and {len(right.columns)} columns.",
        )
    data_types = []
    for index, (first, second) in enumerate(zip(left.plan.output, right.plan.output, strict=True)):
        data_type = find_common_type([first.data_type, second.data_type], context.settings)
        if data_type is None:
            raise AnalysisError(
                "INCOMPATIBLE_COLUMN_TYPE",
                f"Column {index + 1} of {operator} is {format_type(first.data_type)} in the first input "
                f"and {format_type(second.data_type)} in the second.",
            )
        data_types.append(data_type)
    return data_types


def _build_union(left: lp.LogicalPlan, right: lp.LogicalPlan) -> lp.LogicalPlan:
    attributes = tuple(
        ex.create_attribute(first.name, first.data_type, first.is_nullable or second.is_nullable)
        for first, second in zip(left.output, right.output, strict=True)
    )
    return lp.Union((left, right), attributes)


def _build_filter(node: sr.SetOperation, left: lp.LogicalPlan, right: lp.LogicalPlan) -> lp.LogicalPlan:
    """Return the left rows that have a match, or that have none. With `ALL`, each right row matches once."""
    right = lp.Project(right, tuple(ex.create_alias(attribute, attribute.name) for attribute in right.output))
    is_intersection = node.kind == "intersect"
    items = []
    for first, second in zip(left.output, right.output, strict=True):
        is_nullable = first.is_nullable and (second.is_nullable or not is_intersection)
        items.append(ex.Alias(first, ex.create_attribute(first.name, first.data_type, is_nullable)))
    if node.is_all:
        left, right = _number_duplicates(left), _number_duplicates(right)
    condition = build_and(
        *(build_comparison("<=>", *pair) for pair in zip(left.output, right.output, strict=True))
    )
    return lp.Project(lp.Join(left, right, "semi" if is_intersection else "anti", condition), tuple(items))


def _number_duplicates(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    row_number = ex.WindowCall(
        LONG, False, ex.AggregateCall(LONG, False, "row_number", ()), plan.output, (), None
    )
    return lp.Window(plan, (ex.create_alias(row_number, "occurrence"),))
