"""The functions that tasks run to read and to save a partition. Workers import this, so it imports little."""

import logging
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from sparkish.compute.runtime import TaskRuntime, worker_state
from sparkish.errors import SparkishError
from sparkish.storage.committer import OutputCommitter, StagedPart
from sparkish.storage.compression import Codec
from sparkish.storage.splits import Partitions, Split

SplitReader = Callable[[Split], Iterable[Any]]
RowEncoder = Callable[[Iterable[Any]], Iterable[bytes]]


def read_partition(
    partitions: Partitions, read_split: SplitReader, task: TaskRuntime, partition: int
) -> Iterable[Any]:
    """Return the rows of the splits in `partitions[partition]`. This is a file RDD's compute function."""
    splits = partitions[partition]
    return read_split(splits[0]) if len(splits) == 1 else chain.from_iterable(map(read_split, splits))


def read_skipping_errors(
    read_split: SplitReader, skipped_errors: tuple[type[SparkishError], ...], split: Split
) -> Iterator[Any]:
    """Yield the rows of `split`, and stop with a warning at an error of a type in `skipped_errors`.

    As in Spark, the rows that precede the error are kept.
    """
    try:
        yield from read_split(split)
    except skipped_errors as error:
        logging.getLogger("sparkish").warning("Skipped the rest of an input file: %s", error)


def save_partition(
    committer: OutputCommitter, encode_rows: RowEncoder, codec: Codec | None, rows: Iterable[Any]
) -> Iterator[StagedPart]:
    """Write `rows` as the running task's part file, and yield its record for `committer.commit_job`."""
    assert worker_state.task
    blocks = codec.compress(encode_rows(rows)) if codec else encode_rows(rows)
    yield committer.write_part(worker_state.task, codec.extension if codec else "", blocks)
