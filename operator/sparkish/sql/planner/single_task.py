"""The cost decision to run a subtree as one task, without its exchanges."""

import math
from typing import NamedTuple

from pyspark.sql.types import DoubleType, FloatType

from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.expressions import AggregateCall, Call, Expression, FallbackCall
from sparkish.sql.logical.traversal import (
    depends_on_row_order,
    find_sort,
    get_children,
    get_operands,
    is_deterministic,
    rewrite_plans,
    walk_expressions,
    walk_plans,
)
from sparkish.sql.optimizer.statistics import estimate_plan
from sparkish.sql.planner.exchanges import estimate_bytes, estimate_scanned_bytes
from sparkish.sql.planner.joins import has_broadcast_hint
from sparkish.sql.planner.partitioned import Partitioned, StageSource
from sparkish.sql.settings import SqlSettings

# Below this size of the scans, and of each operator's output, exchanges cost more than other tasks save.
_MAX_SMALL_BYTES = 8 << 20
# Up to this size of its scans, the only task that needs a broadcast side also computes it.
_MAX_COALESCED_BROADCAST_BYTES = 64 << 20
# Up to this size, the driver computes a query over its own rows without starting a job.
_MAX_DRIVER_BYTES = 1 << 20
# The driver cannot spill, so a query that may have more rows runs in a task.
_MAX_DRIVER_ROW_COUNT = 1 << 20
# The time for DuckDB to bind a query grows faster than its number of scans.
_MAX_LEAF_COUNT = 256
_MAX_THREADED_FALLBACK_ROW_COUNT = 100_000
_NARROW_OPERATORS = (lp.Scan, lp.OneRow, lp.Project, lp.Filter, lp.Generate, lp.BroadcastHint, lp.Union)


class _Summary(NamedTuple):
    """Properties of a whole subtree."""

    # False if the result depends on the partitions, if user code runs for each, or if the query is too long.
    is_native: bool
    needs_exchange: bool
    # True if several threads of one task are as fast as several tasks.
    allows_threads: bool
    max_bytes: float
    # A repeated subtree counts each time.
    leaf_count: int
    # The most rows that an operator can produce, however wrong the estimates of joins and generators are.
    max_row_count: float
    shared_node_count: int


class SingleTaskPolicy:
    """Decides for the subtrees of one query."""

    def __init__(
        self, settings: SqlSettings, is_single_executor: bool, root: lp.LogicalPlan, is_native: bool
    ) -> None:
        """`is_native` states that one multithreaded task can also consume a large result quickly."""
        self._settings = settings
        self._root = root
        self._repeats_sum = _repeats_floating_sum(root)
        self._allows_threads = is_single_executor and not (self._repeats_sum or _needs_repeatable_order(root))
        self._is_native = is_native
        self._is_enabled = (
            settings.is_adaptive and settings.coalesces_partitions and not settings.forces_exchanges
        )
        self._summaries: dict[lp.LogicalPlan, _Summary] = {}

    def plan_single_task(self, plan: lp.LogicalPlan) -> Partitioned | None:
        """Return `plan` as one task if it needs exchanges otherwise, and they would make it slower."""
        if not self._is_enabled:
            return None
        summary = self._get_summary(plan)
        if not (summary.is_native and summary.needs_exchange):
            return None
        # The copies of a sum must have the same partitions, although one may read fewer columns.
        if self._get_summary(self._root if self._repeats_sum else plan).max_bytes <= _MAX_SMALL_BYTES:
            return Partitioned(plan, is_single=True)
        if (
            self._allows_threads
            and summary.allows_threads
            # Another task would compute a shared plan again, and could round its sums differently.
            and summary.shared_node_count in (0, self._get_summary(self._root).shared_node_count)
            and ((self._is_native and plan is self._root) or estimate_bytes(plan) <= _MAX_SMALL_BYTES)
        ):
            return Partitioned(plan, is_single=True, is_multithreaded=True)
        return None

    def plan_coalesced_task(self, plan: lp.LogicalPlan) -> Partitioned | None:
        """Return the input of `coalesce(1)` as one task if its only exchanges would be small broadcasts."""
        summary = self._get_summary(plan)
        if not (self._is_enabled and summary.is_native and summary.needs_exchange):
            return None
        for node in walk_plans(plan):
            if isinstance(node, lp.Join) and has_broadcast_hint(node.right):
                if estimate_scanned_bytes(node.right) > _MAX_COALESCED_BROADCAST_BYTES:
                    return None
            elif not isinstance(node, _NARROW_OPERATORS):
                return None
        return Partitioned(plan, is_single=True)

    def is_trivial(self, plan: lp.LogicalPlan, reads_files: bool = False) -> bool:
        """Return whether `plan` is native and so small that a job would take longer than the work."""
        if self._settings.forces_exchanges:
            return False
        summary = self._get_summary(plan)
        return (
            summary.is_native
            and summary.max_bytes <= (_MAX_SMALL_BYTES if reads_files else _MAX_DRIVER_BYTES)
            and summary.max_row_count <= _MAX_DRIVER_ROW_COUNT
        )

    def _get_summary(self, plan: lp.LogicalPlan) -> _Summary:
        if plan not in self._summaries:
            rewrite_plans(plan, self._summarize_node)
        return self._summaries[plan]

    def _summarize_node(self, plan: lp.LogicalPlan) -> lp.LogicalPlan:
        if plan not in self._summaries:
            children = [self._summaries[child] for child in get_children(plan)]
            leaf_count = sum(child.leaf_count for child in children) or 1
            self._summaries[plan] = _Summary(
                leaf_count <= _MAX_LEAF_COUNT
                and _is_native(plan)
                and all(child.is_native for child in children),
                not isinstance(plan, _NARROW_OPERATORS) or any(child.needs_exchange for child in children),
                not (_is_serial_scan(plan) or _is_bound_by_gil(plan))
                and all(child.allows_threads for child in children),
                max([estimate_bytes(plan), *(child.max_bytes for child in children)]),
                leaf_count,
                _bound_row_count(plan, [child.max_row_count for child in children]),
                isinstance(plan, lp.Shared) + sum(child.shared_node_count for child in children),
            )
        return plan


