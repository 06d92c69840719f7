"""Spark's sequences of random values, computed in blocks and addressed by row index.

A value depends only on the seed, the partition and the row's index, so a retried task draws the same values.
"""

import functools
import string
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkish.sql.functions.hashes.murmur3 import hash_words

_BLOCK_SIZE = 8192
# At least DuckDB's batch size, because several expressions may read one stream for the same batch.
_RETAINED_ROW_COUNT = 4096
_SCALA_ARRAY_SEED = 0x3C074A61
_ALPHABET = np.frombuffer((string.digits + string.ascii_letters).encode(), np.uint8)

# Yields the values of consecutive rows, given a seed and any options.
_BlockGenerator = Callable[..., Iterator[NDArray[Any]]]


class _Stream:
    """A window over a sequence of blocks. Reading before the window restarts the sequence."""

    _window: NDArray[Any]
    # The row index of the first value of `_window`.
    _start: int

    def __init__(self, generate: Callable[[], Iterator[NDArray[Any]]]) -> None:
        self._generate = generate
        self._lock = threading.Lock()
        self._restart_stream()

    def take(self, indexes: NDArray[np.int64]) -> NDArray[Any]:
        first, last = int(indexes.min()), int(indexes.max())
        with self._lock:
            if first < self._start:
                self._restart_stream()
            while last >= self._start + len(self._window):
                dropped_count = min(max(first - _RETAINED_ROW_COUNT - self._start, 0), len(self._window))
                self._window = np.concatenate([self._window[dropped_count:], next(self._blocks)])
                self._start += dropped_count
            return self._window[indexes - self._start]

    def _restart_stream(self) -> None:
        self._blocks = self._generate()
        self._window = next(self._blocks)
        self._start = 0


def draw_values(
    generate: _BlockGenerator,
    seed: int,
    options: tuple[int, ...],
    partitions: pa.Array,
    row_indexes: pa.Array,
) -> pa.Array:
    """Return the values of `generate` at `row_indexes`. All of `partitions` are the task's partition."""
    stream = _get_stream(generate, (seed + partitions[0].as_py()) % (1 << 64), options)
    values = stream.take(row_indexes.to_numpy())
    return pa.array(values, pa.string() if values.dtype.kind == "S" else None)


def generate_uniform(seed: int) -> Iterator[NDArray[np.float64]]:
    for states in _generate_states(seed):
        yield (((states[::2] & (1 << 26) - 1) << 27) + (states[1::2] & (1 << 27) - 1)) * 2.0**-53


def generate_gaussian(seed: int) -> Iterator[NDArray[np.float64]]:
    """Use Marsaglia's polar method, as `java.util.Random` does."""
    for uniform in generate_uniform(seed):
        points = (2 * uniform - 1).reshape(-1, 2)
        squared_norms = points[:, :1] ** 2 + points[:, 1:] ** 2
        is_inside = ((squared_norms < 1) & (squared_norms != 0)).ravel()
        squared_norms = squared_norms[is_inside]
        yield (points[is_inside] * np.sqrt(-2 * np.log(squared_norms) / squared_norms)).ravel()


def generate_strings(seed: int, length: int) -> Iterator[NDArray[np.bytes_]]:
    pending = np.empty(0, np.uint8)
    for states in _generate_states(seed):
        integers = states.astype(np.uint32).view(np.int32)
        pending = np.concatenate([pending, _ALPHABET[np.abs(np.fmod(integers, len(_ALPHABET)))]])
        complete, pending = np.split(pending, [len(pending) // length * length])
        yield complete.view(f"S{length}")


def generate_uuids(seed: int) -> Iterator[NDArray[np.bytes_]]:
    twister = np.random.RandomState(divmod(seed, 1 << 32))
    while True:
        data = twister.randint(1 << 32, size=(_BLOCK_SIZE, 4), dtype=np.uint32).astype(">u4").view(np.uint8)
        # The version and the variant of RFC 4122.
        data[:, 6] = data[:, 6] & 0x0F | 0x40
        data[:, 8] = data[:, 8] & 0x3F | 0x80
        digits = np.frombuffer(data.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
        yield np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel().view("S36")


@functools.lru_cache(maxsize=64)
def _get_stream(generate: _BlockGenerator, seed: int, options: tuple[int, ...]) -> _Stream:
    return _Stream(functools.partial(generate, seed, *options))


def _generate_states(seed: int) -> Iterator[NDArray[np.uint64]]:
    """Yield the successive states of Spark's `XORShiftRandom`."""
    words = np.frombuffer(seed.to_bytes(8, "big"), "<u4").reshape(2, 1)
    low = hash_words(words, np.array([_SCALA_ARRAY_SEED], np.uint32))
    state = int(hash_words(words, low)[0]) << 32 | int(low[0])
    while True:
        states = np.bitwise_xor.reduce(
            _compute_basis_states()[[bit for bit in range(64) if state >> bit & 1]]
        )
        state = int(states[-1])
        yield states


@functools.cache
def _compute_basis_states() -> NDArray[np.uint64]:
    """Return the states that follow each single-bit state. A step is linear, so they combine by XOR."""
    states: NDArray[Any] = np.uint64(1) << np.arange(64, dtype=np.uint64)
    steps = []
    for _ in range(_BLOCK_SIZE // 2):
        states = states ^ states << 21
        states ^= states >> 35
        states ^= states << 4
        steps.append(states)
    return np.stack(steps, axis=1)
