"""Computes the sort keys of windows that can raise in a projection, because DuckDB rejects them in `OVER`."""

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import can_raise, rewrite_expressions, rewrite_plans
from sparkish.sql.optimizer.plans import select_attributes


def extract_window_keys(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(plan, _extract_keys)


def _extract_keys(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    if not isinstance(plan, lp.Window):
        return plan
    calls = [item.expression for item in plan.items if isinstance(item.expression, ex.WindowCall)]
    keys = [key.expression for call in calls for key in call.order + call.function.order]
    aliases = {key: ex.create_alias(key, "window_key") for key in keys if can_raise(key)}
    if not aliases:
        return plan
    window = rewrite_expressions(plan, lambda part: aliases[part].attribute if part in aliases else None)
    child = lp.Project(plan.child, (*plan.child.output, *aliases.values()))
    return select_attributes(replace(window, child=child), plan.output)
