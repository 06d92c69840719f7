"""Assigns files, or splits of them, to partitions of equal size, and maps a function over partitions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from sparkish.api.jobs import query_position, run_job
from sparkish.api.rdd.files import build_input_dataset
from sparkish.api.rdd.rdd import RDD
from sparkish.sql.settings import SqlSettings
from sparkish.storage.input_file import InputFile
from sparkish.storage.splits import Split

if TYPE_CHECKING:
    from sparkish.api.context import SparkContext

T = TypeVar("T")
FileSplitter = Callable[[InputFile, int], Sequence[Split]]

# Files are cut into this many splits per partition, which bounds the difference between partitions.
_SPLITS_PER_PARTITION = 16
# A task costs as much as dozens of small files. With more files than this per slot, the cost of opening
# one falls, so that the number of tasks stays the same until each has 256 files.
_MIN_FILES_PER_SLOT = 128
_MIN_OPEN_COST_BYTES = 512 << 10


class IndexedSplit(NamedTuple):
    file_index: int
    split: Split


def pack_files(
    files: Sequence[InputFile],
    split_file: FileSplitter,
    slot_count: int | None,
    settings: SqlSettings,
    max_count: int | None = None,
    merges_small_files: bool = False,
) -> list[list[IndexedSplit]]:
    """Return at least one partition. Together they cover `files` in order, and each has files of one host.

    Their number is a multiple of `slot_count` where the files allow, so that no slot is idle in the last
    round of tasks. If `slot_count` is None, there is exactly one. `max_count` overrides the default of
    `spark.sql.files.maxPartitionBytes`, but no other value, and `merges_small_files` that of
    `spark.sql.files.openCostInBytes`.
    """
    if slot_count is None or not files:
        return [[IndexedSplit(index, Split(file, 0, file.size)) for index, file in enumerate(files)]]
    open_cost = settings.file_open_cost_bytes
    if merges_small_files and open_cost == SqlSettings().file_open_cost_bytes:
        open_cost = min(
            open_cost, max(_MIN_OPEN_COST_BYTES, open_cost * slot_count * _MIN_FILES_PER_SLOT // len(files))
        )
    total_cost = sum(file.size + open_cost for file in files)
    round_count = math.ceil(total_cost / (slot_count * max(1, settings.max_partition_bytes)))
    if max_count and settings.max_partition_bytes == SqlSettings().max_partition_bytes:
        round_count = min(round_count, max_count // slot_count)
    target_cost = max(1.0, total_cost / (max(1, round_count) * slot_count))
    max_whole_bytes = max(target_cost / 4, min(open_cost, settings.max_partition_bytes))

    assignments: list[tuple[int, IndexedSplit]] = []
    offset = 0
    for index, file in enumerate(files):
        splits: Sequence[Split] = [Split(file, 0, file.size)]
        if file.size > max_whole_bytes:
            splits = split_file(file, math.ceil(target_cost / _SPLITS_PER_PARTITION))
        for split in splits:
            # The cost of opening a file is spread over its bytes.
            midpoint = offset + (split.start + split.end) / 2 / max(1, file.size) * (file.size + open_cost)
            assignments.append((int(midpoint / target_cost), IndexedSplit(index, split)))
        offset += file.size + open_cost
    groups = groupby(assignments, lambda item: (item[0], item[1].split.file.filesystem.host))
    return [_merge_adjacent_splits([split for _, split in group]) for _, group in groups]


def _merge_adjacent_splits(splits: Sequence[IndexedSplit]) -> list[IndexedSplit]:
    merged = []
    for file_index, group in groupby(splits, lambda item: item.file_index):
        ranges = [item.split for item in group]
        merged.append(IndexedSplit(file_index, ranges[0]._replace(end=ranges[-1].end)))
    return merged


def map_splits(
    context: SparkContext,
    name: str,
    partitions: Sequence[Sequence[IndexedSplit]],
    function: Callable[[Split], T],
) -> list[T]:
    """Run a job that returns `function(split)` for each split of `partitions`, in order."""
    return map_partitions(context, name, partitions, partial(map, function))


def map_partitions(
    context: SparkContext,
    name: str,
    partitions: Sequence[Sequence[IndexedSplit]],
    function: Callable[[Iterable[Split]], Iterable[T]],
) -> list[T]:
    """Run a job that concatenates the results of `function` for the splits of each of `partitions`."""
    splits = [[item.split for item in partition] for partition in partitions]
    dataset = build_input_dataset(context, name, splits, lambda split: [split])
    # This job is no stage of the enclosing query's plan.
    token = query_position.set((query_position.get()[0], None))
    try:
        return run_job(RDD._from_dataset(context, dataset), function)
    finally:
        query_position.reset(token)
