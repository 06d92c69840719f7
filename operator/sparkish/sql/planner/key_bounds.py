"""The scans of a stage that is partitioned by ranges of a key, and the choice of those ranges."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from sparkish.sql.execution.stage import Input, PartitionReader, ReaderInput, TaskSession
from sparkish.sql.logical.plan import Scan
from sparkish.sql.logical.source import KeyLayout, KeyRange, Statistics, count_overlapping_rows
from sparkish.sql.settings import SqlSettings

# A range has at least this many times the rows that the tasks on both sides of one of its bounds may read.
_MIN_ROWS_PER_OVERLAPPING_ROW = 3
# The hash tables of a range with about this many rows stay small, and its task's fixed cost is low.
_TARGET_ROW_COUNT = 4 << 20
# The scans of a range have at most about this multiple of the advisory size, since some states cannot spill.
_MAX_ADVISORY_FACTOR = 4


class KeyRangeSource:
    """The rows of `scan`, in the same ranges of its column `column` as the stage's other such sources."""

    has_parallel_reader = False

    def __init__(self, scan: Scan, column: int, layout: KeyLayout) -> None:
        self._column = column
        self._layout = layout
        self.name = scan.source.name
        self.schema = scan.source.schema
        self.statistics = scan.source.estimate_statistics(scan)
        self.key = scan.attributes[column]
        self.ranges = [key_range for ranges in layout.ranges_by_file for key_range in ranges]
        self.overlapping_row_count = count_overlapping_rows(self.ranges)

    def estimate_statistics(self, scan: Scan) -> Statistics:
        return self.statistics

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        raise TypeError(f"Only bind_input can read {self.name} in ranges.")

    def bind_ranges(self, bounds: Sequence[int]) -> Input:
        """Return one partition for the keys from each of `bounds` up to, and excluding, the next one."""
        intervals = list(itertools.pairwise(bounds))
        file_groups = [
            [
                index
                for index, ranges in enumerate(self._layout.ranges_by_file)
                if any(key_range.low < stop and key_range.high >= start for key_range in ranges)
            ]
            for start, stop in intervals
        ]
        readers = self._layout.plan_files(file_groups).readers
        return ReaderInput(
            [
                partial(_select_keys, reader, self._column, start, stop - 1)
                for reader, (start, stop) in zip(readers, intervals, strict=True)
            ]
        )


def _select_keys(reader: PartitionReader, column: int, low: int, high: int, session: TaskSession) -> str:
    return f"SELECT * FROM ({reader(session)}) WHERE c{column:d} >= {low:d} AND c{column:d} <= {high:d}"


def count_balanced_ranges(sources: Sequence[KeyRangeSource]) -> int:
    """Return the most ranges that have similar sizes, and for which few rows are read by several tasks."""
    row_count = sum(key_range.row_count for source in sources for key_range in source.ranges)
    overlapping_row_count = sum(source.overlapping_row_count for source in sources)
    return row_count // (_MIN_ROWS_PER_OVERLAPPING_ROW * overlapping_row_count)


def count_required_ranges(sources: Sequence[KeyRangeSource], settings: SqlSettings, slot_count: int) -> int:
    """Return the fewest ranges that use all `slot_count` slots, and that are small enough for a task."""
    byte_count = sum(source.statistics.byte_count for source in sources)
    count = byte_count / (_MAX_ADVISORY_FACTOR * settings.advisory_partition_bytes)
    return slot_count * max(1, math.ceil(min(count, settings.shuffle_partition_count) / slot_count))


def choose_key_bounds(
    sources: Sequence[KeyRangeSource], settings: SqlSettings, slot_count: int, max_count: int | None
) -> list[int]:
    """Return ascending bounds, from the lowest key to one past the highest.

    There are at most `max_count` ranges, unless their size requires more.
    """
    ranges: list[KeyRange] = sorted(key_range for source in sources for key_range in source.ranges)
    row_count = sum(key_range.row_count for key_range in ranges)
    count = min(-(-row_count // _TARGET_ROW_COUNT), count_balanced_ranges(sources), max_count or row_count)
    count = max(count // slot_count * slot_count, count_required_ranges(sources, settings, slot_count))
    bounds, preceding_row_count = [ranges[0].low], 0
    for key_range in ranges:
        is_due = (preceding_row_count + key_range.row_count / 2) * count >= row_count * len(bounds)
        if is_due and key_range.low > bounds[-1]:
            bounds.append(key_range.low)
        preceding_row_count += key_range.row_count
    return [*bounds, max(key_range.high for key_range in ranges) + 1]
