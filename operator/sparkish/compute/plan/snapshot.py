"""The immutable form of a plan, which a job takes when it is submitted and the scheduler reads.

These classes implement the protocols of `sparkish.model.lineage`. Every function in a snapshot is already
pickled, so building a stage's program runs no user code. A snapshot keeps the shuffles, caches and blobs that
it refers to from being released by garbage collection.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from msgspec import Struct

from sparkish.compute.plan.partition_mapping import PartitionMapping
from sparkish.compute.plan.program import ProgramNode, StageProgram, encode_program
from sparkish.model.lineage import ReadRange, walk_lineage


class PlanNode(Struct, frozen=True, eq=False):
    """The snapshot of one `Dataset`."""

    id: int
    num_partitions: int
    narrow_dependencies: Sequence[NarrowDependencySnapshot]
    shuffle_dependencies: Sequence[ShuffleDependencySnapshot]
    cache_id: int | None
    is_barrier: bool
    preferred_locations: Sequence[Sequence[str]] | None
    call_sites: Sequence[str]
    program_node: ProgramNode
    # The objects whose finalizers release the storage that this node uses.
    references: Sequence[object]

    def __repr__(self) -> str:
        # The default would print every path through the graph.
        return f"PlanNode({self.id})"

    @property
    def has_preferred_locations(self) -> bool:
        return self.preferred_locations is not None

    def get_preferred_locations(self, partition: int) -> Sequence[str]:
        return self.preferred_locations[partition] if self.preferred_locations else ()

    def get_task_code(self) -> bytes:
        """Return the encoded `StageProgram` that computes a partition of this node."""
        nodes = cast("Iterator[PlanNode]", walk_lineage([self], across_shuffles=False))
        return encode_program(StageProgram(self.id, {node.id: node.program_node for node in nodes}))


class NarrowDependencySnapshot(Struct, frozen=True, eq=False):
    """A dependency on the parent that has `parent_index` among a node's narrow parents."""

    parent: PlanNode
    parent_index: int
    partition_mapping: PartitionMapping | None

    @property
    def is_one_to_one(self) -> bool:
        return self.partition_mapping is None

    def get_parent_partitions(self, partition: int) -> Sequence[int]:
        if self.partition_mapping is None:
            return (partition,)
        inputs = self.partition_mapping.get_inputs(partition)
        return [parent_partition for index, parent_partition in inputs if index == self.parent_index]


class ShuffleDependencySnapshot(Struct, frozen=True, eq=False):
    """The snapshot of one `ShuffleEdge`."""

    shuffle_id: int
    parent: PlanNode
    num_reducers: int
    name: str
    read_ranges: Sequence[ReadRange] | None

    def get_task_code(self) -> bytes:
        return self.parent.get_task_code()
