"""Groups the values of each key, from one or more inputs, in bounded memory.

If many keys exceed the memory limit, they are split into buckets on disk and grouped one bucket at a time. If
few keys do, their values are spilled, so that one key's values can be larger than memory.

`group_inputs` and `group_buckets` produce `Groups`. The `emit_` functions turn those into the rows of an RDD
operation.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from sparkish.compute.plan.pipeline import InputOpener, Rows
from sparkish.compute.runtime import TaskRuntime, get_memory_limit
from sparkish.compute.shuffle.bucketing import (
    MAX_SPILL_LEVEL,
    SPILL_BUCKET_COUNT,
    Bucketing,
    Buckets,
    spill_by_key,
)
from sparkish.compute.shuffle.gather import gather_items
from sparkish.compute.sizing.batches import PairBatch, batch_pairs
from sparkish.compute.sizing.estimator import ENTRY_BYTES, estimate_total_size, extrapolate_size
from sparkish.compute.spill import SpilledRows, SpillFile
from sparkish.util.gc_pause import pause_gc

# For each input, the values of each key. A partition may have several `Groups`, whose keys are disjoint.
Groups = Sequence[dict[Any, Collection[Any]]]

# The cost of a key's dict entry and of its empty list.
_GROUP_BYTES = ENTRY_BYTES + 88
# On overflow, more keys than this are split into buckets. Fewer have only their values spilled.
_MAX_UNSPLIT_KEYS = 512
# If the mean size of a pair is at most this, a batch cannot contain a large key.
_MAX_SMALL_PAIR_BYTES = 384


class _GroupTable:
    """The groups of one input. A key's values are its spilled values followed by those in `groups`."""

    def __init__(self, batches: Iterable[PairBatch], file: SpillFile) -> None:
        self.unread_batches = iter(batches)
        self.groups: defaultdict[Any, Any] = defaultdict(list)
        # The size of the keys and their empty groups, which stay in memory when the values are spilled.
        self.key_bytes = 0
        self._spilled_values: defaultdict[Any, SpilledRows] = defaultdict(lambda: SpilledRows(file))

    def add_batch(self, batch: PairBatch) -> int:
        """Append each value of `batch` to the group of its key, and return the estimated bytes added."""
        groups = self.groups
        previous_key_count = len(groups)
        with pause_gc():
            deque(map(list.append, gather_items(groups, batch.keys), batch.values), maxlen=0)
        # Of equal keys, only the first stays in memory.
        new_key_count = len(groups) - previous_key_count
        if new_key_count == len(batch.keys) and previous_key_count > _MAX_UNSPLIT_KEYS:
            # The whole batch stays in memory. With this many keys, their size does not affect the split.
            return batch.size_bytes + new_key_count * _GROUP_BYTES
        if batch.size_bytes <= _MAX_SMALL_PAIR_BYTES * len(batch.keys):
            all_key_bytes = min(extrapolate_size(batch.keys), batch.size_bytes)
            new_key_bytes = all_key_bytes * new_key_count // len(batch.keys)
            value_bytes = max(batch.size_bytes - all_key_bytes, extrapolate_size(batch.values))
        else:
            new_key_bytes = estimate_total_size(list(islice(reversed(groups), new_key_count)))
            value_bytes = max(0, batch.size_bytes - estimate_total_size(batch.keys))
        new_key_bytes += new_key_count * _GROUP_BYTES
        self.key_bytes += new_key_bytes
        return value_bytes + new_key_bytes

    def spill_values(self) -> None:
        for key, values in self.groups.items():
            self._spilled_values[key].extend(values)
            values.clear()

    def finish_groups(self) -> dict[Any, Collection[Any]]:
        """Return all groups. One with spilled values is a `SpilledRows`, and any other is a list."""
        for key, values in self._spilled_values.items():
            values.extend(self.groups[key])
            self.groups[key] = values
        return self.groups

    def spill_to_buckets(self, level: int) -> Buckets:
        """Move the grouped pairs and the unread batches into buckets on disk."""
        return spill_by_key(chain(batch_pairs(self._drain_pairs()), self.unread_batches), level)

    def _drain_pairs(self) -> Iterator[tuple[Any, Any]]:
        for key, values in self.finish_groups().items():
            for value in values:
                yield key, value
        self.groups.clear()


def group_inputs(_: TaskRuntime, partition: int, *inputs: InputOpener) -> Iterator[Groups]:
    """The compute function that groups `inputs`, each of which opens an iterator of `PairBatch`."""
    return _group_recursively([_open_lazily(opener) for opener in inputs], 0)


