"""Maps a partition to the parent partitions that it is computed from, for narrow dependencies.

These correspond to the subclasses of Spark's `NarrowDependency`, except that one mapping covers all parents
of a dataset. The scheduler uses it for locality, and a task to open its inputs.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class PartitionMapping(Protocol):
    def get_inputs(self, partition: int) -> Sequence[tuple[int, int]]:
        """Return `(parent_index, parent_partition)` for each input of `partition`, in read order."""


class OneToOneMapping(NamedTuple):
    """Partition p reads partition p of every parent."""

    parent_count: int

    def get_inputs(self, partition: int) -> Sequence[tuple[int, int]]:
        return [(parent_index, partition) for parent_index in range(self.parent_count)]


class UnionMapping(NamedTuple):
    """The partitions are those of the parents, concatenated in order."""

    # For each parent, the partition of the union at which that parent's partitions begin.
    first_partitions: tuple[int, ...]

    def get_inputs(self, partition: int) -> Sequence[tuple[int, int]]:
        parent_index = bisect_right(self.first_partitions, partition) - 1
        return [(parent_index, partition - self.first_partitions[parent_index])]


class CoalesceMapping(NamedTuple):
    """Each partition reads a range of consecutive partitions of the only parent."""

    parent_partition_count: int
    partition_count: int

    def get_inputs(self, partition: int) -> Sequence[tuple[int, int]]:
        start = partition * self.parent_partition_count // self.partition_count
        end = (partition + 1) * self.parent_partition_count // self.partition_count
        return [(0, parent_partition) for parent_partition in range(start, end)]


class GroupMapping(NamedTuple):
    """Partition p reads the partitions `groups[p]` of the only parent."""

    groups: Sequence[Sequence[int]]

    def get_inputs(self, partition: int) -> Sequence[tuple[int, int]]:
        return [(0, parent_partition) for parent_partition in self.groups[partition]]


class CartesianMapping(NamedTuple):
    """There is one partition for each combination of a partition of the first parent and of the second."""

    second_partition_count: int

    def get_inputs(self, partition: int) -> Sequence[tuple[int, int]]:
        return list(enumerate(divmod(partition, self.second_partition_count)))
