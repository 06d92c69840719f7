"""The scheduler's view of an RDD graph, and the request that submits a job on it.

A job's graph is an immutable snapshot. It is read on the scheduler's thread, so no member of these protocols
may block or run user code.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

# The local properties that the scheduler reads. The value of `TAGS_PROPERTY` is comma-separated.
POOL_PROPERTY = "spark.scheduler.pool"
GROUP_PROPERTY = "spark.jobGroup.id"
TAGS_PROPERTY = "spark.job.tags"
DESCRIPTION_PROPERTY = "spark.job.description"

# (reducers, map partitions): the blocks of a shuffle that one partition reads.
ReadRange = tuple[range, range]


class LineageNode(Protocol):
    """One RDD in the snapshot."""

    @property
    def id(self) -> int:
        """The same in each snapshot of an RDD, until a checkpoint replaces its lineage."""

    @property
    def num_partitions(self) -> int: ...

    @property
    def narrow_dependencies(self) -> Sequence[NarrowDependency]: ...

    @property
    def shuffle_dependencies(self) -> Sequence[ShuffleDependency]:
        """The shuffles that each partition of this node reads a part of."""

    @property
    def cache_id(self) -> int | None:
        """The id of its cached blocks, or None if it is not persisted. Persisting again assigns a new id."""

    @property
    def is_barrier(self) -> bool: ...

    @property
    def call_sites(self) -> Sequence[str]:
        """The user's calls that this node runs, in order, such as `map at job.py:9`. They can repeat."""

    @property
    def has_preferred_locations(self) -> bool:
        """False if `get_preferred_locations` is empty for every partition."""

    def get_preferred_locations(self, partition: int) -> Sequence[str]:
        """Return the names of the hosts or zones that store this RDD's own input for `partition`."""


class NarrowDependency(Protocol):
    """A dependency on a parent RDD that is computed in the same stage."""

    @property
    def parent(self) -> LineageNode: ...

    @property
    def is_one_to_one(self) -> bool:
        """Whether partition p reads exactly the parent's partition p."""

    def get_parent_partitions(self, partition: int) -> Sequence[int]:
        """Return the parent's partitions that the child's `partition` reads."""


class ShuffleDependency(Protocol):
    """A dependency on the output of a shuffle map stage, which computes `parent`."""

    @property
    def shuffle_id(self) -> int: ...

    @property
    def parent(self) -> LineageNode: ...

    @property
    def num_reducers(self) -> int: ...

    @property
    def read_ranges(self) -> Sequence[ReadRange] | None:
        """The blocks that each partition reads, or None if partition p reads all blocks of reducer p."""

    @property
    def name(self) -> str:
        """The call site that created the shuffle, such as `reduceByKey at count.py:7`."""

    def get_task_code(self) -> bytes:
        """Return the serialized program of the map stage."""


@dataclass(slots=True)
class JobRequest:
    """An action: run the serialized program `code` on `partitions` of `lineage`, which has no duplicates."""

    lineage: LineageNode
    partitions: Sequence[int]
    code: bytes
    name: str
    # The local properties of the submitting thread.
    properties: Mapping[str, str]
    # The node whose checkpoint this job writes, if it writes one.
    checkpoint_node: LineageNode | None = None
    # If set, the job only runs this shuffle's map stage, which computes `lineage`. It has no result stage, so
    # `partitions` and `code` are unused.
    map_stage: ShuffleDependency | None = None
    # As in `JobStarted`.
    query_id: int | None = None
    query_stage_index: int | None = None


def is_broadcast(read_ranges: Sequence[ReadRange]) -> bool:
    """Return whether several partitions read the same blocks, judging by the first and the last of them."""
    return len(read_ranges) > 1 and read_ranges[0] == read_ranges[-1]


def walk_lineage(roots: Iterable[LineageNode], *, across_shuffles: bool) -> Iterator[LineageNode]:
    """Yield each of `roots` and of their ancestors once. Stop at shuffles unless `across_shuffles`."""
    pending = list(roots)
    visited = set(pending)
    while pending:
        node = pending.pop()
        yield node
        dependencies: Sequence[NarrowDependency | ShuffleDependency] = node.narrow_dependencies
        if across_shuffles:
            dependencies = [*dependencies, *node.shuffle_dependencies]
        for dependency in dependencies:
            if dependency.parent not in visited:
                visited.add(dependency.parent)
                pending.append(dependency.parent)
