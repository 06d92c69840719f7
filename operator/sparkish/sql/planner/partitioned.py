"""A plan that needs no further exchange, and its binding to the partitions of one stage.

Binding is late: the reducers that a task reads are chosen once all shuffles of the stage have run.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import msgspec
from pyspark.sql.types import StructField, StructType

from sparkish.sql.codegen.fragments import build_fragment, build_schema
from sparkish.sql.execution.shuffle import MapOutput
from sparkish.sql.execution.stage import CoalescedInput, Input, ShuffleInput, ShuffleRange, UnionInput
from sparkish.sql.logical.expressions import AggregateCall, Attribute
from sparkish.sql.logical.plan import LogicalPlan, MapBatches, Scan
from sparkish.sql.logical.source import Statistics
from sparkish.sql.logical.traversal import is_deterministic, walk_expressions, walk_plans
from sparkish.sql.planner.key_bounds import KeyRangeSource, choose_key_bounds
from sparkish.sql.settings import SqlSettings

_MIN_PARTITION_BYTES = 1 << 20
# Each task builds the hash tables of the broadcast sides again, so it should scan this many times their rows.
_MIN_ROWS_PER_BROADCAST_ROW = 64
# Smaller key ranges make up for some of that cost, with smaller hash tables of their own.
_MIN_RANGE_ROWS_PER_BROADCAST_ROW = 12


class Partitioned(msgspec.Struct, frozen=True):
    """A plan that each task of a stage can compute from its own partition of each scan."""

    plan: LogicalPlan
    # If true, the stage has one task, which reads all of each scan.
    is_single: bool = False
    # Rows that agree on all of these keys are in one partition. A key is a set of ids of equal attributes.
    keys: tuple[frozenset[int], ...] = ()
    # Set if the partitions are ranges, not yet chosen, of this many reducers of a hash exchange on `keys`.
    reducer_count: int | None = None
    # If true, the single task may use all cores of its executor.
    is_multithreaded: bool = False

    def replace_plan(self, plan: LogicalPlan) -> Partitioned:
        return msgspec.structs.replace(self, plan=plan)

    def drop_clustering(self) -> Partitioned:
        return msgspec.structs.replace(self, keys=(), reducer_count=None)

    def is_clustered_by(self, attribute_ids: Iterable[int]) -> bool:
        """Return whether rows that agree on `attribute_ids` are in one partition."""
        ids = set(attribute_ids)
        return self.is_single or (bool(self.keys) and all(key & ids for key in self.keys))


class StageSource:
    """The rows of the stages `producers`, as a source of a later or enclosing stage."""

    has_parallel_reader = False

    def __init__(self, name: str, producers: Sequence[Partitioned], statistics: Statistics) -> None:
        self.name = name
        self.producers = producers
        self.statistics = statistics

    @property
    def schema(self) -> StructType:
        output = self.producers[0].plan.output
        return StructType([StructField(attribute.name, attribute.data_type) for attribute in output])

    def estimate_statistics(self, scan: Scan) -> Statistics:
        return self.statistics

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        raise TypeError(f"Only bind_input can read {self.name}.")

    def build_scan(self, attributes: tuple[Attribute, ...]) -> Scan:
        return Scan(attributes, self, tuple(range(len(attributes))))


class UnionSource(StageSource):
    """The partitions of all producers, computed in the reading stage."""


class CoalescedSource(StageSource):
    """The producer's partitions, merged into at most `partition_count` in the reading stage."""

    def __init__(self, producer: Partitioned, statistics: Statistics, partition_count: int) -> None:
        super().__init__(f"Coalesce {partition_count}", [producer], statistics)
        self.partition_count = partition_count


# `aligned` reads the same adaptive ranges of reducers as the stage's other aligned shuffles. `broadcast`
# reads everything in each task. `reducers` has one task per reducer, and `maps` one per map partition.
ReadMode = Literal["aligned", "broadcast", "reducers", "maps"] | Sequence[ShuffleRange]