def group_buckets(
    bucketing: Bucketing, _: TaskRuntime, partition: int, *inputs: InputOpener
) -> Iterator[Groups]:
    """Like `group_inputs`, for `inputs` that open the chunks of shuffles with `bucketing`."""
    for bucket in bucketing.read_buckets([opener() for opener in inputs]):
        yield from _group_recursively(bucket, 0)


def _open_lazily(opener: InputOpener) -> Iterator[PairBatch]:
    """Call `opener` only when its first batch is read."""
    yield from opener()


def _group_recursively(inputs: Sequence[Iterable[PairBatch]], level: int) -> Iterator[Groups]:
    """Yield the groups of `inputs`, or if they overflow, those of each spilled bucket in turn.

    The dicts of one `Groups` are cleared when the next is requested.
    """
    file = SpillFile()
    tables = [_GroupTable(batches, file) for batches in inputs]
    if _fill_tables(tables, level):
        yield [table.finish_groups() for table in tables]
        for table in tables:
            table.groups.clear()
        return
    input_buckets = [table.spill_to_buckets(level) for table in tables]
    file.close()
    for bucket in range(SPILL_BUCKET_COUNT):
        yield from _group_recursively([buckets.drain_bucket(bucket) for buckets in input_buckets], level + 1)
    for buckets in input_buckets:
        buckets.close()


def _fill_tables(tables: list[_GroupTable], level: int) -> bool:
    """Read all batches into `tables`. Return False early if the keys are too many or too large."""
    capacity_bytes = get_memory_limit()
    for table in tables:
        for batch in table.unread_batches:
            capacity_bytes -= table.add_batch(batch)
            if capacity_bytes < 0:
                key_count = sum(len(other_table.groups) for other_table in tables)
                key_bytes = sum(other_table.key_bytes for other_table in tables)
                has_large_keys = key_count > len(tables) and key_bytes > get_memory_limit() // 2
                if level < MAX_SPILL_LEVEL and (key_count > _MAX_UNSPLIT_KEYS or has_large_keys):
                    return False
                for other_table in tables:
                    other_table.spill_values()
                capacity_bytes = max(get_memory_limit() - key_bytes, get_memory_limit() // 2)
    return True


def emit_groups(all_groups: Iterable[Groups], wrap: Callable[[Collection[Any]], Any]) -> Rows:
    """Return `(key, wrap(values))` for each key of the only input."""
    return chain.from_iterable(
        zip(groups, map(wrap, groups.values()), strict=True) for (groups,) in all_groups
    )


def emit_cogroups(all_groups: Iterable[Groups], wrap: Callable[[Collection[Any]], Any]) -> Rows:
    """Yield each key of any input with a tuple of `wrap(values)` for every input."""
    for groups_by_input in all_groups:
        for key in dict.fromkeys(chain.from_iterable(groups_by_input)):
            yield key, tuple([wrap(groups.get(key) or []) for groups in groups_by_input])


def emit_joined_rows(all_groups: Iterable[Groups], keep_left: bool, keep_right: bool) -> Rows:
    """Yield `(key, (left_value, right_value))` for each match between the two inputs.

    With `keep_left` or `keep_right`, an unmatched value of that input is paired with None.
    """
    no_match = (None,) if keep_left else None
    max_buffered_bytes = get_memory_limit() // 8
    for left, right in all_groups:
        for key, values in left.items():
            if matches := right.get(key, no_match):
                if len(matches) == 1:  # The usual case, which needs no iterator for each value.
                    (match,) = matches
                    for value in values:
                        yield key, (value, match)
                    continue
                if isinstance(matches, SpilledRows) and matches.size_bytes < max_buffered_bytes:
                    matches = list(matches)
                for value in values:
                    for match in matches:
                        yield key, (value, match)
        if keep_right:
            for key, values in right.items():
                if key not in left:
                    for value in values:
                        yield key, (None, value)


def emit_unmatched_pairs(all_groups: Iterable[Groups]) -> Rows:
    """Yield the pairs of the left input whose key is not in the right input."""
    for left, right in all_groups:
        for key, values in left.items():
            if key not in right:
                for value in values:
                    yield key, value


def emit_common_keys(all_groups: Iterable[Groups]) -> Rows:
    """Return each key that is in both inputs."""
    return (key for left, right in all_groups for key in left if key in right)
