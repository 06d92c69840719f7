"""Makes a query compute a repeated aggregation or window once, as for a common table that it reads twice.

Each copy is replaced by a scan while filters and column selections move down. The subplan is then optimized
for what those scans need, and takes their place again.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import cast

from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import split_conjuncts
from sparkish.sql.logical.source import DataSource
from sparkish.sql.logical.traversal import (
    rewrite_plans,
    substitute_attributes,
    walk_expressions,
    walk_plans,
)
from sparkish.sql.optimizer.failures import can_fail
from sparkish.sql.optimizer.plans import add_filter
from sparkish.sql.optimizer.sharing.aggregates import Merge, merge_global_aggregates
from sparkish.sql.optimizer.sharing.comparison import (
    derive_common_filters,
    describe_filters,
    group_equal_plans,
)
from sparkish.sql.optimizer.unique_ids import copy_with_new_ids

_Rule = Callable[[lp.LogicalPlan], lp.LogicalPlan]
# These consume their whole input anyway, and no join moves across them.
_SHARED_OPERATORS = (lp.Aggregate, lp.Window, lp.Deduplicate)


class _Subplan:
    """The source of the scans that stand for the copies of `plan`. Only this module sees them."""

    def __init__(self, plan: lp.LogicalPlan, original: lp.LogicalPlan) -> None:
        """`plan` is `original` with scans for the subplans inside it."""
        self.plan = plan
        self.original = original
        self.scans: list[lp.Scan] = []

    def get_filters(self, scan: lp.Scan) -> tuple[ex.Expression, ...]:
        """Return the filters of `scan` over the output of `plan`."""
        columns = zip(scan.attributes, scan.column_indexes, strict=True)
        replacements = {attribute.id: self.plan.output[index] for attribute, index in columns}
        return tuple(substitute_attributes(conjunct, replacements) for conjunct in scan.filters)


def share_subplans(root: lp.LogicalPlan, push_down: _Rule) -> lp.LogicalPlan:
    """Return `push_down(root)`, with a `Shared` node above each subplan that is still repeated."""
    root, subplans = _extract_subplans(root)
    if not subplans:
        return push_down(root)

    def optimize_part(plan: lp.LogicalPlan) -> lp.LogicalPlan:
        plan = push_down(plan)
        for node in walk_plans(plan):
            if isinstance(node, lp.Scan) and isinstance(node.source, _Subplan):
                node.source.scans.append(node)
        return plan

    root = optimize_part(root)
    definitions = []
    # A subplan precedes those inside it, so all of its scans are known.
    for subplan in reversed(subplans):
        for scans, filters in _group_scans(subplan):
            indexes = sorted({index for scan in scans for index in scan.column_indexes})
            columns = tuple(subplan.plan.output[index] for index in indexes)
            plan = optimize_part(copy_with_new_ids(lp.Project(add_filter(subplan.plan, filters), columns)))
            definitions.append((subplan, scans, filters, indexes, plan))

    replacements: dict[lp.LogicalPlan, lp.LogicalPlan] = {}
    applied_filters: dict[lp.LogicalPlan, Sequence[ex.Expression]] = {}

    def restore_subplans(node: lp.LogicalPlan) -> lp.LogicalPlan:
        if isinstance(node, lp.Filter) and (applied := applied_filters.get(node.child)):
            return add_filter(node.child, [p for p in split_conjuncts(node.condition) if p not in applied])
        return replacements.get(node, node)

    for subplan, scans, filters, indexes, plan in reversed(definitions):
        plan = rewrite_plans(plan, restore_subplans)
        plan = lp.Shared(plan) if len(scans) > 1 else plan
        for scan in scans:
            columns = tuple(plan.output[indexes.index(index)] for index in scan.column_indexes)
            replacements[scan] = lp.Project(plan, tuple(map(ex.Alias, columns, scan.attributes)))
            if subplan.get_filters(scan) == filters:
                applied_filters[replacements[scan]] = scan.filters
    return rewrite_plans(root, restore_subplans)


def _extract_subplans(root: lp.LogicalPlan) -> tuple[lp.LogicalPlan, list[_Subplan]]:
    """Return `root` with a scan for each copy of a repeated subplan, and the subplans, inner ones first."""
    candidates = [node for node in walk_plans(root) if _is_candidate(node)]
    copies = (
        Merge(group[0], dict.fromkeys(group, tuple(range(len(group[0].output)))))
        for group in group_equal_plans(candidates)
    )
    merges = {
        node: merge
        for merge in (*copies, *merge_global_aggregates(candidates))
        for node in merge.column_indexes
    }
    if not merges:
        return root, []
    subplans: dict[lp.LogicalPlan, _Subplan] = {}
    scans: dict[lp.LogicalPlan, lp.Scan] = {}

    def extract_node(node: lp.LogicalPlan) -> lp.LogicalPlan:
        if merge := merges.get(node):
            if merge.plan not in subplans:
                plan = rewrite_plans(merge.plan, lambda part: part, scans.get)
                subplans[merge.plan] = _Subplan(plan, merge.plan)
            source = cast(DataSource, subplans[merge.plan])
            scans[node] = lp.Scan(node.output, source, merge.column_indexes[node])
        return node

    rewrite_plans(root, extract_node)
    return rewrite_plans(root, lambda node: node, scans.get), list(subplans.values())


def _is_candidate(node: lp.LogicalPlan) -> bool:
    # The lists may be the arguments of a Python aggregate function, which must stay directly above `node`.
    return isinstance(node, _SHARED_OPERATORS) and not any(
        isinstance(part, ex.AggregateCall) and part.function == "list" for part in walk_expressions(node)
    )


def _group_scans(subplan: _Subplan) -> list[tuple[list[lp.Scan], tuple[ex.Expression, ...]]]:
    """Return the sets of scans that one computation serves, each with the filters for that computation."""
    groups: dict[Hashable, list[lp.Scan]] = {}
    for scan in subplan.scans:
        groups.setdefault((scan.column_indexes, describe_filters(scan)), []).append(scan)
    # A merged computation evaluates the columns of each scan for the rows of the others.
    if len(groups) > 1 and not any(map(can_fail, walk_plans(subplan.original))):
        filter_lists = [subplan.get_filters(scan) for scan in subplan.scans]
        filters = derive_common_filters(filter_lists)
        # Without common filters, several selective scans may cost less than one computation of all rows.
        if filters or not all(filter_lists):
            return [(subplan.scans, filters)]
    return [(scans, subplan.get_filters(scans[0])) for scans in groups.values()]
