"""Finds a stage's inputs by walking its lineage up to the shuffles and the fully cached RDDs."""

from collections.abc import Collection

from sparkish.model.blocks import StorageKey
from sparkish.model.lineage import LineageNode, ShuffleDependency
from sparkish.scheduler.blocks.block_manager_master import StorageRead
from sparkish.scheduler.blocks.cache_tracker import CacheTracker

_MAX_CALL_SITES = 32


class StageInputs:
    """What the stage that computes `root` reads, given the blocks that are cached now. It is immutable.

    `required_shuffle_ids` names shuffles to include even if they are upstream of a fully cached RDD.
    """

    __slots__ = (
        "barrier_output_keys",
        "barrier_partition_counts",
        "computed_node_ids",
        "has_preferred_locations",
        "reads",
        "shuffles",
    )

    def __init__(
        self, root: LineageNode, cache_tracker: CacheTracker, required_shuffle_ids: Collection[int] = ()
    ) -> None:
        # By shuffle id.
        self.shuffles: dict[int, ShuffleDependency] = {}
        # Each shuffle and cache that it reads, with the nearest cache downstream of it within the stage.
        self.reads: list[StorageRead] = []
        # For each barrier RDD in the stage: its partition count, and the cache that its rows go into.
        self.barrier_partition_counts: list[int] = []
        self.barrier_output_keys: list[StorageKey | None] = []
        # Whether a source RDD or a cached block gives some task a preferred location.
        self.has_preferred_locations = False
        # The nodes that the stage computes, which excludes those that are fully cached, and their ancestors.
        self.computed_node_ids: set[int] = set()
        self._walk_lineage(root, cache_tracker)
        if required_shuffle_ids:
            uncached_inputs = StageInputs(root, CacheTracker())
            self.reads, self.computed_node_ids = uncached_inputs.reads, uncached_inputs.computed_node_ids
            for shuffle_id, dependency in uncached_inputs.shuffles.items():
                if shuffle_id in required_shuffle_ids:
                    self.shuffles[shuffle_id] = dependency

    def list_call_sites(self, root: LineageNode) -> list[str]:
        """Return the distinct calls that the stage runs, from its input to its output.

        Beyond `_MAX_CALL_SITES`, one entry with their count replaces those in the middle.
        """
        call_sites: list[str] = []
        # A post-order traversal. The flag is true once the node's parents have been listed.
        pending, unvisited_ids = [(root, False)], self.computed_node_ids.copy()
        while pending:
            node, are_parents_listed = pending.pop()
            if are_parents_listed:
                call_sites += node.call_sites
            elif node.id in unvisited_ids:
                unvisited_ids.remove(node.id)
                pending.append((node, True))
                pending += [(dependency.parent, False) for dependency in reversed(node.narrow_dependencies)]
        call_sites = list(dict.fromkeys(call_sites))
        if (omitted_count := len(call_sites) - _MAX_CALL_SITES) > 1:
            call_sites[_MAX_CALL_SITES // 2 : -_MAX_CALL_SITES // 2] = [f"... {omitted_count:,} more calls"]
        return call_sites

    def _walk_lineage(self, root: LineageNode, cache_tracker: CacheTracker) -> None:
        # Each node is paired with the cache that its rows go into, or None for the stage's own output.
        pending: list[tuple[LineageNode, StorageKey | None]] = [(root, None)]
        visited: set[tuple[int, StorageKey | None]] = set()
        while pending:
            node, output_key = pending.pop()
            if (cache_id := node.cache_id) is not None:
                self.reads.append((("cache", cache_id), output_key))
                output_key = ("cache", cache_id)
                block_count = cache_tracker.count_blocks(cache_id)
                self.has_preferred_locations = self.has_preferred_locations or block_count > 0
                if block_count == node.num_partitions or (node.id, output_key) in visited:
                    continue
                visited.add((node.id, output_key))
            self.has_preferred_locations = self.has_preferred_locations or node.has_preferred_locations
            self.computed_node_ids.add(node.id)
            if node.is_barrier:
                self.barrier_partition_counts.append(node.num_partitions)
                self.barrier_output_keys.append(output_key)
            for shuffle in node.shuffle_dependencies:
                self.shuffles[shuffle.shuffle_id] = shuffle
                self.reads.append((("shuffle", shuffle.shuffle_id), output_key))
            for dependency in reversed(node.narrow_dependencies):
                parent = dependency.parent
                if (parent.id, output_key) not in visited:
                    visited.add((parent.id, output_key))
                    pending.append((parent, output_key))
