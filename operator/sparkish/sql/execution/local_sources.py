"""Sources whose rows the driver defines: a table in its memory, and a range of integers."""

from functools import partial

import pyarrow as pa
from pyspark.sql.types import StructField, StructType

from sparkish.compute.runtime import record_input
from sparkish.sql.execution.chunks import encode_stream
from sparkish.sql.execution.stage import Input, ReaderInput, TaskSession
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.source import Statistics
from sparkish.sql.types.constants import LONG


class TableSource:
    """The rows of `table`, which has the engine representation of `schema`."""

    name = "LocalTableScan"
    has_parallel_reader = True

    def __init__(self, table: pa.Table, schema: StructType) -> None:
        self.table = table
        self.schema = schema

    def estimate_statistics(self, scan: Scan) -> Statistics:
        return Statistics(self.table.num_rows, self.table.select(list(scan.column_indexes)).nbytes)

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        row_count = self.table.num_rows
        columns = [self.table.column(index) for index in scan.column_indexes]
        columns = columns or [pa.nulls(row_count, pa.int32())]
        table = pa.table(columns, names=[f"c{index}" for index in range(len(columns))])
        slices = _split_range(range(row_count), max(1, min(slot_count or 1, row_count)))
        return ReaderInput([_TableReader(table.slice(rows.start, len(rows))) for rows in slices])


class _TableReader:
    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __call__(self, session: TaskSession) -> str:
        record_input(self._table.nbytes, len(self._table))
        return session.register_table(self._table)

    def __getstate__(self) -> pa.Buffer:
        # Pickling a slice would copy the whole table's buffers.
        return encode_stream(self._table)

    def __setstate__(self, stream: pa.Buffer) -> None:
        self._table = pa.ipc.open_stream(stream).read_all()


class RangeSource:
    """The integers of `range(start, end, step)`. Without `partition_count`, each slot has one partition."""

    schema = StructType([StructField("id", LONG, False)])
    # DuckDB generates a range on one thread.
    has_parallel_reader = False

    def __init__(self, start: int, end: int, step: int, partition_count: int | None) -> None:
        self._values = range(start, end, step)
        self._partition_count = partition_count
        self.name = f"Range ({start}, {end}, step={step})"

    def estimate_statistics(self, scan: Scan) -> Statistics:
        values, ids = self._values, [attribute.id for attribute in scan.attributes]
        count = _count_values(values)
        bounds = min(values.start, values.stop), max(values.start, values.stop)
        return Statistics(count, 8 * count, dict.fromkeys(ids, count), dict.fromkeys(ids, bounds))

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        partition_count = 1 if slot_count is None else self._partition_count or slot_count
        column = "range" if scan.attributes else "CAST(NULL AS INTEGER)"
        slices = _split_range(self._values, partition_count)
        return ReaderInput([partial(_select_range, column, values) for values in slices])


def _select_range(column: str, values: range, session: TaskSession) -> str:
    session.enable_scan_counters()
    # The last value is inclusive, since the exclusive end may not fit in a long.
    bounds = f"{values[0]:d}, {values[-1]:d}, {values.step:d}" if values else "1, 0, 1"
    return f"SELECT {column} AS c0 FROM generate_series({bounds}) AS series(range)"


def _count_values(values: range) -> int:
    """Return `len(values)`, which may be too large for `len`."""
    return max(0, -((values.start - values.stop) // values.step))


def _split_range(values: range, slice_count: int) -> list[range]:
    count = _count_values(values)
    return [values[i * count // slice_count : (i + 1) * count // slice_count] for i in range(slice_count)]
