"""Evaluation of small plans and constant expressions in the calling process, without a job."""

from typing import Any

import pyarrow as pa

from sparkish.sql.codegen.fragments import build_fragment
from sparkish.sql.execution.task_session import evaluate_locally
from sparkish.sql.execution.values import convert_scalar
from sparkish.sql.logical.expressions import Expression, Literal, create_alias
from sparkish.sql.logical.plan import LogicalPlan, OneRow, Project


def evaluate_plan(plan: LogicalPlan, max_bytes: int | None = None) -> pa.Table:
    """Return the rows of `plan`, which has no subqueries, repartitioning, user functions or RDDs."""
    return evaluate_locally(build_fragment(plan, lambda scan: scan.source.plan_input(scan, None)), max_bytes)


def evaluate_constant(expression: Expression) -> Any:
    """Return the value of an expression that satisfies `is_constant`, as in `Literal`."""
    if isinstance(expression, Literal):
        return expression.value
    table = evaluate_plan(Project(OneRow(), (create_alias(expression, "value"),)))
    return convert_scalar(table.column(0)[0])
