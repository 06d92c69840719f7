"""Random RDD programs over a few integer rows, and their expected results."""

from dataclasses import dataclass, replace
from itertools import product

from tests.simulation.lineage import FakeNarrowDependency, FakeRDD, FakeShuffleDependency, allocate_id


@dataclass
class RDDBehavior:
    """How the simulated executors compute an RDD. The scheduler does not see it."""

    # Its map tasks assign rows to reducers differently on each run.
    is_indeterminate: bool = False
    # Computing its partition 0 always raises.
    always_fails: bool = False


class _ShuffleSnapshot(FakeShuffleDependency):
    def get_task_code(self):
        """Return the snapshot itself, which a simulated executor interprets."""
        return self


class Workload:
    """A random RDD graph, with the mutable plan state that a user program has: persistence and checkpoints.

    Source partitions prefer a random subset of `locations`.
    """

    def __init__(self, rng, locations, *, allow_barriers):
        self._rng = rng
        self._locations = locations
        self._allow_barriers = allow_barriers
        self._indeterminate_probability = rng.choice((0, 0.15, 0.5))
        # By RDD, for every RDD of the graph.
        self.behaviors = {}
        # The RDDs that the program may run a job on, persist or checkpoint, oldest first.
        self.rdds = []
        self._rdds_by_snapshot_node = {}
        # By RDD: the id of the node that replaced its lineage.
        self._checkpoint_node_ids = {}
        # By that id: the rows of each partition, or None for a local checkpoint.
        self.checkpoint_rows = {}
        self._add_rdd(self._generate_source())
        for _ in range(rng.randint(1, 7)):
            self._add_rdd(self._generate_transformation())

    def _generate_source(self):
        rng = self._rng
        num_partitions = rng.choice((0, 1, 2, 2, 3, 3, 4, 5, 14, 30))
        locations = [rng.sample(self._locations, rng.randint(0, 2)) for _ in range(num_partitions)]
        return FakeRDD(num_partitions, preferred_locations=locations if rng.random() < 0.5 else None)

    def _generate_transformation(self):
        rng = self._rng
        parent, other = rng.choice(self.rdds[-2:]), rng.choice(self.rdds)
        kind = rng.choice(
            ("shuffle", "shuffle", "shuffle", "join", "map", "union", "zip", "coalesce", "barrier", "ranges")
        )
        if kind == "join":
            return parent.shuffle(rng.randint(1, 4), other)
        if kind == "ranges":
            # Two reducers are merged, and the third is split by map partition.
            maps = range(parent.num_partitions)
            middle = rng.randint(0, len(maps))
            ranges = [(range(2), maps), (range(2, 3), maps[:middle]), (range(2, 3), maps[middle:])]
            return parent.shuffle_into_ranges(3, ranges)
        if kind == "map":
            return parent.map()
        if kind == "union":
            return parent.union(self._add_rdd(self._generate_source()) if other is parent else other)
        if kind == "zip" and parent.num_partitions == other.num_partitions:
            return parent.zip(other)
        if kind == "coalesce" and parent.num_partitions > 2:
            return parent.coalesce(2)
        if kind == "barrier" and self._allow_barriers:
            barrier_rdd = self._add_rdd(parent.shuffle(2, is_barrier=True), is_internal=True)
            return barrier_rdd.shuffle(rng.randint(1, 3))
        return parent.shuffle(rng.randint(1, 4) if rng.random() < 0.97 else 21)

    def _add_rdd(self, rdd, is_internal=False):
        """Give `rdd` a random behavior and return it. The program never uses an internal RDD directly."""
        rng = self._rng
        self.behaviors[rdd] = RDDBehavior(
            rng.random() < self._indeterminate_probability, rng.random() < 0.005
        )
        if not is_internal:
            if rng.random() < 0.3:
                self.persist_rdd(rdd)
            self.rdds.append(rdd)
        return rdd

    def persist_rdd(self, rdd):
        rdd.cache_id = allocate_id()

    def is_checkpointed(self, rdd):
        return rdd in self._checkpoint_node_ids

    def truncate_lineage(self, rdd, rows_by_partition):
        node_id = self._checkpoint_node_ids[rdd] = allocate_id()
        self.checkpoint_rows[node_id] = rows_by_partition

    def take_snapshot(self, rdd, nodes_by_rdd=None):
        """Return a copy of the lineage of `rdd` that later plan changes do not affect."""
        nodes_by_rdd = {} if nodes_by_rdd is None else nodes_by_rdd

        def copy_dependencies(dependency_class, dependencies):
            return tuple(
                dependency_class(
                    **vars(dependency) | {"parent": self.take_snapshot(dependency.parent, nodes_by_rdd)}
                )
                for dependency in dependencies
            )

        if rdd not in nodes_by_rdd:
            if self.is_checkpointed(rdd):
                node = FakeRDD(rdd.num_partitions, id=self._checkpoint_node_ids[rdd])
                node.cache_id, node.is_pinned = rdd.cache_id, rdd.is_pinned
            else:
                node = replace(
                    rdd,
                    narrow_dependencies=copy_dependencies(FakeNarrowDependency, rdd.narrow_dependencies),
                    shuffle_dependencies=copy_dependencies(_ShuffleSnapshot, rdd.shuffle_dependencies),
                )
            nodes_by_rdd[rdd], self._rdds_by_snapshot_node[node] = node, rdd
        return nodes_by_rdd[rdd]

    def get_behavior(self, snapshot_node):
        return self.behaviors[self._rdds_by_snapshot_node[snapshot_node]]

    def list_lineage_behaviors(self, rdd):
        """Return the behaviors of `rdd` and of all its ancestors."""
        visited_rdds, pending_rdds = {rdd}, [rdd]
        while pending_rdds:
            child = pending_rdds.pop()
            dependencies = (*child.narrow_dependencies, *child.shuffle_dependencies)
            new_parents = {dependency.parent for dependency in dependencies} - visited_rdds
            visited_rdds |= new_parents
            pending_rdds += new_parents
        return [self.behaviors[ancestor] for ancestor in visited_rdds]


def generate_source_rows(rdd, partition):
    """Return two rows that are unique to `partition` if `rdd` is a source, and otherwise none."""
    if rdd.narrow_dependencies or rdd.shuffle_dependencies:
        return []
    return [partition * 2, partition * 2 + 1]


def partition_rows(rows, num_reducers, offset=0):
    """Return `rows` by reducer, in reducer order. A different `offset` gives a different assignment."""
    rows_by_reducer = {}
    for row in rows:
        rows_by_reducer.setdefault((row + offset) % num_reducers, []).append(row)
    return dict(sorted(rows_by_reducer.items()))


def compute_expected_rows(rdd, memo):
    """Return the rows of each partition of `rdd`. If it is indeterminate, only their union is exact."""
    if rdd not in memo:
        partitions = [generate_source_rows(rdd, partition) for partition in range(rdd.num_partitions)]
        for dependency in rdd.narrow_dependencies:
            parent_partitions = compute_expected_rows(dependency.parent, memo)
            for partition, rows in enumerate(partitions):
                for parent_partition in dependency.get_parent_partitions(partition):
                    rows += parent_partitions[parent_partition]
        for dependency in rdd.shuffle_dependencies:
            map_rows = compute_expected_rows(dependency.parent, memo)
            blocks = [partition_rows(rows, dependency.num_reducers) for rows in map_rows]
            for partition, rows in enumerate(partitions):
                for reducer, map_partition in product(*dependency.get_read_range(partition)):
                    rows += blocks[map_partition].get(reducer, [])
        memo[rdd] = partitions
    return memo[rdd]
