"""Tells a scan how many rows a limit above it uses, so that a database can stop early."""

from msgspec.structs import replace

from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.traversal import rewrite_plans


def push_limits(root: lp.LogicalPlan) -> lp.LogicalPlan:
    return rewrite_plans(root, _push_limit)


def _push_limit(plan: lp.LogicalPlan) -> lp.LogicalPlan:
    if not isinstance(plan, lp.Limit) or plan.count is None:
        return plan
    row_limit = plan.offset + plan.count
    match plan.child:
        case lp.Scan() as scan:
            return replace(plan, child=replace(scan, row_limit=row_limit))
        case lp.Project(child=lp.Scan() as scan) as project:
            return replace(plan, child=replace(project, child=replace(scan, row_limit=row_limit)))
    return plan
