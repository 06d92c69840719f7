"""Exchanges. Each one runs its map stage at once, so the rest of the query is planned with real sizes."""

import itertools
from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace

from sparkish.api.jobs import get_action_name
from sparkish.sql.codegen.expressions import build_sort_key
from sparkish.sql.execution.runner import StageRunner
from sparkish.sql.execution.stage import Input
from sparkish.sql.functions.builtins import load_functions
from sparkish.sql.functions.call_site import CallSite
from sparkish.sql.logical.builders import build_call, build_literal, format_placeholders
from sparkish.sql.logical.expressions import (
    Attribute,
    Expression,
    PartitionId,
    RowIndex,
    SortOrder,
    create_alias,
)
from sparkish.sql.logical.plan import Join, Limit, LogicalPlan, Project, Scan, Sort
from sparkish.sql.logical.source import Statistics
from sparkish.sql.logical.traversal import is_deterministic, walk_plans
from sparkish.sql.optimizer.statistics import estimate_statistics
from sparkish.sql.planner.explain import describe_stage, format_expressions
from sparkish.sql.planner.partitioned import (
    Partitioned,
    ReadMode,
    ShuffleSource,
    bind_input,
    replace_read_mode,
)
from sparkish.sql.planner.recording import JoinDecision, PlanRecorder
from sparkish.sql.settings import SqlSettings
from sparkish.sql.types.constants import BINARY, INT, LONG

_MIN_REDUCERS_PER_SLOT = 4
_FORCED_REDUCER_COUNT = 3
_SAMPLES_PER_REDUCER = 100


