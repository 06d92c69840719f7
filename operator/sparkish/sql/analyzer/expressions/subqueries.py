"""Resolves scalar, `EXISTS` and `IN` subqueries. The optimizer replaces them with joins."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyspark.sql.types import StructType

from sparkish.sql.analyzer.data_types import check_orderable
from sparkish.sql.analyzer.expressions.fields import extract_field
from sparkish.sql.analyzer.expressions.resolved import Resolved
from sparkish.sql.errors import AnalysisError
from sparkish.sql.functions.casts.coercion import find_common_type
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.plan import LogicalPlan, Project
from sparkish.sql.syntax import expressions as sx
from sparkish.sql.types.constants import BOOLEAN
from sparkish.sql.types.ddl import format_type

if TYPE_CHECKING:
    from sparkish.sql.analyzer.context import Context
    from sparkish.sql.analyzer.expressions.resolver import ExpressionResolver


def resolve_subquery(node: sx.Subquery, resolver: ExpressionResolver) -> Resolved:
    if resolver.lambda_scopes:
        raise AnalysisError(
            "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.HIGHER_ORDER_FUNCTION",
            "A subquery is not allowed inside a lambda function.",
        )
    names: list[str] = []
    with resolver.override(outer_reference_names=names):
        plan = resolver.context.derive(outer=resolver).resolve(node.relation).plan
    arguments = ", ".join(names)
    if node.kind == "exists":
        return Resolved(ex.Subquery(BOOLEAN, False, "exists", plan), f"exists({arguments})")
    if node.kind == "in":
        values = resolver.resolve_all(node.values)
        text = values[0].text
        if len(values) > 1:
            fields = (f"'{v.field_name or f'col{i}'}', {v.text}" for i, v in enumerate(values, 1))
            text = f"named_struct({', '.join(fields)})"
        return Resolved(_build_in(values, plan, resolver.context), f"({text} IN (listquery({arguments})))")
    if len(plan.output) != 1:
        raise AnalysisError(
            "INVALID_SUBQUERY_EXPRESSION.SCALAR_SUBQUERY_RETURN_MORE_THAN_ONE_OUTPUT_COLUMN",
            f"A scalar subquery must return one column, but returns {len(plan.output)}.",
        )
    subquery = ex.Subquery(plan.output[0].data_type, True, "scalar", plan)
    return Resolved(subquery, f"scalarsubquery({arguments})")


def _build_in(values: list[Resolved], plan: LogicalPlan, context: Context) -> ex.Subquery:
    first_type = values[0].expression.data_type
    if len(values) == 1 and len(plan.output) > 1 and isinstance(first_type, StructType):
        values = [extract_field(values[0], index, name) for index, name in enumerate(first_type.names)]
    if len(values) != len(plan.output):
        raise AnalysisError(
            "DATATYPE_MISMATCH.IN_SUBQUERY_LENGTH_MISMATCH",
            f"IN has {len(values)} values on its left, but its subquery returns {len(plan.output)} columns.",
        )
    operands, items = [], []
    for value, column in zip(values, plan.output, strict=True):
        data_type = find_common_type([value.expression.data_type, column.data_type], context.settings)
        if data_type is None:
            raise AnalysisError(
                "DATATYPE_MISMATCH.IN_SUBQUERY_DATA_TYPE_MISMATCH",
                f'IN cannot compare "{value.text}" of type {format_type(value.expression.data_type)} '
                f"to a column of type {format_type(column.data_type)}.",
            )
        check_orderable(data_type, value.text)
        operands.append(context.cast(value.expression, data_type))
        items.append(ex.create_alias(context.cast(column, data_type), column.name))
    plan = Project(plan, tuple(items))
    is_nullable = any(part.is_nullable for part in (*operands, *plan.output))
    return ex.Subquery(BOOLEAN, is_nullable, "in", plan, tuple(operands))
