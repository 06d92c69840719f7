"""Partitions scans by ranges of a key that their files are clustered by, which replaces a hash exchange.

Each task reads the files that overlap its range, and filters them by it. DuckDB skips the other row groups.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.expressions import Alias, Attribute, Expression
from sparkish.sql.logical.source import ClusteredSource
from sparkish.sql.logical.traversal import is_deterministic, rewrite_plans, walk_plans
from sparkish.sql.planner.key_bounds import KeyRangeSource, count_balanced_ranges, count_required_ranges
from sparkish.sql.planner.partitioned import Partitioned, is_broadcast
from sparkish.sql.settings import SqlSettings


def partition_by_key_range(
    stages: Sequence[Partitioned], keys: Sequence[Expression], settings: SqlSettings, slot_count: int
) -> list[Partitioned] | None:
    """Return each of `stages` in ranges of its element of `keys`, or None if that needs an exchange."""
    if not settings.adapts_partitions:
        return None
    results = []
    for stage, key in zip(stages, keys, strict=True):
        if not (isinstance(key, Attribute) and (result := _partition_stage(stage, key))):
            return None
        results.append(result)
    sources = [source for result in results for source in _list_sources(result.plan)]
    required_count = count_required_ranges(sources, settings, slot_count)
    return results if count_balanced_ranges(sources) >= required_count else None


def _list_sources(plan: lp.LogicalPlan) -> list[KeyRangeSource]:
    scans = (node for node in walk_plans(plan) if isinstance(node, lp.Scan))
    return [scan.source for scan in scans if isinstance(scan.source, KeyRangeSource)]


def _partition_stage(stage: Partitioned, key: Attribute) -> Partitioned | None:
    if stage.is_single or stage.keys:
        return stage if stage.is_clustered_by([key.id]) and _list_sources(stage.plan) else None
    if (origin := _trace_key(stage.plan, key)) is None:
        return None
    scan, column = origin
    if not isinstance(scan.source, ClusteredSource):
        return None
    if (layout := scan.source.read_key_layout(scan, column)) is None:
        return None
    ranged_scan = replace(scan, source=KeyRangeSource(scan, column, layout))
    plan = rewrite_plans(stage.plan, lambda node: ranged_scan if node is scan else node)
    return Partitioned(plan, keys=(frozenset([key.id]),))


def _trace_key(plan: lp.LogicalPlan, key: Attribute) -> tuple[lp.Scan, int] | None:
    """Return the scan and the index of the column that `key` is a copy of.

    Return None if an operator in between depends on which rows are in a partition.
    """
    key_id = key.id
    while is_deterministic(plan):
        match plan:
            case lp.Scan():
                ids = [attribute.id for attribute in plan.attributes]
                return (plan, ids.index(key_id)) if key_id in ids else None
            case lp.Project():
                aliases = {
                    item.attribute.id: item.expression for item in plan.items if isinstance(item, Alias)
                }
                if (expression := aliases.get(key_id)) is not None:
                    if not isinstance(expression, Attribute):
                        return None
                    key_id = expression.id
                plan = plan.child
            case lp.Filter() | lp.Generate() | lp.BroadcastHint():
                plan = plan.child
            case lp.Join() if is_broadcast(plan.right):
                plan = plan.left
            case _:
                return None
    return None