def _needs_repeatable_order(root: lp.LogicalPlan) -> bool:
    """Return whether the values in the result depend on an order of rows that several threads do not keep.

    Such an order may be a sort's. If it is arbitrary, it must still be the same in each evaluation, for a
    self-join, or for two writes that split a table with `limit` or `row_number`.
    """
    top = root
    while isinstance(top, lp.Project):
        top = top.child
    # The rows that `take` or a final `ORDER BY ... LIMIT` chooses are read only once.
    is_final_limit = isinstance(top, lp.Limit) and (top is root or find_sort(top.child)[1] is not None)
    return any(_observes_row_order(node) for node in walk_plans(root) if not (is_final_limit and node is top))


def _observes_row_order(plan: lp.LogicalPlan) -> bool:
    match plan:
        case lp.Aggregate() | lp.Window():
            calls = (part for part in walk_expressions(plan) if isinstance(part, AggregateCall))
            return any(map(depends_on_row_order, calls))
        case lp.Deduplicate():
            return len(plan.keys) < len(plan.output)
        case lp.Limit() if plan.output:
            # DuckDB keeps the order of a scan through narrow operators.
            return not all(isinstance(node, (*_NARROW_OPERATORS, lp.Limit)) for node in walk_plans(plan))
    return False


def _repeats_floating_sum(root: lp.LogicalPlan) -> bool:
    """Return whether two operators add floating-point values from the same sources.

    Rounding depends on the order of addition, and `total = (SELECT max(total) ...)` needs equal results.
    """
    source_sets = [
        frozenset(scan.source.name for scan in walk_plans(node) if isinstance(scan, lp.Scan))
        for node in walk_plans(root)
        if isinstance(node, lp.Aggregate | lp.Window) and any(map(_is_floating_sum, walk_expressions(node)))
    ]
    return len(set(source_sets)) < len(source_sets)


def _is_floating_sum(part: Expression) -> bool:
    return (
        isinstance(part, AggregateCall)
        and isinstance(part.data_type, FloatType | DoubleType)
        and bool(part.arguments)
        and part.function not in ("min", "max")
    )


def _bound_row_count(plan: lp.LogicalPlan, child_counts: list[float]) -> float:
    if isinstance(plan, lp.Generate):
        return math.inf
    if isinstance(plan, lp.Join):
        return math.prod(count + 1 for count in child_counts)
    return sum(child_counts) if child_counts else estimate_plan(plan).row_count


def _is_native(plan: lp.LogicalPlan) -> bool:
    if isinstance(plan, lp.Scan):
        return not isinstance(plan.source, StageSource)
    if isinstance(plan, lp.Sort):
        return plan.is_global
    return not isinstance(plan, lp.Repartition | lp.MapBatches) and is_deterministic(plan)


def _is_bound_by_gil(plan: lp.LogicalPlan) -> bool:
    """Return whether Python evaluates a function for so many rows that one process would be a bottleneck."""

    def has_unconditional_fallback(part: Expression | lp.LogicalPlan) -> bool:
        if isinstance(part, Call) and ("CASE" in part.template or "COALESCE" in part.template):
            return False
        return isinstance(part, FallbackCall) or any(map(has_unconditional_fallback, get_operands(part)))

    return (
        isinstance(plan, lp.UnaryPlan)
        and has_unconditional_fallback(plan)
        and estimate_plan(plan.child).row_count > _MAX_THREADED_FALLBACK_ROW_COUNT
    )


def _is_serial_scan(plan: lp.LogicalPlan) -> bool:
    return (
        isinstance(plan, lp.Scan)
        and estimate_bytes(plan) > _MAX_SMALL_BYTES
        and not plan.source.has_parallel_reader
    )
