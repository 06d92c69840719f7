"""Runs stages as jobs. A tree of inputs becomes a lineage of datasets, which is scheduled like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from sparkish.api.jobs import RunningJob
from sparkish.api.rdd.creation import create_rdd_from_slices
from sparkish.api.rdd.planning import build_compute_function
from sparkish.api.rdd.rdd import RDD
from sparkish.api.rdd.shuffles import create_shuffle_edge
from sparkish.api.sql_extra import preload_workers
from sparkish.compute.plan.dataset import Dataset, ShuffleEdge, allocate_shuffle_id
from sparkish.compute.plan.partition_mapping import PartitionMapping
from sparkish.sql.execution import stage
from sparkish.sql.execution.chunks import decode_chunk
from sparkish.sql.execution.partitions import Partition, build_rdd_partition, build_reader_partition
from sparkish.sql.execution.shuffle import MapOutput, ShuffleRangeReader, write_shuffle
from sparkish.sql.execution.task_session import describe_step, get_schema
from sparkish.sql.execution.tasks import compute_input, compute_stage, encode_result

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")
# The arguments of `run_shuffle`: `(input, reducer_count, name, thread_count)`.
ShuffleRequest = tuple[stage.Input, int, str, int]


class StageRunner:
    """Runs the stages of queries on one context. It has no state, so any thread may use it.

    `name` is shown in the console and the web view. A `thread_count` above 1 gives each task that many DuckDB
    threads and the memory of that many slots, so it is meant for a stage with one task.
    """

    def __init__(self, context: SparkContext) -> None:
        self._context = context

    @property
    def is_single_executor(self) -> bool:
        return self._context._driver.is_single_executor

    @property
    def _compresses(self) -> bool:
        # Bytes that stay on one machine are copied faster than they are compressed.
        return not self._context._driver.is_single_machine

    def get_slot_count(self) -> int:
        """Return the number of task slots that the app has or has requested, which is at least 1."""
        return self._context._driver.slot_count

    def build_rdd(
        self,
        input_: stage.Input,
        consume: Callable[[stage.TaskSession, str], Iterable[T]],
        name: str,
        thread_count: int = 1,
    ) -> RDD[T]:
        """Return an RDD whose partitions are `consume(session, select_sql)` for those of `input_`."""
        preload_workers(self._context._driver)
        builder = _LineageBuilder(self._context, name)
        parent = builder.build_dataset(input_)
        compute = partial(compute_stage, consume, thread_count, builder.keeps_join_order)
        function = build_compute_function(self._context, compute, is_shared=False)
        return RDD._from_dataset(
            self._context,
            Dataset(name, parent.num_partitions, function, parents=[parent]),
        )

    def collect(
        self, input_: stage.Input, name: str, thread_count: int = 1, partitions: Sequence[int] | None = None
    ) -> list[pa.Table]:
        """Return a table for each of the distinct `partitions`, which default to all."""
        schema = get_schema(input_)
        return [
            pa.Table.from_batches([decode_chunk(chunk, schema) for chunk in chunks], schema)
            for chunks in self._collect_chunks(input_, name, thread_count, partitions)
        ]

    def iterate_chunks(self, input_: stage.Input, name: str, thread_count: int) -> Iterator[pa.Table]:
        """Run one job, and yield an empty table and then one per chunk, which is decompressed only then."""
        schema = get_schema(input_)
        partitions = self._collect_chunks(input_, name, thread_count, None)
        yield schema.empty_table()
        for chunks in partitions:
            for chunk in chunks:
                yield pa.Table.from_batches([decode_chunk(chunk, schema)], schema)

    def _collect_chunks(
        self, input_: stage.Input, name: str, thread_count: int, partitions: Sequence[int] | None
    ) -> Iterator[list[bytes]]:
        consume = partial(encode_result, get_schema(input_), self._compresses)
        rdd = self.build_rdd(input_, consume, name, thread_count)
        indexes = range(input_.partition_count) if partitions is None else partitions
        return map(RunningJob(rdd, indexes, name=name).wait_for_results().pop, indexes)

    def run_shuffle(
        self, input_: stage.Input, reducer_count: int, name: str, thread_count: int = 1
    ) -> MapOutput:
        """Run a map stage. With several reducers, the last column is a row's reducer, and is not written."""
        return self.run_shuffles([(input_, reducer_count, name, thread_count)])[0]

    def run_shuffles(self, requests: Sequence[ShuffleRequest]) -> list[MapOutput]:
        """Run several map stages concurrently. If one fails, those that are still running are cancelled."""
        submissions = []
        try:
            for request in requests:
                submissions.append(self._submit_map_stage(*request))
            return [
                MapOutput(edge, schema, job.wait_for_map_statistics()) for job, edge, schema in submissions
            ]
        except BaseException:
            for job, _, _ in submissions:
                job.cancel("another stage of its query has failed")
            raise

    def _submit_map_stage(
        self, input_: stage.Input, reducer_count: int, name: str, thread_count: int
    ) -> tuple[RunningJob, ShuffleEdge, pa.Schema]:
        shuffle_id, schema = allocate_shuffle_id(), get_schema(input_)
        write = partial(write_shuffle, shuffle_id, reducer_count, schema, self._compresses)
        writer = self.build_rdd(input_, write, name, thread_count)
        edge = create_shuffle_edge(writer, shuffle_id, reducer_count, name)
        written_schema = schema.remove(len(schema) - 1) if reducer_count > 1 else schema
        return RunningJob(writer, (), name=name, shuffle=edge), edge, written_schema


class _LineageBuilder:
    """Builds the datasets of one stage, and finds whether any of its fragments keeps its join order."""

    def __init__(self, context: SparkContext, name: str) -> None:
        self._context = context
        self._name = name
        self.keeps_join_order = False

    def build_dataset(self, input_: stage.Input) -> Dataset:
        match input_:
            case stage.ReaderInput(readers, locations):
                slices = create_rdd_from_slices(
                    self._context, ([reader] for reader in readers), locations, is_input=False
                )
                return self._create_dataset(input_, build_reader_partition, [slices._get_dataset()])
            case stage.RddInput(rdd, decode, schema):
                return self._create_dataset(
                    input_, partial(build_rdd_partition, decode, schema), [rdd._get_dataset()]
                )
            case stage.ShuffleInput(map_output, ranges):
                function = build_compute_function(
                    self._context, ShuffleRangeReader(map_output, ranges), nesting_depth=0
                )
                return Dataset(self._name, len(ranges), function, shuffle=map_output.edge, read_ranges=ranges)
            case stage.Fragment():
                self.keeps_join_order |= input_.keeps_join_order
        build_partition, children, mapping = describe_step(input_)
        return self._create_dataset(
            input_, build_partition, [self.build_dataset(child) for child in children], mapping
        )

    def _create_dataset(
        self,
        input_: stage.Input,
        build_partition: Callable[..., Partition],
        parents: Sequence[Dataset],
        mapping: PartitionMapping | None = None,
    ) -> Dataset:
        # A `Partition` cannot be spilled, and a nesting depth of 0 keeps a dataset from being materialized.
        compute: Any = partial(compute_input, build_partition)
        function = build_compute_function(self._context, compute, nesting_depth=0)
        return Dataset(
            self._name, input_.partition_count, function, parents=parents, partition_mapping=mapping
        )
