"""Filters the input of an aggregate by a small table that its groups are joined to.

A decorrelated subquery aggregates all groups, although a selective outer query may use only a few of them.
"""

from msgspec.structs import replace

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_comparison
from sparkish.sql.logical.traversal import can_raise, get_operands, is_deterministic
from sparkish.sql.optimizer.joins.graph import JoinGraph
from sparkish.sql.optimizer.plans import get_definitions
from sparkish.sql.optimizer.predicates import group_equal_attributes
from sparkish.sql.optimizer.statistics import estimate_plan
from sparkish.sql.optimizer.unique_ids import copy_with_new_ids

# The small table is scanned a second time, so it must remove most groups and be small next to their input.
_MAX_KEPT_GROUP_FRACTION = 0.1
_MAX_SCANNED_ROW_FRACTION = 0.25
_MAX_OPERATOR_COUNT = 4


def reduce_aggregate_inputs(graph: JoinGraph) -> None:
    """Add a semi join below each leaf of `graph` that is an aggregate, where another leaf is selective."""
    indexes_by_bit = {leaf.relations: index for index, leaf in enumerate(graph.leaves)}
    for members in group_equal_attributes(graph.equalities):
        columns = [(indexes_by_bit[graph.bits_by_id[member.id]], member) for member in members]
        tables = [(graph.leaves[index].plan, column) for index, column in columns]
        tables = [(plan, column) for plan, column in tables if _find_filtered_scan(plan)]
        if tables:
            table, table_key = min(tables, key=lambda pair: estimate_plan(pair[0]).row_count)
            for index, column in columns:
                leaf = graph.leaves[index]
                graph.leaves[index] = leaf._replace(plan=_reduce_input(leaf.plan, column, table, table_key))


def _find_filtered_scan(plan: lp.LogicalPlan) -> lp.Scan | None:
    """Return the scan of `plan`, if only operators that are cheap to repeat are above it."""
    while isinstance(plan, lp.Project | lp.Filter):
        if not is_deterministic(plan) or any(map(can_raise, get_operands(plan))):
            return None
        plan = plan.child
    return plan if isinstance(plan, lp.Scan) and plan.source.has_parallel_reader else None


def _reduce_input(
    plan: lp.LogicalPlan, key: ex.Expression, table: lp.LogicalPlan, table_key: ex.Attribute, depth: int = 0
) -> lp.LogicalPlan:
    if not isinstance(key, ex.Attribute) or depth > _MAX_OPERATOR_COUNT or not is_deterministic(plan):
        return plan
    if isinstance(plan, lp.Project | lp.Filter):
        input_key = get_definitions(plan.items).get(key.id, key) if isinstance(plan, lp.Project) else key
        child = _reduce_input(plan.child, input_key, table, table_key, depth + 1)
        return plan if child is plan.child else replace(plan, child=child)
    if not isinstance(plan, lp.Aggregate) or plan.grouping_sets is not None:
        return plan
    group_key = get_definitions(plan.keys).get(key.id)
    if not isinstance(group_key, ex.Attribute) or not _is_worthwhile(plan, key, table):
        return plan
    copy = copy_with_new_ids(table)
    copied_key = copy.output[[column.id for column in table.output].index(table_key.id)]
    return replace(
        plan, child=lp.Join(plan.child, copy, "semi", build_comparison("=", group_key, copied_key))
    )


def _is_worthwhile(aggregate: lp.Aggregate, key: ex.Attribute, table: lp.LogicalPlan) -> bool:
    scan = _find_filtered_scan(table)
    assert scan
    key_count = estimate_plan(aggregate).columns[key.id].distinct_count or 0
    return (
        estimate_plan(table).row_count < _MAX_KEPT_GROUP_FRACTION * key_count
        and estimate_plan(scan).row_count
        < _MAX_SCANNED_ROW_FRACTION * estimate_plan(aggregate.child).row_count
    )
