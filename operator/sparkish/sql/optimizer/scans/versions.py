"""Binds each scan of a versioned table to the version that is current when the query starts."""

from typing import Any

from sparkish.sql.logical.plan import LogicalPlan, Scan
from sparkish.sql.logical.source import VersionedSource
from sparkish.sql.logical.traversal import rewrite_plans


def pin_versions(root: LogicalPlan) -> LogicalPlan:
    """`root` has no subqueries."""
    pinned_versions: dict[Any, Any] = {}

    def pin_node(plan: LogicalPlan) -> LogicalPlan:
        if isinstance(plan, Scan) and isinstance(plan.source, VersionedSource):
            return plan.source.pin_scan(plan, pinned_versions)
        return plan

    return rewrite_plans(root, pin_node)
