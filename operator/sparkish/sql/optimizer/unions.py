"""Merges nested unions into one."""

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.optimizer.recursion import Visit, rewrite_top_down, visit_children


def flatten_unions(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_top_down(plan, None, _visit_node)


def _visit_node(plan: lp.LogicalPlan, _: None) -> Visit[None]:
    if isinstance(plan, lp.Union):
        children, pending = [], list(reversed(plan.children))
        while pending:
            child = pending.pop()
            if isinstance(union := _skip_renames(child), lp.Union):
                pending += reversed(union.children)
            else:
                children.append(child)
        plan = lp.Union(tuple(children), plan.attributes)
    return (yield from visit_children(plan, None))


def _skip_renames(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    """Return the first node below the projections that keep every column at its position."""
    while isinstance(plan, lp.Project) and plan.child.output == tuple(
        [item.expression if isinstance(item, ex.Alias) else item for item in plan.items]
    ):
        plan = plan.child
    return plan
