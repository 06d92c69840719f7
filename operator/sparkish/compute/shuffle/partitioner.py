"""Assigns keys to partitions, by hash or by range. RDDs with equal partitioners join without a shuffle."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import islice, repeat
from typing import Any, NamedTuple

from sparkish.compute.runtime import get_memory_limit
from sparkish.compute.shuffle.hashing import NATIVELY_HASHED_TYPES, portable_hash
from sparkish.compute.sizing.estimator import estimate_total_size

# Maps a batch of keys to numbers that, modulo the number of partitions or buckets, are their destinations.
Assigner = Callable[[list[Any]], Iterable[int]]

# The cost of a dict entry and of the hash in it.
_HASH_ENTRY_BYTES = 112


class Partitioner(NamedTuple):
    """PySpark's `Partitioner`: maps key `k` to `partitionFunc(k) % numPartitions`."""

    numPartitions: int
    partitionFunc: Callable[[Any], int]

    def __call__(self, k: Any) -> int:
        return self.partitionFunc(k) % self.numPartitions


class RangePartitionFunction:
    """The `partitionFunc` of a sort. Each of the ascending `bounds` is the greatest sort key of a range."""

    def __init__(
        self, bounds: tuple[Any, ...], keyfunc: Callable[[Any], Any] | None, ascending: bool
    ) -> None:
        self.bounds = bounds
        self.keyfunc = keyfunc
        self.ascending = ascending

    def __call__(self, key: Any) -> int:
        return next(iter(self.find_partitions([key])))

    def find_partitions(self, keys: list[Any]) -> Iterable[int]:
        """Return the partition of each of `keys`."""
        if self.keyfunc:
            keys = [self.keyfunc(key) for key in keys]
        indexes = list(map(bisect_left, repeat(self.bounds), keys))
        # `map` ends early if a key's `__lt__` raises StopIteration. The comprehension lets that propagate.
        indexes += [bisect_left(self.bounds, key) for key in keys[len(indexes) :]]
        return indexes if self.ascending else map(len(self.bounds).__sub__, indexes)


class KeyHashCache:
    """Computes `portable_hash` once for each distinct key. It is cleared at a quarter of the memory limit."""

    def __init__(self) -> None:
        self._hashes: dict[Any, int] = {}
        self._size_bytes = 0

    def hash_keys(self, keys: list[Any]) -> Iterable[int]:
        if NATIVELY_HASHED_TYPES.issuperset(map(type, keys)):
            return map(hash, keys)
        hashes = self._hashes
        previous_count = len(hashes)
        get_hash, add_hash = hashes.get, hashes.setdefault
        key_hashes = [get_hash(key) or add_hash(key, portable_hash(key)) for key in keys]
        new_keys = list(islice(reversed(hashes), len(hashes) - previous_count))
        self._size_bytes += _HASH_ENTRY_BYTES * len(new_keys) + estimate_total_size(new_keys)
        if self._size_bytes > get_memory_limit() // 4:
            self.clear()
        return key_hashes

    def clear(self) -> None:
        self._hashes.clear()
        self._size_bytes = 0


def build_assigner(partition_count: int, partition_function: Callable[[Any], int]) -> Assigner:
    """Return a function from a batch of keys to numbers whose remainders are the keys' partitions.

    The caller takes each number modulo `partition_count`.
    """
    if (
        isinstance(partition_function, RangePartitionFunction)
        and len(partition_function.bounds) < partition_count
    ):
        return partition_function.find_partitions
    if partition_function is portable_hash:
        return KeyHashCache().hash_keys
    return lambda keys: [int(partition_function(key) % partition_count) for key in keys]
