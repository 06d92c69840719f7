"""The driver side of actions that choose which partitions to compute, or merge the tasks' partial results."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from sparkish.api.jobs import RunningJob, run_job
from sparkish.compute.operators import actions as task_actions
from sparkish.compute.plan.pipeline import IndexedPartitionOperation, PartitionOperation
from sparkish.compute.shuffle.hashing import UnportableKeyError
from sparkish.compute.shuffle.sorter import KeyFunction
from sparkish.util.stop_iteration import guard_stop_iteration

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

T = TypeVar("T")
K = TypeVar("K")

# Each job of `take` scans at most this multiple of the partitions that earlier jobs have scanned.
_TAKE_SCALE_UP_FACTOR = 4


def take_rows(rdd: RDD[T], limit: int) -> list[T]:
    """Return the first `limit` rows, by running jobs on growing ranges of partitions."""
    rows: list[T] = []
    scanned_count, partition_count = 0, rdd.getNumPartitions()
    while len(rows) < limit and scanned_count < partition_count:
        scan_count = _TAKE_SCALE_UP_FACTOR * scanned_count
        if rows:
            # Extrapolate from the rows per partition so far, with a margin of 50%.
            scan_count = min(scan_count, int(1.5 * limit * scanned_count / len(rows)) - scanned_count)
        end = min(partition_count, scanned_count + max(1, scan_count))
        prefixes = rdd._apply_operation(PartitionOperation(task_actions.take_rows, limit - len(rows)))
        rows += run_job(prefixes, partitions=range(scanned_count, end))
        scanned_count = end
    return rows[:limit]


def lookup_values(rdd: RDD[tuple[K, T]], key: K) -> list[T]:
    """Return the values of `key`, from one partition if the driver can hash `key`, and else from all."""
    partitions = None
    # Some keys can be hashed consistently only under the workers' hash seed.
    with suppress(UnportableKeyError):
        if rdd.partitioner and rdd.getNumPartitions():
            partitions = [rdd.partitioner(key)]
    values = rdd._apply_operation(PartitionOperation(task_actions.lookup_values, key))
    return run_job(values, partitions=partitions)


def iterate_rows(rdd: RDD[T], prefetch: bool) -> Iterator[T]:
    """Return an iterator that runs one job per partition. With `prefetch`, it starts the next job early."""
    # As in PySpark, closures are pickled at this call, and not at the first `next`.
    rdd._get_dataset()

    # The user's loop resumes this generator directly, so `get_call_site` uses its name for the jobs.
    def toLocalIterator() -> Iterator[T]:
        prefetched_job: RunningJob | None = None
        try:
            for partition in range(rdd.getNumPartitions()):
                job, prefetched_job = prefetched_job or RunningJob(rdd, [partition]), None
                if prefetch and partition + 1 < rdd.getNumPartitions():
                    prefetched_job = RunningJob(rdd, [partition + 1])
                yield from job.wait_for_results()[partition]
        finally:
            if prefetched_job:
                prefetched_job.cancel("its local iterator was closed")

    return toLocalIterator()


def select_top_rows(rdd: RDD[T], limit: int, key: KeyFunction, *, descending: bool) -> list[T]:
    """Return the first `limit` rows in sort order: select them in each partition, and again in the driver."""
    candidates = rdd._collect_partials(task_actions.select_top_rows, limit, key, descending)
    return task_actions.select_top_rows(candidates, limit, key, descending)


@guard_stop_iteration
def merge_in_driver(partials: RDD[T], merge: Callable[[T, T], T]) -> T:
    """Collect `partials` and reduce them with `merge`. Raise ValueError if there are none."""
    rows = partials.collect()
    if not rows:
        raise ValueError("Can not reduce() empty RDD")
    return functools.reduce(merge, rows)


def merge_in_tree(partials: RDD[T], merge: Callable[[T, T], T], depth: int) -> RDD[T]:
    """Return an RDD of fewer partial results, merged by shuffles in a tree of at most `depth` levels."""
    if depth < 1:
        raise ValueError(f"depth must be at least 1, not {depth}.")
    fan_in = max(2, math.ceil(partials.getNumPartitions() ** (1 / depth)))
    # Add a level only if it saves the driver more merges than one of its tasks performs.
    while (partition_count := partials.getNumPartitions()) > fan_in + partition_count / fan_in:
        pairs = partials._apply_operation(
            IndexedPartitionOperation(task_actions.key_by_partition_group, fan_in)
        )
        partials = pairs.reduceByKey(merge, math.ceil(partition_count / fan_in)).values()
    return partials


@guard_stop_iteration
def merge_dicts(partials: RDD[dict[K, T]], merge: Callable[[T, T], T]) -> dict[K, T]:
    """Collect the dicts of `partials` into one, merging the values of equal keys with `merge`."""
    pairs: Iterable[tuple[K, T]] = chain.from_iterable(partial.items() for partial in partials.collect())
    return task_actions.reduce_by_key(pairs, merge)[0]


def compute_histogram(rdd: RDD[Any], buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
    """Return `(edges, counts)`. `buckets` is the edges, or a number of equal-width buckets."""
    if isinstance(buckets, int):
        edges = _compute_even_edges(rdd, buckets)
    elif isinstance(buckets, (list, tuple)):
        edges = buckets
        if len(edges) < 2 or None in edges or not all(low < high for low, high in pairwise(edges)):
            raise ValueError(f"buckets must have two or more strictly increasing edges, not {edges}.")
    else:
        raise TypeError(f"buckets must be an integer, a list or a tuple, not {buckets!r}.")
    partial_counts = rdd._collect_partials(task_actions.compute_histogram, tuple(edges))
    return edges, [sum(column) for column in zip([0] * (len(edges) - 1), *partial_counts, strict=True)]


def _compute_even_edges(rdd: RDD[Any], bucket_count: int) -> Sequence[Any]:
    """Run a job for the minimum and maximum, and return equally spaced edges from one to the other."""
    if bucket_count < 1:
        raise ValueError(f"buckets must be at least 1, not {bucket_count}.")
    extremes = rdd._collect_partials(task_actions.find_min_and_max)
    if not extremes:
        raise ValueError("Cannot choose the buckets of a histogram for an empty RDD.")
    low, high = min(extremes), max(extremes)
    if low == high or bucket_count == 1:
        return [low, high]
    width = (high - low) / bucket_count
    if math.isinf(width):
        raise ValueError("Cannot choose the buckets of a histogram for infinite values.")
    if int(width) * bucket_count == high - low:
        width = int(width)
    return [*(index * width + low for index in range(bucket_count)), high]
