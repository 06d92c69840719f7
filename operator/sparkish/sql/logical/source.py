"""The interface between a `Scan` and the data that it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pyspark.sql.types import StructType

from sparkish.sql.logical.expressions import create_attribute
from sparkish.sql.logical.plan import Scan

if TYPE_CHECKING:
    from sparkish.sql.execution.stage import Input, ReaderInput


class Statistics(NamedTuple):
    """Estimates for a scan, after the source has skipped what its filters allow."""

    row_count: float
    # The size of the scanned columns in memory.
    byte_count: float
    # By attribute id, where the source's metadata bounds them.
    distinct_counts: Mapping[int, float] = {}
    # The minimum and maximum by attribute id, for numbers, dates and timestamps.
    value_ranges: Mapping[int, tuple[float, float]] = {}


class DataSource(Protocol):
    """A table that the driver can split among tasks."""

    @property
    def name(self) -> str:
        """The description in `explain` and in stage names."""

    @property
    def schema(self) -> StructType: ...

    @property
    def has_parallel_reader(self) -> bool:
        """Whether one task with several threads reads the source as fast as several tasks do."""

    def estimate_statistics(self, scan: Scan) -> Statistics:
        """Return estimates without running a job. The optimizer calls this often, so metadata is cached."""

    def plan_input(self, scan: Scan, slot_count: int | None) -> Input:
        """Return the rows of `scan`, partitioned to use `slot_count` task slots.

        If `slot_count` is None, return one partition with all rows in order.
        """


class VersionedSource:
    """A source of a table that can change between the analysis of a plan and its execution."""

    def pin_scan(self, scan: Scan, pinned_versions: dict[Any, Any]) -> Scan:
        """Return `scan` of the current version. The scans of one query share `pinned_versions`."""
        raise NotImplementedError


class KeyRange(NamedTuple):
    """The inclusive bounds of an integer column without nulls, in one row group."""

    low: int
    high: int
    row_count: int


class KeyLayout(NamedTuple):
    """The ranges of one column that cover all rows of a scan."""

    ranges_by_file: Sequence[Sequence[KeyRange]]
    # Returns the scan with one partition for each list of indexes into `ranges_by_file`.
    plan_files: Callable[[Sequence[Sequence[int]]], ReaderInput]


class ClusteredSource:
    """A source whose rows may be stored in the order of a column."""

    def read_key_layout(self, scan: Scan, column: int) -> KeyLayout | None:
        """Return the layout of output column `column` of `scan`, if it is known and clusters the rows."""
        raise NotImplementedError


def count_overlapping_rows(ranges: Iterable[KeyRange]) -> int:
    """Return the largest total row count of those of `ranges` that contain one value."""
    changes = sorted(change for low, high, count in ranges for change in ((low, count), (high + 1, -count)))
    return max(accumulate(count for _, count in changes), default=0)


class FileSourceBase:
    """A source of files."""

    def is_readable_in_driver(self) -> bool:
        """Return whether a driver on the executors' machine can read the source without a task."""
        raise NotImplementedError


def build_scan(source: DataSource) -> Scan:
    """Return a scan of all columns of `source`, with new attributes."""
    attributes = tuple(
        create_attribute(field.name, field.dataType, field.nullable) for field in source.schema
    )
    return Scan(attributes, source, tuple(range(len(attributes))))