class ShuffleSource(StageSource):
    """The output of the producer's map stage. `map_output` is None in a plan that is only explained."""

    def __init__(
        self,
        name: str,
        producer: Partitioned,
        statistics: Statistics,
        map_output: MapOutput | None,
        read_mode: ReadMode,
    ) -> None:
        super().__init__(name, [producer], statistics)
        self.map_output = map_output
        self.read_mode = read_mode


def replace_read_mode(scan: Scan, read_mode: ReadMode) -> Scan:
    """Return a scan that reads the same shuffle as `scan` in another way."""
    source = scan.source
    assert isinstance(source, ShuffleSource)
    copy = ShuffleSource(source.name, source.producers[0], source.statistics, source.map_output, read_mode)
    return copy.build_scan(scan.attributes)


def get_map_output(plan: LogicalPlan) -> MapOutput | None:
    """Return the finished shuffle that `plan` is a scan of, if it is one."""
    return source.map_output if (source := get_shuffle_source(plan)) else None


def get_shuffle_source(plan: LogicalPlan) -> ShuffleSource | None:
    return plan.source if isinstance(plan, Scan) and isinstance(plan.source, ShuffleSource) else None


def is_broadcast(plan: LogicalPlan) -> bool:
    source = get_shuffle_source(plan)
    return source is not None and source.read_mode == "broadcast"


# Takes the names of a stage's aligned exchanges, the size of each reducer, and the number of partitions.
CoalescingObserver = Callable[[str, Sequence[int], int], None]


def bind_input(
    partitioned: Partitioned,
    settings: SqlSettings,
    slot_count: int,
    observer: CoalescingObserver | None = None,
    feeds_exchange: bool = False,
) -> Input:
    """Return the stage that computes `partitioned`, with partitions that suit `slot_count` task slots.

    `feeds_exchange` states that a program cannot observe the partitions, as it does those of a result.
    """
    nodes = list(walk_plans(partitioned.plan))
    scans = [node for node in nodes if isinstance(node, Scan)]
    max_count = _limit_partition_count(scans, slot_count)
    if max_count and any(map(_may_retain_rows, nodes)):
        max_count = None
    merges_splits = feeds_exchange and settings.adapts_partitions and all(map(is_deterministic, nodes))
    # A user's function sees its whole partition.
    merges_small_files = not any(isinstance(node, MapBatches) for node in nodes)
    ranged: dict[Scan, KeyRangeSource] = {}
    inputs: dict[Scan, Input] = {}
    aligned: dict[Scan, MapOutput] = {}
    broadcasts: dict[Scan, MapOutput] = {}
    for scan in scans:
        source = scan.source
        if isinstance(source, ShuffleSource):
            assert source.map_output is not None
            if source.read_mode == "aligned":
                aligned[scan] = source.map_output
            elif source.read_mode == "broadcast":
                broadcasts[scan] = source.map_output
            else:
                inputs[scan] = ShuffleInput(
                    source.map_output, _list_ranges(source.map_output, source.read_mode)
                )
        elif isinstance(source, StageSource):
            bound = {
                stage: bind_input(stage, settings, slot_count, observer) for stage in set(source.producers)
            }
            children = [bound[stage] for stage in source.producers]
            if isinstance(source, CoalescedSource):
                groups = _group_partitions(children[0].partition_count, source.partition_count)
                inputs[scan] = CoalescedInput(children[0], groups, build_schema(scan.attributes))
            else:
                inputs[scan] = UnionInput(children)
        elif isinstance(source, KeyRangeSource):
            ranged[scan] = source
        else:
            limited = scan
            if merges_splits:
                limited = msgspec.structs.replace(
                    scan, max_partition_count=max_count, merges_small_files=merges_small_files
                )
            inputs[scan] = source.plan_input(limited, None if partitioned.is_single else slot_count)
    if ranged:
        bounds = choose_key_bounds(list(ranged.values()), settings, slot_count, max_count)
        inputs |= {scan: source.bind_ranges(bounds) for scan, source in ranged.items()}
    if aligned:
        reducer_bytes = sum_reducer_bytes(aligned.values())
        reducer_ranges = coalesce_reducers(reducer_bytes, settings, slot_count)
        if observer:
            observer(" and ".join(scan.source.name for scan in aligned), reducer_bytes, len(reducer_ranges))
        for scan, output in aligned.items():
            maps = range(output.map_count)
            inputs[scan] = ShuffleInput(output, [ShuffleRange(reducers, maps) for reducers in reducer_ranges])
    partition_count = next((input_.partition_count for input_ in inputs.values()), 1)
    for scan, output in broadcasts.items():
        everything = ShuffleRange(range(output.reducer_count), range(output.map_count))
        inputs[scan] = ShuffleInput(output, [everything] * partition_count)
    reads_shuffle = any(isinstance(input_, ShuffleInput) for input_ in inputs.values())
    # DuckDB does not know the size of a stream, so it must not revise the planner's choice of build sides.
    return build_fragment(partitioned.plan, inputs.__getitem__, keeps_join_order=reads_shuffle)


