"""Splits a stream of rows into batches of bounded size, so that work is done in bulk with little memory.

Each row is measured before the next is read, so only its first and last rows take a batch over
`TARGET_BATCH_BYTES`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from sparkish.compute.sizing.estimator import REFERENCE_BYTES, estimate_size
from sparkish.compute.sizing.shapes import (
    Shape,
    compile_function,
    generate_match,
    generate_measurement,
    get_base_size,
    indent_lines,
    infer_shape,
)

T = TypeVar("T")

TARGET_BATCH_BYTES = 256 * 1024
TARGET_BATCH_ROWS = 1024
# The overhead of a pair beyond its key and value, as a tuple in a list.
PAIR_BYTES = 80
# Bounds the compilation time for a stream whose shape keeps changing.
_MAX_SHAPES_PER_STREAM = 8
_NO_ROW: Any = object()


class PairBatch(NamedTuple):
    """A batch of key-value pairs. Two lists are cheaper to store and to pickle than one tuple per pair."""

    keys: list[Any]
    values: list[Any]
    # The estimated memory of the pairs.
    size_bytes: int
    # True only if the keys and values consist of scalars and tuples, and so contain no cycle.
    is_plain: bool = False


def split_into_batches(rows: Iterable[T]) -> Iterator[tuple[list[T], int]]:
    """Yield `(batch, size_bytes)`: lists of consecutive rows, with their estimated memory."""
    return ((batch, size_bytes) for batch, size_bytes, _ in split_into_checked_batches(rows))


def split_into_checked_batches(rows: Iterable[T]) -> Iterator[tuple[list[T], int, bool]]:
    """Like `split_into_batches`, but yield `(batch, size_bytes, is_plain)`. See `PairBatch.is_plain`."""
    if type(rows) is range:
        return _split_range(rows)
    return _read_batches(rows, infer_shape, compile_row_reader)


def batch_pairs(pairs: Iterable[Any]) -> Iterator[PairBatch]:
    """Split `(key, value)` rows into batches."""
    return _read_batches(pairs, _infer_pair_shape, _compile_pair_reader)


def batch_first_two_fields(rows: Iterable[Any]) -> Iterator[PairBatch]:
    """Like `batch_pairs`, but ignore further fields of a row, as PySpark's joins do."""
    return _read_batches(rows, _infer_pair_shape, lambda shape: _compile_pair_reader(shape, True))


def count_batch_rows(row_bytes: int) -> int:
    """Return how many rows of `row_bytes` bytes make a batch."""
    return min(TARGET_BATCH_ROWS, TARGET_BATCH_BYTES // row_bytes + 1)


def _split_range(numbers: range) -> Iterator[tuple[list[Any], int, bool]]:
    row_bytes = REFERENCE_BYTES + max(estimate_size(numbers.start), estimate_size(numbers.stop))
    row_count = count_batch_rows(row_bytes)
    while batch := list(numbers[:row_count]):
        yield batch, row_bytes * len(batch), True
        numbers = numbers[row_count:]


def _read_batches(
    rows: Iterable[Any],
    get_shape: Callable[[Any], Shape],
    compile_reader: Callable[[Shape], Callable[..., Any]],
) -> Iterator[Any]:
    """Yield batches of `rows`. Each is read by the loop that is compiled for the shape of its first row."""
    rows = iter(rows)
    readers: dict[Shape, Callable[..., Any]] = {}
    while (first_row := next(rows, _NO_ROW)) is not _NO_ROW:
        shape = get_shape(first_row)
        if shape not in readers and len(readers) < _MAX_SHAPES_PER_STREAM:
            readers[shape] = compile_reader(shape)
        read_batch = readers.get(shape) or next(iter(readers.values()))
        yield read_batch(first_row, rows)


def _infer_pair_shape(row: Any) -> Shape:
    is_pair = isinstance(row, (tuple, list)) and len(row) >= 2
    return (infer_shape(row[0]), infer_shape(row[1])) if is_pair else (object, object)


def _compile_reader(setup: str, row_statements: list[str], result: str, row_bytes: int) -> Callable[..., Any]:
    """Compile a function of `(first_row, rows)` that reads one batch.

    It runs the statement `setup` once and `row_statements` for each `row`, and returns the expression
    `result`.
    """
    body = [
        setup,
        f"size, max_size, is_plain, has_shape = 0, {TARGET_BATCH_BYTES}, True, True",
        f"for source in (first_row,), islice(rows, {count_batch_rows(row_bytes) - 1}):",
        " for row in source:",
        *indent_lines(row_statements, 2),
        "  if size >= max_size:",
        f"   if not measured_containers or type(source) is not tuple: return {result}",
        # The first row has a large container. If the next rows share it, they add little to the size.
        "   max_size += size",
        f"return {result}",
    ]
    return compile_function("first_row, rows", body, islice=islice, PairBatch=PairBatch)


@functools.lru_cache(maxsize=256)
def compile_row_reader(shape: Shape, reports_shape: bool = False) -> Callable[..., Any]:
    """Return a function of `(first_row, rows)` that reads one item of `split_into_checked_batches`.

    With `reports_shape`, the item has a fourth field: whether every row has the types of a plain `shape`.
    """
    row_bytes = REFERENCE_BYTES + get_base_size(shape)
    row_statements = ["batch.append(row)", *generate_measurement(shape, "row")]
    result = f"batch, size + {row_bytes} * len(batch), is_plain{', has_shape' if reports_shape else ''}"
    return _compile_reader("batch = []", row_statements, result, row_bytes)


@functools.lru_cache(maxsize=256)
def _compile_pair_reader(shape: Shape, ignores_extra_fields: bool = False) -> Callable[..., Any]:
    """Return a function of `(first_row, rows)` that reads one `PairBatch`."""
    key_shape, value_shape = shape
    row_bytes = PAIR_BYTES + get_base_size(key_shape) + get_base_size(value_shape)
    is_numeric = {key_shape, value_shape} <= {int, float, type(None)}
    row_statements = [
        "try:",
        " key = row[0]; value = row[1]" if ignores_extra_fields else " key, value = row",
        "except (TypeError, ValueError) as error:",
        " error.add_note('This operation needs an RDD of (key, value) pairs.')",
        " raise",
        "keys.append(key)",
        "values.append(value)",
        *(generate_match("continue", key=key_shape, value=value_shape) if is_numeric else []),
        *generate_measurement(key_shape, "key"),
        *generate_measurement(value_shape, "value"),
    ]
    result = f"PairBatch(keys, values, size + {row_bytes} * len(keys), is_plain)"
    return _compile_reader("keys, values = [], []", row_statements, result, row_bytes)
