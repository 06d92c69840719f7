"""Fixes the current time, so that all tasks of one execution, and their retries, see the same value."""

import time

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical.plan import LogicalPlan
from sparkish.sql.logical.traversal import map_operands, rewrite_expressions, rewrite_plans


def replace_start_time(plan: LogicalPlan) -> LogicalPlan:
    """Replace each `QueryStartTime` in `plan` with a literal."""
    return StartTime().bind_plan(plan)


class StartTime:
    """The time at which this object was created, as the value of `QueryStartTime`."""

    def __init__(self) -> None:
        self._microseconds = time.time_ns() // 1000

    def bind_plan(self, plan: LogicalPlan) -> LogicalPlan:
        return rewrite_plans(plan, lambda node: rewrite_expressions(node, self._replace_part))

    def bind_expression(self, expression: ex.Expression) -> ex.Expression:
        return rewrite_expressions(expression, self._replace_part)

    def _replace_part(self, part: ex.Expression) -> ex.Expression | None:
        if isinstance(part, ex.Subquery):
            return map_operands(replace(part, plan=self.bind_plan(part.plan)), self.bind_expression)
        if isinstance(part, ex.QueryStartTime):
            return ex.Literal(part.data_type, False, self._microseconds)
        return None
