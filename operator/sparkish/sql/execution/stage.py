"""The description of a stage, which the planner builds and `StageRunner` runs.

A stage is a tree of inputs with the same number of partitions. Task `i` computes partition `i` of the root.
Every input is a relation with the columns `c0`, `c1`, ... in the engine representation. A relation with no
columns has one placeholder column instead, whose values are ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import msgspec
import pyarrow as pa

if TYPE_CHECKING:
    import duckdb

    from sparkish.api.rdd.rdd import RDD
    from sparkish.sql.execution.shuffle import MapOutput


class TaskSession(Protocol):
    """A task's access to DuckDB. Everything that is registered is released when the task ends."""

    @property
    def connection(self) -> duckdb.DuckDBPyConnection: ...

    def register_batches(self, batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> str:
        """Return a `SELECT` of `batches`, which may be scanned once. A task ends with their exception."""

    def register_table(self, table: pa.Table) -> str:
        """Return a `SELECT` of `table`."""

    def enable_scan_counters(self) -> None:
        """Add what DuckDB's own scans, of Parquet files and of ranges, read to the task's input counters."""

    def add_footer_rows(self, row_count: int) -> None:
        """Count `row_count` input rows if the next query is answered from Parquet footers, without a scan."""

    def add_footer(self, path: str | None, byte_count: int) -> None:
        """State that the next query scans the Parquet file `path`, whose footer has `byte_count` bytes.

        `path` is None for a file that DuckDB reads through the storage layer.
        """

    def read_batches(self, sql: str, max_row_count: int = ...) -> Iterator[pa.RecordBatch]:
        """Run `sql`, and yield its result as it is computed, in batches of at most `max_row_count` rows."""


# Picklable. Called in a task, it returns a `SELECT` of one partition's rows.
PartitionReader = Callable[[TaskSession], str]


class Input(msgspec.Struct, frozen=True, eq=False):
    @property
    def partition_count(self) -> int:
        raise NotImplementedError


class ReaderInput(Input, frozen=True):
    """One partition per reader, with node or zone names for each if `preferred_locations` is given."""

    readers: Sequence[PartitionReader]
    preferred_locations: Sequence[Sequence[str]] | None = None

    @property
    def partition_count(self) -> int:
        return len(self.readers)


class RddInput(Input, frozen=True):
    """The partitions of an RDD, through a narrow dependency. `decode` converts a partition's elements."""

    rdd: RDD[Any]
    decode: Callable[[Iterator[Any]], Iterator[pa.RecordBatch]]
    schema: pa.Schema

    @property
    def partition_count(self) -> int:
        return self.rdd.getNumPartitions()


class ShuffleRange(NamedTuple):
    """The blocks of these reducers, from these map partitions."""

    reducers: range
    maps: range


class ShuffleInput(Input, frozen=True):
    """One partition per range, ordered by reducer and then by map partition. Ranges may overlap."""

    map_output: MapOutput
    ranges: Sequence[ShuffleRange]

    @property
    def partition_count(self) -> int:
        return len(self.ranges)


class CoalescedInput(Input, frozen=True):
    """Partition `i` concatenates the partitions `groups[i]` of `input`, in order. A group may be empty."""

    input: Input
    groups: Sequence[Sequence[int]]
    schema: pa.Schema

    @property
    def partition_count(self) -> int:
        return len(self.groups)


class UnionInput(Input, frozen=True):
    """The partitions of all `inputs`, which have the same columns, one after another."""

    inputs: Sequence[Input]

    @property
    def partition_count(self) -> int:
        return sum(input_.partition_count for input_ in self.inputs)


class PythonInput(Input, frozen=True):
    """The result of `function` for the batches of each partition of `input`."""

    input: Input
    function: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]
    schema: pa.Schema

    @property
    def partition_count(self) -> int:
        return self.input.partition_count


class FallbackFunction(NamedTuple):
    """A DuckDB function that calls Python. The types are DuckDB's, as text. See `FallbackCall`."""

    function: Callable[..., Any]
    options: tuple[Any, ...]
    is_row_function: bool
    parameter_types: tuple[str, ...]
    return_type: str
    arrow_return_type: pa.DataType


class Fragment(Input, frozen=True):
    """A DuckDB query. `sql` is a `SELECT` that names each of `inputs` exactly once, as a table.

    `getvariable('partition_id')` is the index of the partition that is computed. A key of `functions`
    identifies its value in all queries, so a worker registers it once.
    """

    sql: str
    inputs: Mapping[str, Input]
    functions: Mapping[str, FallbackFunction]
    schema: pa.Schema
    # If true, DuckDB neither reorders the stage's joins nor swaps their sides. It builds on the right side.
    keeps_join_order: bool = False

    @property
    def partition_count(self) -> int:
        return next((input_.partition_count for input_ in self.inputs.values()), 1)
