"""Inserts the exchanges that each operator needs, from the leaves up, and so cuts a plan into stages."""

from collections.abc import Sequence

from msgspec.structs import replace

from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.expressions import Alias, Attribute, Expression, SortOrder, WindowCall
from sparkish.sql.logical.traversal import find_sort
from sparkish.sql.optimizer.statistics import estimate_statistics
from sparkish.sql.planner.aggregates import (
    expand_grouping_sets,
    is_faster_unsplit,
    is_splittable,
    rewrite_distinct_calls,
    split_aggregate,
)
from sparkish.sql.planner.exchanges import Exchanger, estimate_bytes
from sparkish.sql.planner.joins import plan_join
from sparkish.sql.planner.key_ranges import partition_by_key_range
from sparkish.sql.planner.partitioned import CoalescedSource, Partitioned, UnionSource, replace_read_mode
from sparkish.sql.planner.single_task import SingleTaskPolicy

# One task sorts an input up to this size faster than several do after sampling it.
_MAX_SINGLE_SORT_BYTES = 16 << 20


class Planner:
    """Plans one optimized query. Planning runs all stages but the last."""

    def __init__(self, exchanger: Exchanger, policy: SingleTaskPolicy) -> None:
        self._exchanger = exchanger
        self._policy = policy
        self._settings = exchanger.settings
        self._shared_results: dict[lp.LogicalPlan, Partitioned] = {}

    def partition_plan(self, plan: lp.LogicalPlan) -> Partitioned:
        """Return the last stage of `plan`."""
        # A chain of these operators can be longer than the recursion limit.
        chain: list[lp.UnaryPlan] = []
        while not (result := self._policy.plan_single_task(plan)) and isinstance(
            plan, lp.Project | lp.Filter | lp.Generate | lp.BroadcastHint
        ):
            chain.append(plan)
            plan = plan.child
        result = result or self._partition_operator(plan)
        for node in reversed(chain):
            result = _apply_locally(node, result)
        return result

    def _partition_operator(self, plan: lp.LogicalPlan) -> Partitioned:
        match plan:
            case lp.Scan():
                return Partitioned(plan)
            case lp.OneRow():
                return Partitioned(plan, is_single=True)
            case lp.Join():
                left, right = self.partition_plan(plan.left), self.partition_plan(plan.right)
                return plan_join(plan, left, right, self._exchanger)
            case lp.Union():
                stages = {child: self.partition_plan(child) for child in dict.fromkeys(plan.children)}
                children = [stages[child] for child in plan.children]
                return Partitioned(
                    UnionSource("Union", children, estimate_statistics(plan)).build_scan(plan.output)
                )
            case lp.Shared(subplan):
                if subplan not in self._shared_results:
                    child = self.partition_plan(subplan)
                    scan = replace_read_mode(self._exchanger.materialize(child), "maps")
                    self._shared_results[subplan] = Partitioned(scan, is_single=child.is_single)
                return self._shared_results[subplan]
            case lp.Aggregate():
                return self._plan_aggregate(plan)
            case lp.Deduplicate():
                child = self._use_key_ranges(self.partition_plan(plan.child), plan.keys)
                if not self._is_clustered(child, plan.keys):
                    child = self._cluster_rows(_apply_locally(plan, child), plan.keys)
                return _apply_locally(plan, child)
            case lp.Window():
                return self._plan_window(plan)
            case lp.Sort():
                child = self.partition_plan(plan.child)
                return _apply_locally(
                    plan, self._partition_for_sort(child, plan.order) if plan.is_global else child
                )
            case lp.Limit():
                return _apply_locally(plan, self._exchanger.gather(self.limit_partitions(plan)))
            case lp.Repartition():
                return self._plan_repartition(plan)
            case lp.MapBatches():
                child = self.partition_plan(plan.child)
                if plan.group_keys is not None:
                    child = self._cluster_rows(child, plan.group_keys)
                if plan.group_keys:
                    child = child.replace_plan(
                        lp.Sort(child.plan, tuple(map(SortOrder, plan.group_keys)), False)
                    )
                return _apply_locally(plan, child)
        raise TypeError(f"{type(plan).__name__} has no physical plan.")

    def limit_partitions(self, limit: lp.Limit) -> Partitioned:
        """Return the input of `limit`, without the rows of each partition that cannot be in its result."""
        if limit.count is None:
            return self.partition_plan(limit.child)
        operators, sort = find_sort(limit.child)
        if sort is None:
            child = self.partition_plan(limit.child)
        else:
            child = _apply_locally(sort, self.partition_plan(sort.child))
        child = child.replace_plan(lp.Limit(child.plan, limit.offset + limit.count))
        if sort is not None:
            if not child.is_single:
                child = _apply_locally(sort, self._exchanger.gather(child))
            for operator in reversed(operators):
                child = _apply_locally(operator, child)
        return child

    def _plan_aggregate(self, aggregate: lp.Aggregate) -> Partitioned:
        if aggregate.grouping_sets is not None:
            return self._plan_grouping_sets(aggregate)
        if rewritten := rewrite_distinct_calls(aggregate):
            return self.partition_plan(rewritten)
        keys = [key.expression for key in aggregate.keys]
        child = self._use_key_ranges(self.partition_plan(aggregate.child), keys)
        if self._is_clustered(child, keys):
            return _apply_locally(aggregate, child)
        unsplit = replace(aggregate, child=child.plan)
        split = None if is_faster_unsplit(unsplit) else split_aggregate(unsplit)
        if split is None:
            return _apply_locally(aggregate, self._cluster_rows(child, keys))
        partials = self._cluster_rows(child.replace_plan(split.partial), split.keys)
        final_keys = tuple(frozenset([key.attribute.id]) for key in aggregate.keys)
        return replace(partials, plan=split.build_final(partials.plan), keys=final_keys)

    def _plan_grouping_sets(self, aggregate: lp.Aggregate) -> Partitioned:
        if not is_splittable(aggregate):
            return self.partition_plan(expand_grouping_sets(aggregate))
        child = self.partition_plan(aggregate.child)
        split = split_aggregate(replace(aggregate, child=child.plan))
        assert split is not None
        # A key is null in the sets that omit it, so the input's partitioning does not carry over.
        partials = self._cluster_rows(child.replace_plan(split.partial).drop_clustering(), split.keys)
        return partials.replace_plan(split.build_final(partials.plan)).drop_clustering()

    def _plan_window(self, window: lp.Window) -> Partitioned:
        items_by_partition: dict[tuple[Expression, ...], list[Alias]] = {}
        for item in window.items:
            assert isinstance(item.expression, WindowCall)
            items_by_partition.setdefault(item.expression.partition, []).append(item)
        result = self.partition_plan(window.child)
        # A window without partition keys leaves one partition, so it comes last.
        for keys in sorted(items_by_partition, key=lambda keys: (not keys, len(keys))):
            result = self._cluster_rows(self._use_key_ranges(result, keys), keys)
            result = result.replace_plan(lp.Window(result.plan, tuple(items_by_partition[keys])))
        return result.replace_plan(lp.Project(result.plan, window.output))

    def _plan_repartition(self, plan: lp.Repartition) -> Partitioned:
        count, exchanger = plan.partition_count, self._exchanger
        if plan.kind == "coalesce" and count == 1 and (task := self._policy.plan_coalesced_task(plan.child)):
            return task
        child = self.partition_plan(plan.child)
        keys = [key.expression for key in plan.keys]
        if plan.kind == "coalesce":
            assert count is not None
            if child.is_single:
                return child
            scan = CoalescedSource(child, estimate_statistics(child.plan), count).build_scan(plan.output)
            return Partitioned(scan, is_single=count == 1)
        if plan.kind == "round_robin":
            return exchanger.partition_round_robin(child, count)
        if plan.kind == "range":
            return exchanger.partition_by_range(child, plan.keys, count)
        if count is None:
            return exchanger.partition_by_hash(child, keys)
        return exchanger.repartition_by_hash(child, keys, count)

    def _partition_for_sort(self, child: Partitioned, order: Sequence[SortOrder]) -> Partitioned:
        if child.is_single:
            return child
        if not self._settings.forces_exchanges and estimate_bytes(child.plan) <= _MAX_SINGLE_SORT_BYTES:
            scan = self._exchanger.materialize(child)
            if estimate_bytes(scan) <= self._settings.advisory_partition_bytes:
                return Partitioned(scan, is_single=True)
            if (recorder := self._exchanger.recorder) and (
                estimate_bytes(child.plan) <= self._settings.advisory_partition_bytes
            ):
                recorder.record_sort(order, estimate_bytes(child.plan), estimate_bytes(scan))
            child = Partitioned(replace_read_mode(scan, "maps"))
        return self._exchanger.partition_by_range(child, order)

    def _is_clustered(self, child: Partitioned, keys: Sequence[Expression]) -> bool:
        return child.is_clustered_by(key.id for key in keys if isinstance(key, Attribute))

    def _use_key_ranges(self, child: Partitioned, keys: Sequence[Expression]) -> Partitioned:
        """Return `child` in ranges of one of `keys` if its files are clustered by it, or else unchanged."""
        for key in keys:
            if ranged := partition_by_key_range([child], [key], self._settings, self._exchanger.slot_count):
                return ranged[0]
        return child

    def _cluster_rows(self, child: Partitioned, keys: Sequence[Expression]) -> Partitioned:
        """Return `child` with the rows that agree on `keys` in one partition."""
        if self._is_clustered(child, keys):
            return child
        return self._exchanger.partition_by_hash(child, keys) if keys else self._exchanger.gather(child)


def _apply_locally(operator: lp.UnaryPlan, child: Partitioned) -> Partitioned:
    """Return `operator` applied to each partition of `child`, whose keys follow any renaming."""
    keys = child.keys
    if keys and isinstance(operator, lp.Project | lp.Aggregate):
        for item in operator.items if isinstance(operator, lp.Project) else operator.keys:
            if isinstance(item, Alias) and isinstance(item.expression, Attribute):
                keys = tuple(ids | {item.attribute.id} if item.expression.id in ids else ids for ids in keys)
    return replace(child, plan=replace(operator, child=child.plan), keys=keys)
