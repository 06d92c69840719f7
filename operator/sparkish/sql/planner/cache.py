"""Cached plans. The rows of a cached plan are the partitions of a persisted RDD of Arrow streams."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql.types import StructField, StructType

from sparkish.sql.codegen.fragments import build_schema
from sparkish.sql.execution.chunks import encode_stream
from sparkish.sql.execution.stage import CoalescedInput, Input, RddInput, TaskSession
from sparkish.sql.logical.expressions import Attribute
from sparkish.sql.logical.plan import LogicalPlan, Project, Scan
from sparkish.sql.logical.source import Statistics

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD
    from sparkish.api.storagelevel import StorageLevel


class CachedSource:
    """The rows of a plan, which `rdd` computes when they are first read and then keeps."""

    name = "InMemoryTableScan"
    has_parallel_reader = False

    def __init__(self, plan: LogicalPlan, statistics: Statistics, rdd: RDD[bytes] | None) -> None:
        """`rdd` is None in a plan that is only explained."""
        self.schema = StructType([StructField(column.name, column.data_type) for column in plan.output])
        self.rdd = rdd
        self._attribute_ids = [attribute.id for attribute in plan.output]
        self._statistics = statistics

    def estimate_statistics(self, scan: Scan) -> Statistics:
        row_count, byte_count, distinct_counts, value_ranges = self._statistics
        ids = [
            (attribute.id, self._attribute_ids[index])
            for attribute, index in zip(scan.attributes, scan.column_indexes, strict=True)
        ]
        return Statistics(
            row_count,
            byte_count * max(1, len(ids)) / max(1, len(self._attribute_ids)),
            {new: distinct_counts[old] for new, old in ids if old in distinct_counts},
            {new: value_ranges[old] for new, old in ids if old in value_ranges},
        )

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        assert self.rdd is not None
        schema = build_schema(scan.attributes)
        input_ = RddInput(self.rdd, partial(_decode_batches, scan.column_indexes, schema), schema)
        return input_ if slot_count else CoalescedInput(input_, [range(input_.partition_count)], schema)


class _CacheEntry:
    def __init__(self, level: StorageLevel) -> None:
        self.level = level
        self.source: CachedSource | None = None
        # Held while the plan's map stages run, so only queries that read this plan wait for them.
        self.creation_lock = threading.Lock()


class CacheManager:
    """The plans that a session has persisted. A plan is matched by identity, wherever it is a subtree."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[LogicalPlan, _CacheEntry] = {}

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def list_plans(self) -> list[LogicalPlan]:
        return list(self._entries)

    def persist(self, plan: LogicalPlan, level: StorageLevel) -> None:
        """Keep the rows of `plan` once they are computed. As in Spark, a second call has no effect."""
        self._entries.setdefault(plan, _CacheEntry(level))

    def unpersist(self, plan: LogicalPlan) -> None:
        with self._lock:
            entry = self._entries.pop(plan, None)
        if entry and entry.source and entry.source.rdd is not None:
            entry.source.rdd.unpersist()

    def invalidate(self, plan: LogicalPlan) -> None:
        """Drop the rows of `plan`, which stays persisted, so that the next query computes them again."""
        if (level := self.get_level(plan)) is not None:
            self.unpersist(plan)
            self.persist(plan, level)

    def get_level(self, plan: LogicalPlan) -> StorageLevel | None:
        entry = self._entries.get(plan)
        return entry.level if entry else None

    def clear(self) -> None:
        for plan in self.list_plans():
            self.unpersist(plan)

    def get_source(self, plan: LogicalPlan, create_source: Callable[[], CachedSource]) -> CachedSource:
        """Return the source of a persisted plan. The first call creates it, and persists its RDD."""
        if (entry := self._entries.get(plan)) is None:
            return create_source()
        with entry.creation_lock:
            if entry.source is None:
                source = create_source()
                assert source.rdd is not None
                with self._lock:
                    # Another thread may have unpersisted `plan` during its map stages.
                    if self._entries.get(plan) is entry:
                        source.rdd.persist(entry.level)
                    entry.source = source
            return entry.source


def build_cached_scan(source: CachedSource, output: tuple[Attribute, ...]) -> LogicalPlan:
    """Return a plan that reads `source` as `output`, in which an attribute may be repeated."""
    indexes = {attribute: index for index, attribute in enumerate(output)}
    return Project(Scan(tuple(indexes), source, tuple(indexes.values())), output)


def encode_batches(session: TaskSession, sql: str) -> Iterator[bytes]:
    """Yield each batch of `sql` as an Arrow stream of its own."""
    for batch in session.read_batches(sql):
        yield encode_stream(batch).to_pybytes()


def _decode_batches(
    column_indexes: Sequence[int], schema: pa.Schema, streams: Iterator[Any]
) -> Iterator[pa.RecordBatch]:
    for stream in streams:
        for batch in pa.ipc.open_stream(stream):
            columns = [batch.column(index) for index in column_indexes] or [pa.nulls(len(batch), pa.int32())]
            yield pa.record_batch(columns, schema=schema)
