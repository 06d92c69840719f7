"""Plans the rewriting of a table's small files as large ones, optionally clustered by a Z-order curve."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql.types import ArrayType

from sparkish.sql.execution.values import list_values
from sparkish.sql.logical import expressions as ex
from sparkish.sql.logical import plan as lp
from sparkish.sql.logical.builders import build_call, build_literal
from sparkish.sql.tables.snapshot import SnapshotFiles
from sparkish.sql.tables.table import TableSession
from sparkish.sql.types.constants import BOOLEAN, INT, LONG

# Each Z-order column is cut into at most 2 ** this many ranges with equal row counts.
_MAX_RANK_BITS = 10
_SAMPLE_ROW_COUNT = 50_000


def group_by_partition(files: SnapshotFiles) -> list[list[int]]:
    """Return the indexes of the files of each partition."""
    columns = [list_values(values) for values in files.file_index.partition_values]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index in range(len(files.data_files)):
        groups[tuple(column[index] for column in columns)].append(index)
    return list(groups.values())


def pack_small_files(files: SnapshotFiles, indexes: Sequence[int], target_bytes: int) -> list[list[int]]:
    """Return groups of `indexes` that each become one file. A file that would not improve is in none."""
    bins: list[list[int]] = [[]]
    byte_count = 0
    for index in sorted(indexes, key=lambda index: files.file_index.files[index].size):
        size = files.file_index.files[index].size
        if bins[-1] and byte_count + size > target_bytes:
            bins.append([])
            byte_count = 0
        bins[-1].append(index)
        byte_count += size
    return [
        bin_ for bin_ in bins if len(bin_) > 1 or any(files.data_files[i].read_deleted_rows for i in bin_)
    ]


def plan_bins(scan: lp.Scan, bins: Sequence[Sequence[int]]) -> lp.LogicalPlan:
    """Return the rows of `scan` with each bin in one partition. `scan` has row ids, and the bins' files."""
    *columns, file_index, _ = scan.output
    bin_indexes = tuple(index for index, bin_ in enumerate(bins) for _ in bin_)
    key = build_call("bin", "{0}[{1} + 1]", [build_literal(bin_indexes, ArrayType(INT)), file_index], INT)
    if len(bins) == 1:
        return lp.Project(lp.Repartition(scan, "coalesce", 1), tuple(columns))
    return lp.Project(lp.Repartition(scan, "hash", len(bins), (ex.SortOrder(key),)), tuple(columns))


def plan_z_order(
    session: TableSession,
    scan: lp.Scan,
    partition_keys: Sequence[ex.Expression],
    keys: Sequence[ex.Expression],
    file_count: int,
) -> lp.LogicalPlan:
    """Return the rows of `scan` in `file_count` sorted ranges, in which rows have similar `keys`."""
    key = keys[0]
    if len(keys) > 1:
        bit_count = min(_MAX_RANK_BITS, 63 // len(keys))
        options = (bit_count, _sample_boundaries(session, scan, keys, 1 << bit_count))
        key = ex.FallbackCall(LONG, False, "z_order", compute_z_values, options, tuple(keys))
    alias = ex.create_alias(key, "z_order")
    order = tuple(map(ex.SortOrder, (*partition_keys, alias.attribute)))
    ranges = lp.Repartition(lp.Project(scan, (*scan.output, alias)), "range", file_count, order)
    return lp.Project(lp.Sort(ranges, order, is_global=False), scan.output)


def compute_z_values(bit_count: int, boundaries: Sequence[Sequence[Any]], *columns: pa.Array) -> pa.Array:
    """Return the interleaved bits of each value's rank among its column's `boundaries`. Nulls rank first."""
    z_values = np.zeros(len(columns[0]), np.int64)
    for offset, (column, column_boundaries) in enumerate(zip(columns, boundaries, strict=True)):
        ranks = np.zeros(len(column), np.int64)
        if column_boundaries:
            values = _convert_to_numpy(column.drop_null())
            is_valid = column.is_valid().to_numpy(zero_copy_only=False)
            ranks[is_valid] = np.searchsorted(np.array(column_boundaries, values.dtype), values)
        for bit in range(bit_count):
            z_values |= (ranks >> bit & 1) << bit * len(columns) + offset
    return pa.array(z_values)


def _convert_to_numpy(values: pa.Array) -> np.ndarray[Any, Any]:
    """Return the elements of `list_values`, with a native type if there is one."""
    if pa.types.is_date32(values.type) or pa.types.is_timestamp(values.type):
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    return np.asarray(values) if is_number else np.array(list_values(values), object)


def _sample_boundaries(
    session: TableSession, scan: lp.Scan, keys: Sequence[ex.Expression], range_count: int
) -> tuple[tuple[Any, ...], ...]:
    """Return, for each of `keys`, the values that cut a sample of its values into `range_count` ranges."""
    step = math.ceil(scan.source.estimate_statistics(scan).row_count / _SAMPLE_ROW_COUNT) or 1
    is_sampled = build_call(
        "sample", "hash({0}) % {1} = 0", [ex.RowIndex(LONG, False), build_literal(step, LONG)], BOOLEAN
    )
    items = tuple(ex.create_alias(key, "key") for key in keys)
    sample = session.create_executor().collect(lp.Project(lp.Filter(scan, is_sampled), items))
    columns = (list_values(column.combine_chunks().drop_null().sort()) for column in sample.columns)
    return tuple(
        tuple(values[len(values) * index // range_count] for index in range(1, range_count)) if values else ()
        for values in columns
    )