class Exchanger:
    """Runs the stages of one query. Without `runner` it runs nothing, and plans from estimates alone."""

    def __init__(
        self,
        runner: StageRunner | None,
        settings: SqlSettings,
        slot_count: int,
        recorder: PlanRecorder | None = None,
    ) -> None:
        self.recorder = recorder
        # Filled only without `runner`, or with `recorder`.
        self.join_decisions: dict[Join, JoinDecision] = {}
        self.runner = runner
        self.settings = settings
        self.slot_count = slot_count

    def bind_stage(
        self, stage: Partitioned, destination: str, exchanged_plan: LogicalPlan | None = None
    ) -> tuple[Input, str, int]:
        """Return the input, the name and the number of threads per task of `stage`, and record it.

        `destination` says where its rows go. `exchanged_plan` is its plan without the operators that an
        exchange has added, which the web view omits.
        """
        # With several threads, the order of rows would differ between runs.
        is_multithreaded = stage.is_multithreaded and all(map(is_deterministic, walk_plans(stage.plan)))
        recorder = self.recorder
        is_exchange = destination.startswith("Exchange")
        observer = recorder.record_coalescing if recorder else None
        input_ = bind_input(stage, self.settings, self.slot_count, observer, is_exchange)
        if recorder:
            plan = exchanged_plan or stage.plan
            row_count = estimate_statistics(plan).row_count if is_exchange else None
            recorder.record_stage(plan, destination, input_.partition_count, row_count)
        name = f"{get_action_name()}: {describe_stage(stage.plan)}"
        return input_, name, self.slot_count if is_multithreaded else 1

    def choose_reducer_count(self, *plans: LogicalPlan) -> int:
        """Return the number of reducers for exchanges of `plans`, which tasks later read in ranges."""
        settings = self.settings
        if settings.forces_exchanges:
            return min(settings.shuffle_partition_count, _FORCED_REDUCER_COUNT)
        if not (settings.is_adaptive and settings.coalesces_partitions):
            return settings.shuffle_partition_count
        # The estimate of a filter or a join can be far too low, so the size of the scans also counts.
        byte_count = sum(max(estimate_bytes(plan), estimate_scanned_bytes(plan) / 4) for plan in plans)
        count = max(
            _MIN_REDUCERS_PER_SLOT * self.slot_count, 2 * byte_count / settings.advisory_partition_bytes
        )
        return min(settings.shuffle_partition_count, int(count))

    def gather(self, child: Partitioned) -> Partitioned:
        """Return the rows of `child` in one partition, in order."""
        return child if child.is_single else Partitioned(self.materialize(child), is_single=True)

    def materialize(self, child: Partitioned) -> Scan:
        """Return a scan that gives each task all rows of `child`."""
        return self._run_shuffle("SinglePartition", child, None, 1, "broadcast")

    def partition_by_hash(
        self, child: Partitioned, keys: Sequence[Expression], reducer_count: int | None = None
    ) -> Partitioned:
        reducer_count = reducer_count or self.choose_reducer_count(child.plan)
        # DuckDB's hash tables use the low and the high bits, which must stay random within a reducer.
        template = f"(hash({format_placeholders(len(keys))}) >> 24) % {reducer_count:d}"
        name = f"hashpartitioning({format_expressions(keys)}, {reducer_count})"
        scan = self._run_shuffle(
            name, child, build_call("hash", template, keys, INT), reducer_count, "aligned"
        )
        return Partitioned(scan, keys=_get_key_ids(keys), reducer_count=reducer_count)

    def repartition_by_hash(self, child: Partitioned, keys: Sequence[Expression], count: int) -> Partitioned:
        """Return exactly `count` partitions, with each row in the one that Spark would choose."""
        call = CallSite("hash", keys, ["..."] * len(keys), self.settings)
        hash_value = call.resolve(load_functions()["hash"])
        index = build_call("pmod", f"({{0}} % {count:d} + {count:d}) % {count:d}", [hash_value], INT)
        name = f"hashpartitioning({format_expressions(keys)}, {count})"
        scan = self._run_shuffle(name, child, index, count, "reducers")
        return Partitioned(scan, is_single=count == 1, keys=_get_key_ids(keys))

    def partition_round_robin(self, child: Partitioned, count: int | None) -> Partitioned:
        reducer_count = count or self.choose_reducer_count(child.plan)
        operands = [RowIndex(LONG, False), PartitionId(INT, False)]
        index = build_call("round_robin", f"({{0}} + {{1}}) % {reducer_count:d}", operands, INT)
        name = f"RoundRobinPartitioning({reducer_count})"
        scan = self._run_shuffle(name, child, index, reducer_count, "reducers" if count else "aligned")
        return Partitioned(scan, is_single=count == 1)

    def partition_by_range(
        self, child: Partitioned, order: Sequence[SortOrder], count: int | None = None
    ) -> Partitioned:
        """Return partitions that are in `order`: at most `count`, or a number chosen from their sizes."""
        if not all(map(is_deterministic, walk_plans(child.plan))):
            # The sample and the shuffle would see different rows.
            child = Partitioned(replace_read_mode(self.materialize(child), "maps"))
        keys = [key.expression for key in order]
        reducer_count = count or self.choose_reducer_count(child.plan)
        bounds = self._sample_bounds(child, order, reducer_count)
        operands = [build_sort_key(order), *(build_literal(bound, BINARY) for bound in bounds)]
        index = build_call("range", _format_binary_search(0, len(bounds)), operands, INT)
        name = f"rangepartitioning({format_expressions(keys)}, {reducer_count})"
        scan = self._run_shuffle(name, child, index, len(bounds) + 1, "reducers" if count else "aligned")
        return Partitioned(scan, keys=_get_key_ids(keys))

    def _sample_bounds(
        self, child: Partitioned, order: Sequence[SortOrder], reducer_count: int
    ) -> list[bytes]:
        """Return the inclusive upper bounds of all ranges but the last, from a sample of each partition."""
        if self.runner is None or reducer_count == 1:
            return []
        keys = [create_alias(key.expression, "key") for key in order]
        row_index = create_alias(RowIndex(LONG, False), "row_index")
        random_order = SortOrder(build_call("random", "hash({0}) >> 1", [row_index.attribute], LONG))
        sample_size = _SAMPLES_PER_REDUCER * max(10, reducer_count // self.slot_count)
        rows = Limit(Sort(Project(child.plan, (*keys, row_index)), (random_order,)), sample_size)
        # Only the sampled rows need a sort key.
        sort_key = build_sort_key(
            [replace(old, expression=new.attribute) for old, new in zip(order, keys, strict=True)]
        )
        sample = Project(rows, (create_alias(sort_key, "key"), row_index.attribute))
        tables = self.runner.collect(
            *self.bind_stage(child.replace_plan(sample), "Sample for range partitioning", child.plan)
        )
        if self.recorder:
            self.recorder.record_result(tables)
        return _choose_bounds(tables, reducer_count)

    def _run_shuffle(
        self, name: str, child: Partitioned, index: Expression | None, reducer_count: int, read_mode: ReadMode
    ) -> Scan:
        """Send each row of `child` to the reducer `index`, and return a scan of the result."""
        statistics, map_output, output = estimate_statistics(child.plan), None, child.plan.output
        if self.runner is not None:
            plan = child.plan
            if index is not None and reducer_count > 1:
                columns = output or (create_alias(build_literal(None, INT), "placeholder"),)
                plan = Project(plan, (*columns, create_alias(index, "reducer")))
            input_, stage_name, thread_count = self.bind_stage(
                child.replace_plan(plan), f"Exchange {name}", child.plan
            )
            map_output = self.runner.run_shuffle(input_, reducer_count, stage_name, thread_count)
            if self.recorder:
                self.recorder.record_map_output(map_output)
            if self.settings.is_adaptive:
                statistics = _correct_statistics(statistics, map_output.row_count, map_output.block_bytes)
        return ShuffleSource(f"Exchange {name}", child, statistics, map_output, read_mode).build_scan(output)


def estimate_bytes(plan: LogicalPlan) -> float:
    return estimate_statistics(plan).byte_count


def estimate_scanned_bytes(plan: LogicalPlan) -> float:
    return sum(estimate_bytes(node) for node in walk_plans(plan) if isinstance(node, Scan))


def _correct_statistics(
    estimate: Statistics, row_count: int, block_bytes: Sequence[Sequence[int]]
) -> Statistics:
    distinct_counts = {id_: min(count, row_count) for id_, count in estimate.distinct_counts.items()}
    return Statistics(row_count, sum(map(sum, block_bytes)), distinct_counts, estimate.value_ranges)


def _get_key_ids(keys: Sequence[Expression]) -> tuple[frozenset[int], ...]:
    return tuple(frozenset([key.id] if isinstance(key, Attribute) else []) for key in keys)


def _choose_bounds(samples: Sequence[pa.Table], range_count: int) -> list[bytes]:
    """Return bounds that split the rows evenly. Each sample has sort keys, and their rows' indexes."""
    weighted_keys = []
    for sample in filter(len, samples):
        # The largest sampled index is close to the number of rows in the partition.
        weight = (max(sample.column(1).to_pylist()) + 1) / len(sample)
        weighted_keys += [(key, weight) for key in sample.column(0).to_pylist()]
    weighted_keys.sort()
    step = sum(weight for _, weight in weighted_keys) / range_count
    bounds: list[bytes] = []
    cumulative_weights = itertools.accumulate(weight for _, weight in weighted_keys)
    for (key, _), cumulative_weight in zip(weighted_keys, cumulative_weights, strict=True):
        is_due = len(bounds) < range_count - 1 and cumulative_weight >= step * (len(bounds) + 1)
        if is_due and (not bounds or key > bounds[-1]):
            bounds.append(key)
    return bounds


def _format_binary_search(low: int, high: int) -> str:
    """Return a template for the index of the first bound that is at least `{0}`. Bound i is `{i + 1}`."""
    if low == high:
        return str(low)
    middle = (low + high) // 2
    below, above = _format_binary_search(low, middle), _format_binary_search(middle + 1, high)
    return f"CASE WHEN {{0}} <= {{{middle + 1}}} THEN {below} ELSE {above} END"
