"""A stable external sort of one partition, and the sampling that selects the range bounds of a sort."""

import random
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter, lt
from typing import Any

from sparkish.compute.plan.pipeline import Rows
from sparkish.compute.runtime import get_memory_limit
from sparkish.compute.shuffle.gather import gather_items
from sparkish.compute.sizing.batches import PairBatch
from sparkish.compute.sizing.estimator import estimate_size, estimate_total_size
from sparkish.compute.spill import SpilledRows, SpillFile

KeyFunction = Callable[[Any], Any] | None

# The cost per row of its index in the sorted order, and of the sort's temporary storage.
_SORT_OVERHEAD_BYTES = 96
_ROWS_PER_GATHER = 2048


def sort_pairs(batches: Iterable[PairBatch], keyfunc: KeyFunction, ascending: bool) -> Rows:
    """Return the pairs sorted by key or by `keyfunc(key)`. Sorted runs are spilled at the memory limit."""
    file = SpillFile()
    runs: list[SpilledRows] = []
    keys: list[Any] = []
    values: list[Any] = []
    sort_keys = [] if keyfunc else keys
    capacity_bytes = get_memory_limit()
    for batch in batches:
        keys += batch.keys
        values += batch.values
        capacity_bytes -= batch.size_bytes + len(batch.keys) * _SORT_OVERHEAD_BYTES
        if keyfunc:
            sort_keys += (batch_sort_keys := [keyfunc(key) for key in batch.keys])
            capacity_bytes -= estimate_total_size(batch_sort_keys)
        if capacity_bytes < 0:
            runs.append(SpilledRows(file, _sort_in_memory(keys, values, sort_keys, ascending)))
            keys, values, capacity_bytes = [], [], get_memory_limit()
            sort_keys = [] if keyfunc else keys
    last_run = _sort_in_memory(keys, values, sort_keys, ascending)
    return _merge_runs([*runs, SpilledRows(file, last_run)], keyfunc, ascending) if runs else last_run


def _sort_in_memory(keys: list[Any], values: list[Any], sort_keys: list[Any], ascending: bool) -> Rows:
    order = sorted(range(len(keys)), key=sort_keys.__getitem__, reverse=not ascending)
    return chain.from_iterable(_gather_pairs(keys, values, order))


def _gather_pairs(keys: list[Any], values: list[Any], order: list[int]) -> Iterator[Rows]:
    """Yield the pairs at the indexes in `order`, `_ROWS_PER_GATHER` at a time."""
    for start in range(0, len(order), _ROWS_PER_GATHER):
        indexes = order[start : start + _ROWS_PER_GATHER]
        yield zip(gather_items(keys, indexes), gather_items(values, indexes), strict=True)


def _merge_runs(runs: list[SpilledRows], keyfunc: KeyFunction, ascending: bool) -> Rows:
    """Merge sorted `runs`, in as many passes as needed for the open runs' batches to fit in memory."""
    get_sort_key = (lambda pair: keyfunc(pair[0])) if keyfunc else itemgetter(0)

    def merge_open_runs(open_runs: list[SpilledRows]) -> Rows:
        return chain.from_iterable(_merge_batches(open_runs, get_sort_key, ascending))

    while len(runs) > (
        fan_in := max(2, get_memory_limit() // (2 * max(run.max_batch_bytes for run in runs) + 1))
    ):
        file = SpillFile()
        starts = range(0, len(runs), fan_in)
        runs = [SpilledRows(file, merge_open_runs(runs[start : start + fan_in])) for start in starts]
    return merge_open_runs(runs)


def _merge_batches(
    runs: list[SpilledRows], get_sort_key: Callable[[Any], Any], ascending: bool
) -> Iterator[list[Any]]:
    """Yield the rows of sorted `runs` in order, with ties in the order of the runs.

    `heapq.merge` would drop the rest of a run if a key function or a comparison raised StopIteration.
    """
    precedes = lt if ascending else lambda left, right: right < left
    readers = [run.read_batches() for run in runs]
    buffers: list[list[Any]] = [[] for _ in runs]
    while True:
        buffers = [buffer or next(reader, []) for buffer, reader in zip(buffers, readers, strict=True)]
        last_keys = {index: get_sort_key(buffer[-1]) for index, buffer in enumerate(buffers) if buffer}
        if not last_keys:
            return
        # `bound` is the earliest last key of any buffer. No row that is still on disk precedes it.
        bound_index, bound = (min if ascending else max)(last_keys.items(), key=itemgetter(1))

        def follows_bound(pair: Any, bound: Any = bound) -> bool:
            return bool(precedes(bound, get_sort_key(pair)))

        def reaches_bound(pair: Any, bound: Any = bound) -> bool:
            return not precedes(get_sort_key(pair), bound)

        merged_rows: list[Any] = []
        for index, buffer in enumerate(buffers):
            is_deferred = follows_bound if index < bound_index else reaches_bound
            end = len(buffer) if index == bound_index else bisect_left(buffer, True, key=is_deferred)
            merged_rows += buffer[:end]
            del buffer[:end]
        merged_rows.sort(key=get_sort_key, reverse=not ascending)
        yield merged_rows


def sample_keys(partition: int, pairs: Iterator[Any], target_count: int, keyfunc: KeyFunction) -> Rows:
    """Return `(sort_key, weight)` for a sample of about `target_count` to twice as many pairs.

    `weight` is the number of rows that a sampled key represents. Large keys lower `target_count`.
    """
    rng = random.Random(partition)
    sample: list[Any] = []
    stride = 1
    # Gaps of random length keep the sample from aliasing with periodic input.
    while next_pairs := list(islice(pairs, gap := int(rng.random() * (2 * stride - 1)), gap + 1)):
        sample.append(key := next_pairs[0][0])
        target_count = min(target_count, get_memory_limit() // 8 // (estimate_size(key) + 1) + 1)
        if len(sample) >= 2 * target_count:
            sample, stride = rng.sample(sample, len(sample) // 2), 2 * stride
    return [(keyfunc(key) if keyfunc else key, stride) for key in sample]


def compute_range_bounds(sample: Sequence[tuple[Any, int]], range_count: int) -> tuple[Any, ...]:
    """Return the `range_count - 1` keys that split a weighted `sample` into ranges of equal weight."""
    total_weight = sum(weight for _, weight in sample)
    bounds: list[Any] = []
    cumulative_weight = 0
    for key, weight in sorted(sample, key=itemgetter(0)):
        cumulative_weight += weight
        bounds += [key] * (
            min(range_count - 1, cumulative_weight * range_count // total_weight) - len(bounds)
        )
    return tuple(bounds)
