"""The per-partition part of actions and of a few transformations.

Each function takes a partition's rows. For an action it returns a few rows, which the driver combines.
"""

import functools
import heapq
import itertools
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sparkish.compute.plan.pipeline import MergeFunction, Rows


def count_rows(rows: Rows) -> Rows:
    if isinstance(rows, (list, range)):
        return [len(rows)]
    counter = itertools.count()
    deque(zip(rows, counter, strict=False), maxlen=0)
    return [next(counter)]


def sum_and_count(values: Rows) -> Rows:
    """Return one row, `(sum, count)`."""
    counter = itertools.count(1)
    total = sum(itertools.compress(values, counter))
    return [(total, next(counter) - 1)]


def apply_function(rows: Rows, function: Callable[[Rows], Any]) -> Rows:
    """Return one row, `function(rows)`."""
    return [function(rows)]


def reduce_rows(rows: Rows, merge: MergeFunction) -> Rows:
    """Return the reduced value as one row, or no row for an empty partition."""
    rows = iter(rows)
    for first_row in rows:
        return [functools.reduce(merge, rows, first_row)]
    return []


def fold_rows(rows: Rows, zero: Any, merge: MergeFunction) -> Rows:
    return [functools.reduce(merge, rows, zero)]


def take_rows(rows: Rows, max_count: int) -> Rows:
    return itertools.islice(rows, max_count)


def select_top_rows(rows: Rows, max_count: int, key: Callable[[Any], Any] | None, largest: bool) -> list[Any]:
    """Return the `max_count` largest or smallest rows by `key`, in that order."""
    return (heapq.nlargest if largest else heapq.nsmallest)(max_count, rows, key=key)


def count_by_value(rows: Rows) -> Rows:
    """Return one row: a dict of how often each row occurs."""
    return [dict(Counter(iter(rows)))]


def reduce_by_key(pairs: Rows, merge: MergeFunction) -> list[dict[Any, Any]]:
    """Return one row: a dict of each key's values, reduced with `merge`."""
    merged: dict[Any, Any] = {}
    for key, value in pairs:
        merged[key] = merge(merged[key], value) if key in merged else value
    return [merged]


def lookup_values(pairs: Rows, key: Any) -> Rows:
    return (pair[1] for pair in pairs if pair[0] == key)


def consume_rows(rows: Rows) -> Rows:
    """Compute all rows for their side effects, and return none."""
    deque(rows, maxlen=0)
    return ()


def run_for_side_effects(rows: Rows, function: Callable[[Iterator[Any]], Any]) -> Rows:
    """Call the function of `foreachPartition`. Consume its result if it is lazy, as a generator's is."""
    result = function(iter(rows))
    return consume_rows(result) if isinstance(result, Iterator) else ()


def find_min_and_max(values: Rows) -> Rows:
    """Return `[minimum, maximum]`, or no rows if all values are None or NaN."""
    values = _filter_comparable(values)
    for minimum in values:
        maximum = minimum
        for value in values:
            if value < minimum:
                minimum = value
            elif value > maximum:
                maximum = value
        return [minimum, maximum]
    return []


def compute_histogram(values: Rows, edges: Sequence[Any]) -> Rows:
    """Return one row: the count of values in each bucket. The last bucket includes its upper edge."""
    counts = [0] * (len(edges) - 1)
    low, high, bucket_count = edges[0], edges[-1], len(counts)
    for value in _filter_comparable(values):
        if low <= value <= high:
            counts[bisect_right(edges, value, 0, bucket_count) - 1] += 1
    return [counts]


def _filter_comparable(values: Rows) -> Iterator[Any]:
    """Drop None and NaN."""
    return (value for value in values if value is not None and value == value)


def zip_with_indexes(partition: int, rows: Rows, start_indexes: Sequence[int], step: int) -> Rows:
    """Pair the rows with indexes that begin at `start_indexes[partition]` and increase by `step`."""
    return zip(rows, itertools.count(start_indexes[partition], step), strict=False)


def key_by_partition_group(partition: int, rows: Rows, group_size: int) -> Rows:
    """Key each row by the index of its group of `group_size` consecutive partitions."""
    return [(partition // group_size, row) for row in rows]