def _may_retain_rows(plan: LogicalPlan) -> bool:
    """Return whether the memory of `plan` may grow with its partition, without spilling."""
    return isinstance(plan, MapBatches) or any(
        isinstance(part, AggregateCall) and (part.split is None or part.function in ("list", "string_agg"))
        for part in walk_expressions(plan)
    )


def _limit_partition_count(scans: Sequence[Scan], slot_count: int) -> int | None:
    """Return the most tasks that spend little time on the broadcasts among `scans`, or None without any."""
    broadcast_row_count = sum(
        output.row_count for scan in scans if is_broadcast(scan) and (output := get_map_output(scan))
    )
    if not broadcast_row_count:
        return None
    row_count = sum(scan.source.estimate_statistics(scan).row_count for scan in scans)
    has_ranges = any(isinstance(scan.source, KeyRangeSource) for scan in scans)
    factor = _MIN_RANGE_ROWS_PER_BROADCAST_ROW if has_ranges else _MIN_ROWS_PER_BROADCAST_ROW
    return max(slot_count, int(row_count / (factor * broadcast_row_count)))


def sum_reducer_bytes(outputs: Iterable[MapOutput]) -> list[int]:
    """Return the size of each reducer's input, over shuffles with the same number of reducers."""
    return [
        sum(sizes) for sizes in zip(*(row for output in outputs for row in output.block_bytes), strict=True)
    ]


def get_target_bytes(reducer_bytes: Sequence[int], settings: SqlSettings, slot_count: int) -> int:
    """Return the input size for which reducers are merged or split. Using all slots comes first."""
    if not settings.adapts_partitions:
        return -1
    total_bytes = sum(reducer_bytes)
    wave_count = -(-total_bytes // (slot_count * settings.advisory_partition_bytes)) or 1
    # The margin keeps rounding from leaving a small last partition for an extra wave of tasks.
    margin = int(statistics.median(reducer_bytes or [0])) // 2
    min_bytes = min(_MIN_PARTITION_BYTES, settings.advisory_partition_bytes)
    return max(min_bytes, total_bytes // (slot_count * wave_count) + margin)


def coalesce_reducers(reducer_bytes: Sequence[int], settings: SqlSettings, slot_count: int) -> list[range]:
    return pack_ranges(reducer_bytes, get_target_bytes(reducer_bytes, settings, slot_count))


def pack_ranges(sizes: Sequence[int], target_size: int) -> list[range]:
    """Return consecutive index ranges. Each has one index, or sizes that sum to at most `target_size`."""
    ranges, start, total = [], 0, 0
    for index, size in enumerate(sizes):
        if index > start and total + size > target_size:
            ranges.append(range(start, index))
            start, total = index, 0
        total += size
    return [*ranges, range(start, len(sizes))]


def _list_ranges(output: MapOutput, read_mode: ReadMode) -> Sequence[ShuffleRange]:
    reducers, maps = range(output.reducer_count), range(output.map_count)
    if not isinstance(read_mode, str):
        return read_mode
    if read_mode == "maps":
        return [ShuffleRange(reducers, range(index, index + 1)) for index in maps]
    return [ShuffleRange(range(index, index + 1), maps) for index in reducers]


def _group_partitions(partition_count: int, max_group_count: int) -> list[range]:
    count = max(1, min(partition_count, max_group_count))
    return [range(i * partition_count // count, (i + 1) * partition_count // count) for i in range(count)]
