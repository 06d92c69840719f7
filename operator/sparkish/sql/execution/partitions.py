"""One partition of each kind of `Input`, as a task evaluates it.

A partition can be selected, which makes it part of an enclosing query, or read as a stream of batches. Each
class implements the form that is natural for it, and inherits the other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from sparkish.sql.execution.connection import DuckDbSession
from sparkish.sql.execution.database import get_database
from sparkish.sql.execution.stage import FallbackFunction, PartitionReader, TaskSession

# In a string literal the quotes would be doubled, so this text occurs only as an expression.
_PARTITION_ID_SQL = "getvariable('partition_id')"

Batches = Iterator[pa.RecordBatch]


class Partition:
    """Rows that can be consumed once."""

    def select_rows(self, session: TaskSession) -> str:
        """Return a `SELECT` of the rows, which is valid in `session`."""
        raise NotImplementedError

    def read_batches(self, schema: pa.Schema | None = None) -> Batches:
        """Yield the rows. `schema` is required unless the partition knows its own."""
        with DuckDbSession() as session:
            batches = session.read_batches(self.select_rows(session))
            yield from batches if schema is None else conform_batches(batches, schema)


# Starts the evaluation of a partition of a child input, and returns that partition as its only element.
PartitionOpener = Callable[[], Iterable[Partition]]


class ReaderPartition(Partition):
    def __init__(self, reader: PartitionReader) -> None:
        self._reader = reader

    def select_rows(self, session: TaskSession) -> str:
        return self._reader(session)


class StreamPartition(Partition):
    """`batches` must be lazy, and have `schema`."""

    def __init__(self, batches: Batches, schema: pa.Schema) -> None:
        self._batches = batches
        self._schema = schema

    def select_rows(self, session: TaskSession) -> str:
        return session.register_batches(self._batches, self._schema)

    def read_batches(self, schema: pa.Schema | None = None) -> Batches:
        return self._batches


class TablePartition(Partition):
    """Rows in memory, whose number DuckDB knows."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def select_rows(self, session: TaskSession) -> str:
        return session.register_table(self._table)

    def read_batches(self, schema: pa.Schema | None = None) -> Batches:
        yield from self._table.to_batches()


class QueryPartition(Partition):
    """The result of `sql`, which names the partitions `inputs` as tables."""

    def __init__(self, sql: str, inputs: Mapping[str, Partition], schema: pa.Schema) -> None:
        self._sql = sql
        self._inputs = inputs
        self._schema = schema

    def select_rows(self, session: TaskSession) -> str:
        tables = [
            f"{name} AS NOT MATERIALIZED ({partition.select_rows(session)})"
            for name, partition in self._inputs.items()
        ]
        return f"WITH {', '.join(tables)} SELECT * FROM ({self._sql})" if tables else self._sql

    def read_batches(self, schema: pa.Schema | None = None) -> Batches:
        return super().read_batches(self._schema)


def conform_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Batches:
    """Yield `batches` with the names and types of `schema`, which DuckDB or a function may have varied."""
    for batch in batches:
        yield (
            batch if batch.schema.equals(schema) else pa.RecordBatch.from_arrays(batch.columns, schema=schema)
        )


def open_partition(opener: PartitionOpener) -> Partition:
    [partition] = opener()
    return partition


# Each of the following functions builds partition `index` of one kind of input from those of its children.


def build_reader_partition(index: int, opener: Callable[[], Iterable[PartitionReader]]) -> Partition:
    [reader] = opener()
    return ReaderPartition(reader)


def build_fragment_partition(
    sql: str,
    input_names: Sequence[str],
    functions: Mapping[str, FallbackFunction],
    schema: pa.Schema,
    index: int,
    *openers: PartitionOpener,
) -> Partition:
    if functions:
        get_database().register_functions(functions)
    inputs = dict(zip(input_names, map(open_partition, openers), strict=True))
    # One query can contain several partitions of a coalesced input, so a variable would not do.
    return QueryPartition(sql.replace(_PARTITION_ID_SQL, f"{index:d}"), inputs, schema)


def build_coalesced_partition(schema: pa.Schema, index: int, *openers: PartitionOpener) -> Partition:
    if len(openers) == 1:
        return open_partition(openers[0])
    batches = (batch for opener in openers for batch in open_partition(opener).read_batches(schema))
    return StreamPartition(batches, schema)


def build_union_partition(index: int, opener: PartitionOpener) -> Partition:
    return open_partition(opener)


def build_python_partition(
    function: Callable[[Batches], Batches], schema: pa.Schema, index: int, opener: PartitionOpener
) -> Partition:
    def compute_batches() -> Batches:
        yield from conform_batches(function(open_partition(opener).read_batches()), schema)

    return StreamPartition(compute_batches(), schema)


def build_rdd_partition(
    decode: Callable[[Iterator[object]], Batches],
    schema: pa.Schema,
    index: int,
    opener: Callable[[], Iterable[object]],
) -> Partition:
    def compute_batches() -> Batches:
        yield from conform_batches(decode(iter(opener())), schema)

    return StreamPartition(compute_batches(), schema)
