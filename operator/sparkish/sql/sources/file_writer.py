"""Writes one partition of a query as files, in a task. A committer decides where they go."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import msgspec
import pyarrow as pa

from sparkish.compute.runtime import TaskRuntime, record_output, worker_state
from sparkish.sql.execution.stage import TaskSession
from sparkish.sql.sources.partition_grouping import PartitionValues, group_by_partition
from sparkish.sql.sources.partition_names import format_partition_directory
from sparkish.storage.committer import StagedPart


class TaskCommitter(Protocol):
    """The methods of `OutputCommitter` that a task calls."""

    def check_task(self, task: TaskRuntime) -> None: ...

    def stage_file(self, task: TaskRuntime, name: str, blocks: Iterable[bytes]) -> StagedPart: ...

    def commit_task(self, task: TaskRuntime) -> None: ...


class FileWriter(msgspec.Struct, frozen=True):
    """Consumes a query whose first columns are the texts of `partition_names`, and the rest are encoded.

    It has one file open at a time, so its memory does not depend on the number of partition directories.
    """

    committer: TaskCommitter
    encode: Callable[[Iterator[pa.RecordBatch]], Iterable[bytes]]
    extension: str
    # Makes the file names of one save unique.
    job_id: str
    partition_names: Sequence[str]
    # Unlimited unless positive.
    max_rows_per_file: int

    def __call__(self, session: TaskSession, sql: str) -> list[StagedPart]:
        task = worker_state.task
        assert task
        self.committer.check_task(task)
        files = split_into_files(session, sql, len(self.partition_names), self.max_rows_per_file)
        parts = [self._write_file(task, values, index, batches) for values, index, batches in files]
        if not (parts or self.partition_names or task.partition):
            # An empty table has one file, which keeps its schema.
            parts.append(self._write_file(task, (), 0, iter(())))
        self.committer.commit_task(task)
        return parts

    def _write_file(
        self, task: TaskRuntime, values: PartitionValues, index: int, batches: Iterator[pa.RecordBatch]
    ) -> StagedPart:
        name = f"part-{task.partition:05}-{self.job_id}{'.' if values else '-'}c{index:03}{self.extension}"
        if values:
            name = f"{format_partition_directory(self.partition_names, values)}/{name}"
        return self.committer.stage_file(task, name, self.encode(_count_output_rows(batches)))


def _count_output_rows(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        record_output(row_count=len(batch))
        yield batch


def split_into_files(
    session: TaskSession, sql: str, key_count: int, max_row_count: int
) -> Iterator[tuple[PartitionValues, int, Iterator[pa.RecordBatch]]]:
    """Group the rows of `sql` by its first `key_count` columns, and limit groups to `max_row_count` rows.

    Yield each group's keys, its index among the groups with those keys, and its other columns.
    """
    groups = group_by_partition(session.read_batches(sql), key_count)
    slices = _assign_files(groups, max_row_count if max_row_count > 0 else 1 << 62)
    for (values, index), items in itertools.groupby(slices, lambda item: item[0]):
        yield values, index, (batch for _, batch in items)


def _assign_files(
    groups: Iterator[tuple[PartitionValues, pa.RecordBatch]], limit: int
) -> Iterator[tuple[tuple[PartitionValues, int], pa.RecordBatch]]:
    """Yield slices of `groups`, each with its partition values and the index of its file there."""
    for values, items in itertools.groupby(groups, lambda group: group[0]):
        row_count = 0
        for _, batch in items:
            while len(batch):
                head = batch.slice(0, limit - row_count % limit)
                yield (values, row_count // limit), head
                row_count += len(head)
                batch = batch.slice(len(head))
