"""Join strategies. The smaller side runs first, and its real size decides if the other is shuffled."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sparkish.sql.execution.shuffle import MapOutput
from sparkish.sql.execution.stage import ShuffleRange
from sparkish.sql.logical.builders import (
    build_and,
    build_comparison,
    get_comparison_operator,
    split_conjuncts,
)
from sparkish.sql.logical.expressions import Attribute, Call, Expression
from sparkish.sql.logical.plan import BroadcastHint, Filter, Join, JoinKind, LogicalPlan, Project, Scan
from sparkish.sql.logical.traversal import collect_attribute_ids
from sparkish.sql.optimizer.statistics import estimate_plan, estimate_statistics
from sparkish.sql.planner.exchanges import Exchanger, estimate_bytes
from sparkish.sql.planner.key_ranges import partition_by_key_range
from sparkish.sql.planner.partitioned import (
    Partitioned,
    get_map_output,
    get_shuffle_source,
    get_target_bytes,
    pack_ranges,
    replace_read_mode,
    sum_reducer_bytes,
)
from sparkish.sql.planner.recording import SIDE_NAMES, JoinDecision

_LEFT, _RIGHT = 0, 1
# The sides that several tasks may read, since no output depends on a row of theirs being unmatched.
_REPLICABLE_SIDES: dict[JoinKind, tuple[int, ...]] = {
    "inner": (_RIGHT, _LEFT),
    "left": (_RIGHT,),
    "semi": (_RIGHT,),
    "anti": (_RIGHT,),
    "mark": (_RIGHT,),
    "right": (_LEFT,),
    "full": (),
}
_MIRRORED_KINDS: dict[JoinKind, JoinKind] = {
    "inner": "inner",
    "left": "right",
    "right": "left",
    "full": "full",
}
# A reducer is skewed if its input exceeds both the median and the advisory size by these factors.
_SKEW_MEDIAN_FACTOR = 5
_SKEW_ADVISORY_FACTOR = 2
# The larger side is filtered by the keys of the smaller one only if it is this many times as large.
_MIN_REDUCTION_FACTOR = 4
# With this many rows for each key, that filter is worth trying even if it is estimated to keep most of them.
_MIN_ROWS_PER_CHEAP_KEY = 32
# A mirrored semi or anti join tests its other conjuncts for all pairs of equal keys, even after a match.
_MAX_MIRRORED_ROWS_PER_KEY = 8


class _EquiKey(NamedTuple):
    """A conjunct that compares an expression of each side with `=` or `<=>`."""

    left: Expression
    right: Expression
    operator: str


def plan_join(join: Join, left: Partitioned, right: Partitioned, exchanger: Exchanger) -> Partitioned:
    """Return `join` of the planned sides `left` and `right`, after the exchanges that it needs."""
    return _JoinPlanner(join, [left, right], exchanger).choose_strategy()


class _JoinPlanner:
    """Plans one join. Each exchange replaces an element of `_sides`."""

    def __init__(self, join: Join, sides: list[Partitioned], exchanger: Exchanger) -> None:
        self._join = join
        self._sides = sides
        self._exchanger = exchanger
        self._settings = exchanger.settings
        self._replicable_sides = _REPLICABLE_SIDES[join.kind]
        self._keys = _extract_equi_keys(join)
        self._shuffled_plans: set[LogicalPlan] = set()
        self._reduced_side: int | None = None
        self._uses_key_ranges = False

    def choose_strategy(self) -> Partitioned:
        sides = self._sides
        if all(side.is_single for side in sides) and not self._settings.forces_exchanges:
            return self._join_single_partitions()
        for index in self._replicable_sides:
            if has_broadcast_hint((self._join.left, self._join.right)[index]):
                return self._broadcast_side(index)
        if not self._keys:
            if not self._replicable_sides:
                self._sides = [self._exchanger.gather(side) for side in sides]
                return self._join_single_partitions()
            return self._broadcast_side(min(self._replicable_sides, key=self._estimate_bytes))

        for key in self._keys:
            if ranged := partition_by_key_range(sides, key[:2], self._settings, self._exchanger.slot_count):
                self._sides, self._uses_key_ranges = ranged, True
                self._record_decision("a join of key ranges")
                return Partitioned(self._build_join([side.plan for side in ranged]), keys=self._merge_keys(1))

        small = min((_RIGHT, _LEFT), key=self._estimate_bytes)
        large = 1 - small
        keys, reducer_count = self._choose_partitioning(large)
        if self._is_partitioned(small, keys, reducer_count) and self._is_partitioned(
            large, keys, reducer_count
        ):
            return self._join_partitions(keys, reducer_count)
        if small in self._replicable_sides and self._is_broadcastable(small):
            sides[small] = Partitioned(replace_read_mode(self._exchanger.materialize(sides[small]), "maps"))
        else:
            self._partition_side(small, keys, reducer_count)
        if self._is_broadcastable(small) and small in self._replicable_sides:
            return self._broadcast_side(small)
        if get_shuffle_source(sides[small].plan) and not self._is_partitioned(large, keys, reducer_count):
            self._reduce_large_side(large)
        self._partition_side(large, keys, reducer_count)
        self._partition_side(small, keys, reducer_count)
        return self._join_partitions(keys, reducer_count)

    def _estimate_bytes(self, index: int) -> float:
        return estimate_bytes(self._sides[index].plan)

    def _is_broadcastable(self, index: int) -> bool:
        return self._fits_broadcast(self._sides[index].plan)

    def _fits_broadcast(self, plan: LogicalPlan) -> bool:
        settings = self._settings
        return not settings.forces_exchanges and estimate_bytes(plan) <= settings.broadcast_threshold_bytes

    def _choose_partitioning(self, large: int) -> tuple[list[_EquiKey], int]:
        """Return the keys and reducer count of a side's partitioning if it is usable, or else new ones."""
        for index in (large, 1 - large):
            side = self._sides[index]
            matches = [[key for key in self._keys if _get_id(key, index) in ids] for ids in side.keys]
            if side.reducer_count and all(matches):
                return [candidates[0] for candidates in matches], side.reducer_count
        return self._keys, self._exchanger.choose_reducer_count(*(side.plan for side in self._sides))

    def _is_partitioned(self, index: int, keys: Sequence[_EquiKey], reducer_count: int) -> bool:
        side = self._sides[index]
        return side.reducer_count == reducer_count and (
            side.plan in self._shuffled_plans
            or (
                len(side.keys) == len(keys)
                and all(_get_id(key, index) in ids for key, ids in zip(keys, side.keys, strict=True))
            )
        )

    def _partition_side(self, index: int, keys: Sequence[_EquiKey], reducer_count: int) -> None:
        if not self._is_partitioned(index, keys, reducer_count):
            expressions = [key[:2][index] for key in keys]
            self._sides[index] = self._exchanger.partition_by_hash(
                self._sides[index], expressions, reducer_count
            )
            self._shuffled_plans.add(self._sides[index].plan)

    def _build_broadcast_scan(self, index: int) -> Scan:
        side = self._sides[index]
        if isinstance(side.plan, Scan) and get_shuffle_source(side.plan):
            return replace_read_mode(side.plan, "broadcast")
        return self._exchanger.materialize(side)

    def _broadcast_side(self, index: int) -> Partitioned:
        self._record_decision(f"a broadcast of the {SIDE_NAMES[index]} side", index)
        plans = [side.plan for side in self._sides]
        plans[index] = self._build_broadcast_scan(index)
        return self._sides[1 - index].replace_plan(self._build_join(plans, build_side=index))

    def _reduce_large_side(self, large: int) -> None:
        """Drop the rows of the larger side that match no key of the smaller one, before they are shuffled."""
        small, side = 1 - large, self._sides[large]
        if large not in self._replicable_sides or self._estimate_bytes(
            large
        ) <= _MIN_REDUCTION_FACTOR * self._estimate_bytes(small):
            return
        condition = build_and(*(build_comparison(key.operator, key.left, key.right) for key in self._keys))
        plan, ids = self._sides[small].plan, collect_attribute_ids(condition)
        keys = Project(plan, tuple(attribute for attribute in plan.output if attribute.id in ids))
        row_count = estimate_plan(side.plan).row_count
        is_cheap = estimate_plan(plan).row_count * _MIN_ROWS_PER_CHEAP_KEY <= row_count
        is_selective = 2 * estimate_plan(Join(side.plan, keys, "semi", condition)).row_count <= row_count
        if not (is_cheap or is_selective):
            return
        if self._is_broadcastable(small):
            filter_scan = self._build_broadcast_scan(small)
        elif self._fits_broadcast(keys):
            filter_scan = self._exchanger.materialize(self._sides[small].replace_plan(keys))
            # The size of the keys was an estimate until now.
            if not self._fits_broadcast(filter_scan):
                return
        else:
            return
        self._sides[large] = side.replace_plan(Join(side.plan, filter_scan, "semi", condition))
        self._reduced_side = large

    def _record_decision(self, strategy: str, broadcast_side: int | None = None) -> None:
        exchanger = self._exchanger
        if exchanger.runner is None or exchanger.recorder:
            side_bytes = [self._estimate_bytes(index) for index in (_LEFT, _RIGHT)]
            is_measured = [get_map_output(side.plan) is not None for side in self._sides]
            decision = JoinDecision(strategy, side_bytes, is_measured, broadcast_side)
            exchanger.join_decisions[self._join] = decision
            if exchanger.recorder:
                exchanger.recorder.record_join(self._join, decision)

    def _join_single_partitions(self) -> Partitioned:
        self._record_decision("a join in one task")
        is_multithreaded = any(side.is_multithreaded for side in self._sides)
        plan = self._build_join([side.plan for side in self._sides])
        return Partitioned(plan, is_single=True, is_multithreaded=is_multithreaded)

    def _join_partitions(self, keys: Sequence[_EquiKey], reducer_count: int) -> Partitioned:
        reduction = (
            f", after a semi-join of the {SIDE_NAMES[self._reduced_side]} side"
            if self._reduced_side is not None
            else ""
        )
        self._record_decision(
            f"a shuffle join{reduction}", None if self._reduced_side is None else 1 - self._reduced_side
        )
        plans = [side.plan for side in self._sides]
        if split_plans := self._split_skewed_reducers(plans):
            return Partitioned(self._build_join(split_plans))
        return Partitioned(
            self._build_join(plans), keys=self._merge_keys(len(keys)), reducer_count=reducer_count
        )

    def _merge_keys(self, key_count: int) -> tuple[frozenset[int], ...]:
        """Return the partition keys of the join of two sides that are partitioned alike."""
        # A side keeps its keys unless the join adds null rows to it.
        kept_sides = [self._sides[1 - index] for index in self._replicable_sides]
        return tuple(frozenset[int]().union(*(side.keys[i] for side in kept_sides)) for i in range(key_count))

    def _split_skewed_reducers(self, plans: Sequence[LogicalPlan]) -> list[LogicalPlan] | None:
        """Return scans that divide each skewed reducer among tasks by map partition, or None if none is."""
        left, right = (get_map_output(plan) for plan in plans)
        if (
            left is None
            or right is None
            or not (self._settings.is_adaptive and self._settings.splits_skewed_joins)
        ):
            return None
        splits = [
            self._split_reducers(output) if 1 - index in self._replicable_sides else {}
            for index, output in enumerate((left, right))
        ]
        if not any(splits):
            return None
        sizes = sum_reducer_bytes([left, right])
        target_bytes = get_target_bytes(sizes, self._settings, self._exchanger.slot_count)
        for reducer in splits[_LEFT] | splits[_RIGHT]:
            # This keeps the reducer in a range of its own.
            sizes[reducer] = max(sizes[reducer], target_bytes + 1)
        pairs = [
            (ShuffleRange(reducers, left_maps), ShuffleRange(reducers, right_maps))
            for reducers in pack_ranges(sizes, target_bytes)
            for left_maps in splits[_LEFT].get(reducers.start, [range(left.map_count)])
            for right_maps in splits[_RIGHT].get(reducers.start, [range(right.map_count)])
        ]
        if recorder := self._exchanger.recorder:
            for index, output in enumerate((left, right)):
                recorder.record_skew_split(self._join, index, sum_reducer_bytes([output]), splits[index])
        return [
            replace_read_mode(plan, ranges)
            for plan, ranges in zip(plans, zip(*pairs, strict=True), strict=True)
            if isinstance(plan, Scan)
        ]

    def _split_reducers(self, output: MapOutput) -> dict[int, list[range]]:
        """Return ranges of map partitions for each skewed reducer of `output`."""
        sizes, advisory_bytes = sum_reducer_bytes([output]), self._settings.advisory_partition_bytes
        limit = max(_SKEW_MEDIAN_FACTOR * statistics.median(sizes), _SKEW_ADVISORY_FACTOR * advisory_bytes)
        return {
            reducer: pack_ranges([row[reducer] for row in output.block_bytes], advisory_bytes)
            for reducer, size in enumerate(sizes)
            if size > limit
        }

    def _can_build_left(self, left: LogicalPlan) -> bool:
        """Return whether a semi or anti join can build its hash table from `left`, and take linear time."""
        # Only a hash join can be mirrored, and DuckDB is certain to use one for a key of two columns.
        key_ids = [
            key.left.id
            for key in self._keys
            if isinstance(key.left, Attribute) and isinstance(key.right, Attribute)
        ]
        if len(self._keys) == len(split_conjuncts(self._join.condition)):
            return bool(key_ids)
        # Only the statistics of key ranges can show that no key has most of the rows.
        estimate = estimate_statistics(left)
        return self._uses_key_ranges and any(
            estimate.row_count <= _MAX_MIRRORED_ROWS_PER_KEY * estimate.distinct_counts.get(key_id, 0)
            for key_id in key_ids
        )

    def _build_join(self, plans: Sequence[LogicalPlan], build_side: int | None = None) -> LogicalPlan:
        """Return the join of `plans`. DuckDB builds its hash table from the right side."""
        left, right = plans
        join = replace(self._join, left=left, right=right)
        if build_side is None:
            build_side = _LEFT if estimate_bytes(left) < estimate_bytes(right) else _RIGHT
        if build_side == _LEFT and join.kind in ("semi", "anti") and self._can_build_left(left):
            return replace(join, builds_left=True)
        if build_side == _RIGHT or join.kind not in _MIRRORED_KINDS:
            return join
        return Project(Join(right, left, _MIRRORED_KINDS[join.kind], join.condition), join.output)


def _extract_equi_keys(join: Join) -> list[_EquiKey]:
    left_ids, right_ids = ({attribute.id for attribute in side.output} for side in (join.left, join.right))
    keys = []
    for conjunct in split_conjuncts(join.condition):
        operator = get_comparison_operator(conjunct)
        if isinstance(conjunct, Call) and operator in ("=", "<=>"):
            for left, right in (conjunct.arguments, conjunct.arguments[::-1]):
                if (
                    set() < collect_attribute_ids(left) <= left_ids
                    and set() < collect_attribute_ids(right) <= right_ids
                ):
                    keys.append(_EquiKey(left, right, operator))
    return keys


def _get_id(key: _EquiKey, side: int) -> int | None:
    expression = key[:2][side]
    return expression.id if isinstance(expression, Attribute) else None


def has_broadcast_hint(plan: LogicalPlan) -> bool:
    while isinstance(plan, Project | Filter):
        plan = plan.child
    return isinstance(plan, BroadcastHint)
