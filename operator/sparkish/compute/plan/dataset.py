"""The plan: the graph of datasets that a program builds, and that `persist` and `checkpoint` modify.

Jobs never read this graph. Each job takes a snapshot of it, which later modifications do not affect.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sparkish.compute.plan.partition_mapping import PartitionMapping
from sparkish.compute.plan.program import ProgramNode
from sparkish.compute.plan.snapshot import NarrowDependencySnapshot, PlanNode, ShuffleDependencySnapshot
from sparkish.model.lineage import ReadRange

# A dataset that would nest more iterators than this is materialized, which bounds a task's stack depth.
_MAX_NESTING_DEPTH = 100

_dataset_ids = itertools.count()
_shuffle_ids = itertools.count()
_cache_ids = itertools.count()

# Held to modify a dataset, and from taking a snapshot until its job is posted. The scheduler therefore
# receives the release of a cache after every job whose snapshot refers to it. No user code runs under this
# lock.
PLAN_LOCK = threading.RLock()


class ComputeFunction(NamedTuple):
    """A pickled function of `(task, partition, *input_openers)` that returns the partition's rows.

    It corresponds to `RDD.compute` in Spark.
    """

    # The pickle, or the name of the blob that contains it.
    code: bytes | str
    # True if a worker's tasks may share one unpickled copy, even a mutable one.
    is_shared: bool
    # The blobs and broadcasts that `code` refers to, which must live as long as it does.
    references: Sequence[object]
    # The number of iterators that the function wraps around its input.
    nesting_depth: int = 1


class Cache:
    """Identifies the blocks of one `persist` call. Executors never evict the blocks of a pinned cache.

    Only `Dataset.pin_cache` writes `is_pinned`.
    """

    def __init__(self, release: Callable[[int], None]) -> None:
        """`release` is called once with the id: by `self.release()`, or when this object is collected."""
        self.id = next(_cache_ids)
        self.is_pinned = False
        self.release = weakref.finalize(self, release, self.id)
        self.release.atexit = False


class Dataset:
    """A node of the plan: a number of partitions, their compute function, and their dependencies.

    An RDD has one dataset once it is planned, and a chain of narrow operations is a single dataset. The RDD
    writes `name`. All other fields are written only by the methods of this class, under `PLAN_LOCK`.

    Invariant: if a dataset has a memoized snapshot, so do all of its ancestors, and all are current.
    """

    def __init__(
        self,
        name: str,
        num_partitions: int,
        compute_function: ComputeFunction,
        *,
        parents: Sequence[Dataset] = (),
        partition_mapping: PartitionMapping | None = None,
        shuffle: ShuffleEdge | None = None,
        read_ranges: Sequence[ReadRange] | None = None,
        preferred_locations: Sequence[Sequence[str]] | None = None,
        is_barrier: bool = False,
        call_sites: Sequence[str] = (),
    ) -> None:
        """Without `partition_mapping`, partition p reads partition p of the only parent, if there is one.

        `parents` are the narrow dependencies. `preferred_locations` has node or zone names for each
        partition. `read_ranges` has the blocks of `shuffle` that each reads, if not those of its own reducer.
        `call_sites` are the user's calls that `compute_function` runs, in order.
        """
        self.id = next(_dataset_ids)
        # The id in snapshots. A checkpoint changes it, since it replaces the lineage that the id stood for.
        self._node_id = self.id
        self.name = name
        self.num_partitions = num_partitions
        self.compute_function = compute_function
        self.parents = parents
        self.partition_mapping = partition_mapping
        self.shuffle_dependencies = [shuffle] if shuffle else []
        self.read_ranges = read_ranges
        self.preferred_locations = (
            preferred_locations if preferred_locations and any(preferred_locations) else None
        )
        self.is_barrier = is_barrier
        self.call_sites = call_sites
        # Whether computing a partition runs a barrier function, which cannot be done for one partition alone.
        self.follows_barrier = is_barrier
        self.cache: Cache | None = None
        self.checkpoint_path: str | None = None
        self.is_checkpointed = False
        nesting_depth: int = compute_function.nesting_depth
        for parent in parents:
            nesting_depth = max(nesting_depth, compute_function.nesting_depth + parent.nesting_depth)
            self.follows_barrier |= parent.follows_barrier
        self.is_materialized = nesting_depth > _MAX_NESTING_DEPTH
        # The number of nested iterators since the nearest shuffle or materialized dataset.
        self.nesting_depth: int = 0 if self.is_materialized else nesting_depth
        self._snapshot: PlanNode | None = None
        # The children whose memoized snapshots contain this one's.
        self._dependents: set[weakref.ref[Dataset]] = set()

    @property
    def is_persisted(self) -> bool:
        return self.cache is not None

    @property
    def all_parents(self) -> list[Dataset]:
        """The narrow parents, followed by the map side of each shuffle."""
        return [*self.parents, *(shuffle.parent for shuffle in self.shuffle_dependencies)]

    def set_cache(self, cache: Cache | None) -> None:
        """Replace the cache with `cache`, and release the previous one if there is one."""
        with PLAN_LOCK:
            self._invalidate_snapshots()
            previous_cache, self.cache = self.cache, cache
            if previous_cache is not None:
                previous_cache.release()

    def pin_cache(self, notify_scheduler: Callable[[int], None]) -> None:
        """Pin the cache if it is not yet pinned, and call `notify_scheduler` with its id."""
        with PLAN_LOCK:
            if self.cache is not None and not self.cache.is_pinned:
                self._invalidate_snapshots()
                self.cache.is_pinned = True
                notify_scheduler(self.cache.id)

    def set_checkpoint_path(self, path: str) -> None:
        """Record that a checkpoint is to be written to `path`. It supersedes a local checkpoint."""
        with PLAN_LOCK:
            self.checkpoint_path, self.is_checkpointed = path, False

    def read_from_checkpoint(self, source: Dataset) -> None:
        """Replace the lineage with that of `source`, which releases ancestors that nothing else uses."""
        with PLAN_LOCK:
            self._invalidate_snapshots()
            self.compute_function = source.compute_function
            self.preferred_locations = source.preferred_locations
            self.partition_mapping = source.partition_mapping
            self.parents, self.shuffle_dependencies = source.parents, source.shuffle_dependencies
            self.read_ranges, self.call_sites = source.read_ranges, source.call_sites
            self.is_barrier = self.follows_barrier = False
            self.nesting_depth, self.is_materialized = source.nesting_depth, source.is_materialized
            self._node_id, self.is_checkpointed = source.id, True

    def take_snapshot(self) -> PlanNode:
        """Return the current snapshot. Only new or modified datasets are visited."""
        with PLAN_LOCK:
            pending = [self]
            while self._snapshot is None:
                dataset, pending_count = pending[-1], len(pending)
                parents = dataset.all_parents if dataset.shuffle_dependencies else dataset.parents
                parent_nodes = []
                for parent in parents:
                    if parent._snapshot is None:
                        pending.append(parent)
                    else:
                        parent_nodes.append(parent._snapshot)
                if len(pending) == pending_count and pending.pop()._snapshot is None:
                    for parent in parents:
                        parent._dependents.add(weakref.ref(dataset, parent._dependents.discard))
                    dataset._snapshot = dataset._build_node(parent_nodes)
            return self._snapshot

    def _build_node(self, parent_nodes: list[PlanNode]) -> PlanNode:
        """Return a new snapshot of this dataset. `parent_nodes` are the snapshots of `all_parents`."""
        function, cache, mapping = self.compute_function, self.cache, self.partition_mapping
        narrow_dependencies, parent_ids, shuffle_dependencies = [], [], []
        for index, node in enumerate(parent_nodes):
            if index < len(self.parents):
                narrow_dependencies.append(NarrowDependencySnapshot(node, index, mapping))
                parent_ids.append(node.id)
            else:
                edge = self.shuffle_dependencies[index - len(self.parents)]
                shuffle_dependencies.append(edge.build_snapshot(node, self.read_ranges))
        cache_id, is_pinned = (cache.id, cache.is_pinned) if cache else (None, False)
        program_node = ProgramNode(
            function.code, function.is_shared, parent_ids, mapping, cache_id, is_pinned, self.is_materialized
        )
        return PlanNode(
            self._node_id,
            self.num_partitions,
            narrow_dependencies,
            shuffle_dependencies,
            cache_id,
            self.is_barrier,
            self.preferred_locations,
            self.call_sites,
            program_node,
            (function.references, cache, self.shuffle_dependencies),
        )

    def _invalidate_snapshots(self) -> None:
        """Discard the memoized snapshots of this dataset and of all its descendants."""
        pending = [self]
        while pending:
            dataset = pending.pop()
            dataset._snapshot = None
            # A collected child removes its own reference, at any moment and on any thread.
            references = dataset._dependents.copy()
            dataset._dependents.clear()
            pending += filter(None, [reference() for reference in references])


def allocate_shuffle_id() -> int:
    return next(_shuffle_ids)


class ShuffleEdge:
    """A shuffle dependency in the plan. The shuffle's files are released when this object is collected.

    The last operation of `parent` writes the shuffle, so the program of `parent` is that of the map stage.
    """

    def __init__(self, shuffle_id: int, parent: Dataset, num_reducers: int, name: str) -> None:
        self.shuffle_id = shuffle_id
        self.parent = parent
        self.num_reducers = num_reducers
        self.name = name

    def build_snapshot(
        self, parent_node: PlanNode, read_ranges: Sequence[ReadRange] | None = None
    ) -> ShuffleDependencySnapshot:
        """`parent_node` is the snapshot of `parent`."""
        return ShuffleDependencySnapshot(
            self.shuffle_id, parent_node, self.num_reducers, self.name, read_ranges
        )
