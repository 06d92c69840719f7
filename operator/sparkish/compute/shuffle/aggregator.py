"""Combines the values of each key in bounded memory, on the map side and the reduce side of a shuffle."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from sparkish.compute.plan.pipeline import MergeFunction, Rows
from sparkish.compute.runtime import get_memory_limit
from sparkish.compute.serialization.immutability import is_immutable
from sparkish.compute.shuffle.bucketing import MAX_SPILL_LEVEL, SPILL_BUCKET_COUNT, spill_by_key
from sparkish.compute.sizing.batches import PAIR_BYTES, PairBatch, batch_pairs, count_batch_rows
from sparkish.compute.sizing.estimator import (
    ENTRY_BYTES,
    REFERENCE_BYTES,
    estimate_size,
    get_flat_size,
    measure_values,
)
from sparkish.compute.sizing.shapes import (
    Shape,
    compile_function,
    generate_match,
    generate_measurement,
    get_base_size,
    indent_lines,
    infer_shape,
    is_plain_shape,
)

# None means that a key's first value is its combiner.
CreateCombiner = Callable[[Any], Any] | None

# The merges per object in a table between two measurements of it. This keeps the amortized cost per row low.
_MERGES_PER_OBJECT = 4
_MIN_MERGE_QUOTA = 16
# Replaces a call of `operator.add` in the generated loop.
_ADD_CODE = "combiner + value"


class _CombinerTable:
    """A hash table of combiners by key, with an estimate of its size.

    A new entry is measured, and so is a merged combiner that is a string, a number or an array. A container
    would take too long to measure after each merge, so it is charged for the value that was merged into it.
    That overestimates if `merge` drops the value, and underestimates if `merge` allocates data itself. The
    whole table is therefore measured when the estimate reaches the limit, and after a quota of such merges.

    Callers only read `combiners`, or clear it when they discard the table.
    """

    def __init__(self, create: CreateCombiner, merge: MergeFunction) -> None:
        self.combiners: dict[Any, Any] = {}
        self._create = create
        self._merge = merge
        self._limit_bytes = get_memory_limit()
        self._fold_pairs: Callable[..., tuple[int, int, bool, bool]] | None = None
        self._entry_bytes = 0
        self._reset_estimate()

    def _reset_estimate(self) -> None:
        self._size_bytes = 0
        self._measurement_threshold_bytes = self._limit_bytes
        self._merge_quota = self._remaining_merges = _MIN_MERGE_QUOTA
        # Whether all entries are plain, and take about `_entry_bytes` bytes.
        self._is_uniform = True
        # The containers recorded by `measure_once`, and an upper bound on the bytes that they keep alive.
        self._measured_containers: dict[int, Any] = {}
        self._charged_bytes = 0

    def insert_pairs(self, pairs: Iterator[Any]) -> bool:
        """Combine `pairs` into the table. Return True if it is full, and False if `pairs` is exhausted."""
        if self._fold_pairs is None and not self._add_first_pair(pairs):
            return False
        assert self._fold_pairs is not None
        while True:
            previous_bytes = self._size_bytes
            self._size_bytes, self._remaining_merges, is_plain, is_exhausted = self._fold_pairs(
                pairs,
                self.combiners,
                self._create,
                self._merge,
                self._size_bytes,
                self._measurement_threshold_bytes,
                self._remaining_merges,
                self._measured_containers,
            )
            self._charged_bytes += max(0, self._size_bytes - previous_bytes)
            if self._charged_bytes > self._limit_bytes // 4:
                self._measured_containers.clear()
                self._charged_bytes = 0
            self._is_uniform &= is_plain and self._size_bytes == self._entry_bytes * len(self.combiners)
            if is_exhausted:
                return False
            if self._check_if_full():
                return True

    def merge_batch(self, pairs: Iterator[Any], size_bytes: int) -> bool:
        """Like `insert_pairs`, for pairs of a key and a combiner whose total size is `size_bytes`."""
        combiners, merge = self.combiners, self._merge
        if merge is not operator.add and merge is not keep_first:
            return self.insert_pairs(pairs)
        # These functions return no more data than they receive, so no row needs to be measured.
        previous_count = len(combiners)
        for key, value in pairs:
            if key in combiners:
                combiners[key] = merge(combiners[key], value)
            else:
                combiners[key] = value
        self._size_bytes += size_bytes + ENTRY_BYTES * (len(combiners) - previous_count)
        self._is_uniform = False
        return self._size_bytes > self._measurement_threshold_bytes and self._check_if_full()

    def _add_first_pair(self, pairs: Iterator[Any]) -> bool:
        """Insert the first of `pairs`, and compile the loop for its shapes. Return False if there is none."""
        for (key,), (value,), _, is_plain in batch_pairs(islice(pairs, 1)):
            combiner = self.combiners[key] = value if self._create is None else self._create(value)
            shapes = infer_shape(key), infer_shape(value), infer_shape(combiner)
            create_code = "value" if self._create is None else "create(value)"
            merge_code = _ADD_CODE if self._merge is operator.add else "merge(combiner, value)"
            self._fold_pairs, self._entry_bytes = _compile_fold_loop(*shapes, create_code, merge_code)
            self._size_bytes = ENTRY_BYTES + estimate_size(key) + estimate_size(combiner)
            self._is_uniform = (
                is_plain and is_plain_shape(shapes[2]) and self._size_bytes < 2 * self._entry_bytes
            )
            if self._is_uniform:
                self._size_bytes = self._entry_bytes
            return True
        return False

    def _check_if_full(self) -> bool:
        """Measure all entries, schedule the next measurement, and return whether the table is full."""
        if self._is_uniform:  # The estimate is exact, and has reached the threshold.
            self._measurement_threshold_bytes = self._size_bytes * 5 // 4
            return True
        key_bytes, key_object_count = measure_values(self.combiners)
        combiner_bytes, combiner_object_count = measure_values(self.combiners.values())
        size_bytes = ENTRY_BYTES * len(self.combiners) + key_bytes + combiner_bytes
        # A table that cannot be split stays in use over the limit.
        self._measurement_threshold_bytes = max(self._limit_bytes, size_bytes * 5 // 4)
        quota = max(_MIN_MERGE_QUOTA, _MERGES_PER_OBJECT * (key_object_count + combiner_object_count))
        merge_count = self._merge_quota - self._remaining_merges
        if merge_count and (uncharged_bytes := size_bytes - self._size_bytes) > size_bytes // 8:
            # At this rate of growth, the next measurement comes when half of the free capacity is used.
            free_bytes = self._measurement_threshold_bytes - size_bytes
            quota = min(quota, 1 + merge_count * free_bytes // (2 * uncharged_bytes))
        self._merge_quota = self._remaining_merges = quota
        self._size_bytes = size_bytes
        return size_bytes > self._limit_bytes * 3 // 4

    def drain_entries(self) -> Iterator[PairBatch]:
        """Yield all entries in insertion order, and then empty the table."""
        if self._is_uniform and self.combiners:
            row_bytes = self._entry_bytes - ENTRY_BYTES + PAIR_BYTES
            row_count = count_batch_rows(row_bytes)
            keys, combiners = iter(self.combiners), iter(self.combiners.values())
            while batch_keys := list(islice(keys, row_count)):
                yield PairBatch(
                    batch_keys, list(islice(combiners, row_count)), row_bytes * len(batch_keys), True
                )
        else:
            yield from batch_pairs(self.combiners.items())
        self.combiners.clear()
        self._reset_estimate()


@functools.lru_cache(maxsize=256)
def _compile_fold_loop(
    key_shape: Shape, value_shape: Shape, combiner_shape: Shape, create_code: str, merge_code: str
) -> tuple[Callable[..., Any], int]:
    """Return the loop of `insert_pairs`, and the bytes that it charges for an entry of these shapes.

    `create_code` and `merge_code` are the expressions for a new combiner and for a merged one.
    """
    entry_bytes = ENTRY_BYTES + get_base_size(key_shape) + get_base_size(combiner_shape)
    merge_statements = [
        f"merged = combiners[key] = {merge_code}",
        *generate_match("continue", merged=combiner_shape),
        "is_plain = False",
        "remaining_merges -= 1",
        "if type(merged) is list:",
        " if merged and merged[-1] is not value:",
        "  if not (type(value) is list and value and merged[-1] is value[-1]):",
        "   size += get_flat_size(merged[-1]) or 0",
        "elif type(merged) is not set:",
        " if (merged_size := get_flat_size(merged)) is not None:",
        "  size += merged_size - (get_flat_size(combiner) or 0)",
        "  if remaining_merges <= 0 or size > max_size: break",
        "  continue",
        " if isinstance(merged, dict) and merged:",
        "  size += get_flat_size(next(reversed(merged.values()))) or 0",
        f"size += {REFERENCE_BYTES + get_base_size(value_shape)}",
        *generate_measurement(value_shape, "value"),
        "if remaining_merges <= 0: break",
    ]
    if merge_code == _ADD_CODE and value_shape is int:
        # Counting is so common that it skips the checks: adding 1 makes no combiner larger.
        merge_statements = [
            "if value is one:",
            " combiners[key] = combiner + value",
            " continue",
            *merge_statements,
        ]
    insert_statements = [
        f"combiner = combiners[key] = {create_code}",
        f"size += {entry_bytes}",
        *generate_measurement(key_shape, "key"),
        *generate_measurement(combiner_shape, "combiner"),
    ]
    body = [
        "is_plain, one, measured_containers = True, 1, table_containers",
        "get_combiner, missing = combiners.get, object()",
        "for key, value in pairs:",
        " combiner = get_combiner(key, missing)",
        " if combiner is not missing:",
        *indent_lines(merge_statements, 2),
        " else:",
        *indent_lines(insert_statements, 2),
        " if size > max_size: break",
        "else:",
        " return size, remaining_merges, is_plain, True",
        "return size, remaining_merges, is_plain, False",
    ]
    parameters = "pairs, combiners, create, merge, size, max_size, remaining_merges, table_containers"
    loop = compile_function(parameters, body, get_flat_size=get_flat_size)
    return loop, entry_bytes


def combine_map_side(pairs: Rows, create: CreateCombiner, merge: MergeFunction) -> Iterator[PairBatch]:
    """Yield batches of `(key, combiner)`, draining the table whenever it is full.

    Nothing is spilled: a key may be emitted more than once, since the reduce side merges its combiners.
    """
    table = _CombinerTable(create, merge)
    pairs = iter(pairs)
    while table.insert_pairs(pairs):
        yield from table.drain_entries()
    yield from table.drain_entries()


def merge_combiners(batches: Iterable[PairBatch], merge: MergeFunction) -> Rows:
    """Return one `(key, combiner)` for each key of `batches`, merged in input order."""
    return chain.from_iterable(_merge_recursively(iter(batches), merge, 0))


def _merge_recursively(batches: Iterator[PairBatch], merge: MergeFunction, level: int) -> Iterator[Rows]:
    """Yield the entries of one table, or if it overflows, those of each spilled bucket in turn."""
    table = _CombinerTable(None, merge)
    for batch in batches:
        pairs, size_bytes = zip(batch.keys, batch.values, strict=True), batch.size_bytes
        while table.merge_batch(pairs, size_bytes):
            size_bytes = 0
            if level < MAX_SPILL_LEVEL and len(table.combiners) > 1:
                buckets = spill_by_key(chain(table.drain_entries(), batch_pairs(pairs), batches), level)
                del batch, pairs
                for bucket in range(SPILL_BUCKET_COUNT):
                    yield from _merge_recursively(buckets.drain_bucket(bucket), merge, level + 1)
                buckets.close()
                return
    yield table.combiners.items()
    table.combiners.clear()


def build_combiner_factory(zero: Any, fold: MergeFunction) -> CreateCombiner:
    """Return a function that folds a key's first value into `zero`, or into a copy if it is mutable."""
    return partial(fold, zero) if is_immutable(zero) else partial(_fold_into_copy, zero, fold)


def _fold_into_copy(zero: Any, fold: MergeFunction, value: Any) -> Any:
    is_empty = type(zero) in (list, set, dict) and not zero
    return fold(zero.copy() if is_empty else copy.deepcopy(zero), value)


def keep_first(first: Any, _: Any) -> Any:
    """The merge function of `distinct`."""
    return first
