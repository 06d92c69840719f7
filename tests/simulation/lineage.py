"""Fake RDD graphs that implement the protocols of `sparkish.model.lineage`. They have a shape and no rows."""

import itertools
from dataclasses import dataclass, field

# RDDs, caches and shuffles share one sequence of ids.
allocate_id = itertools.count().__next__


@dataclass(eq=False, repr=False)
class FakeRDD:
    """A `LineageNode`. The `fields` of each transformation are passed to the constructor of its result."""

    num_partitions: int
    narrow_dependencies: tuple = ()
    shuffle_dependencies: tuple = ()
    # For each partition, the names of its preferred hosts or zones.
    preferred_locations: list | None = None
    is_persisted: bool = False
    is_barrier: bool = False
    id: int = field(default_factory=allocate_id)
    cache_id: int | None = None
    is_pinned: bool = False
    call_sites: tuple = ()

    def __post_init__(self):
        if self.is_persisted and self.cache_id is None:
            self.cache_id = self.id

    @property
    def has_preferred_locations(self):
        return self.preferred_locations is not None

    def get_preferred_locations(self, partition):
        return self.preferred_locations[partition]

    def map(self, **fields):
        return self.zip(**fields)

    def zip(self, *others, **fields):
        dependencies = tuple(FakeNarrowDependency(parent) for parent in (self, *others))
        return FakeRDD(self.num_partitions, dependencies, **fields)

    def union(self, other):
        offset = self.num_partitions
        left = FakeNarrowDependency(self, lambda partition: (partition,) if partition < offset else ())
        right = FakeNarrowDependency(
            other, lambda partition: (partition - offset,) if partition >= offset else ()
        )
        return FakeRDD(offset + other.num_partitions, (left, right))

    def coalesce(self, num_partitions):
        dependency = FakeNarrowDependency(
            self, lambda partition: range(partition, self.num_partitions, num_partitions)
        )
        return FakeRDD(num_partitions, (dependency,))

    def shuffle(self, num_reducers=None, *others, **fields):
        """Return an RDD that reads one shuffle of this RDD and one of each of `others`."""
        num_reducers = num_reducers or self.num_partitions
        dependencies = tuple(FakeShuffleDependency(parent, num_reducers) for parent in (self, *others))
        return FakeRDD(num_reducers, (), dependencies, **fields)

    def shuffle_into_ranges(self, num_reducers, read_ranges):
        """Return an RDD with one partition for each of the `read_ranges` of a shuffle of this RDD."""
        return FakeRDD(
            len(read_ranges), (), (FakeShuffleDependency(self, num_reducers, read_ranges=read_ranges),)
        )

    @property
    def shuffle_id(self):
        """The id of the first shuffle that it reads."""
        return self.shuffle_dependencies[0].shuffle_id


@dataclass(eq=False, repr=False)
class FakeNarrowDependency:
    parent: FakeRDD
    # A function from a child partition to its parent partitions, or None for one-to-one.
    partition_mapping: object = None

    @property
    def is_one_to_one(self):
        return self.partition_mapping is None

    def get_parent_partitions(self, partition):
        return self.partition_mapping(partition) if self.partition_mapping else (partition,)


@dataclass(eq=False, repr=False)
class FakeShuffleDependency:
    parent: FakeRDD
    num_reducers: int
    shuffle_id: int = field(default_factory=allocate_id)
    name: str = "shuffle"
    read_ranges: list | None = None

    def get_read_range(self, partition):
        if self.read_ranges is None:
            return range(partition, partition + 1), range(self.parent.num_partitions)
        return self.read_ranges[partition]

    def get_task_code(self):
        return b""


def make_located_rdd(*locations):
    """Return a source RDD with one partition for each of `locations`: a host, a zone or None."""
    return FakeRDD(len(locations), preferred_locations=[[name] if name else [] for name in locations])
