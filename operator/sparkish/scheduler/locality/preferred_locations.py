"""Computes the preferred locations of a stage's tasks, like Spark's `getPreferredLocs`.

A partition prefers the first of these that exists: the executor that caches it, the RDD's own preferred
locations, the location of most of its shuffle input, and then the same for each narrow parent, depth first. A
shuffle of which all partitions read the same blocks has no effect: they would all prefer one host.
"""

from collections.abc import Sequence

from msgspec import Struct

from sparkish.model.lineage import LineageNode, is_broadcast
from sparkish.model.locality import ANY, NO_PREF, NODE_LOCAL, PROCESS_LOCAL, RACK_LOCAL, Locality
from sparkish.scheduler.blocks.cache_tracker import CacheTracker
from sparkish.scheduler.blocks.map_output_tracker import MapOutputTracker
from sparkish.scheduler.cluster_state import ClusterState, Executor

# A reducer prefers the host that stores more than this fraction of its input, or else the rack that does.
# It is above one half, because input that is split evenly between two hosts is no reason to prefer either.
REDUCER_LOCALITY_FRACTION = 0.55


class PreferredLocations(Struct, frozen=True, gc=False):
    """The locations that a task prefers. `hosts` includes the executors' hosts, and `racks` their racks."""

    executor_ids: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    racks: tuple[str, ...] = ()

    def get_locality(self, executor: Executor) -> Locality:
        """Return the locality level that the task has if it runs on `executor`."""
        if executor.id in self.executor_ids:
            return PROCESS_LOCAL
        if executor.host in self.hosts:
            return NODE_LOCAL
        if executor.rack in self.racks:
            return RACK_LOCAL
        return ANY if self.hosts or self.racks else NO_PREF


NO_PREFERENCE = PreferredLocations()


class PreferredLocationFinder:
    """Computes the preferred locations for one task set. Its memo tables are valid only for that set.

    If `map_output_tracker` is None, shuffle input has no effect on the result.
    """

    def __init__(
        self, cluster: ClusterState, cache_tracker: CacheTracker, map_output_tracker: MapOutputTracker | None
    ) -> None:
        self._cluster = cluster
        self._cache_tracker = cache_tracker
        self._map_output_tracker = map_output_tracker
        self._locations_by_names: dict[tuple[str, ...], PreferredLocations] = {}
        self._locations_by_executor: dict[str, PreferredLocations] = {}
        # By node id: the result of `_skip_pass_through_nodes`.
        self._resolved_nodes: dict[int, LineageNode] = {}
        # The reducers that prefer the location of their input, and the total size of that input.
        self._reducer_count = 0
        self._reducer_input_bytes = 0.0

    @property
    def mean_input_bytes(self) -> float | None:
        """The mean input size of the tasks with a preference, or None unless all come from shuffle input."""
        if self._locations_by_names or self._locations_by_executor or not self._reducer_count:
            return None
        return self._reducer_input_bytes / self._reducer_count

    def find_locations(self, root: LineageNode, partitions: Sequence[int]) -> list[PreferredLocations] | None:
        """Return the preferred locations of each of `partitions` of `root`, or None if none has any."""
        root = self._skip_pass_through_nodes(root)
        task_locations = [
            self._find_own_locations(root, partition) or self._find_inherited_locations(root, partition)
            for partition in partitions
        ]
        return None if all(locations is NO_PREFERENCE for locations in task_locations) else task_locations

    def _skip_pass_through_nodes(self, node: LineageNode) -> LineageNode:
        """Return the nearest of `node` and its ancestors that does more than inherit its parent's locations.

        The result is memoized, so that a long chain of maps is walked once and not once per partition.
        """
        skipped_ids = []
        # Python 3.11 specializes a `while True` loop on its first call, but not one with a condition.
        while True:
            dependencies = node.narrow_dependencies
            if node.id in self._resolved_nodes or node.cache_id is not None:
                break
            if node.has_preferred_locations or node.shuffle_dependencies:
                break
            if len(dependencies) != 1 or not dependencies[0].is_one_to_one:
                break
            skipped_ids.append(node.id)
            node = dependencies[0].parent
        resolved_node = self._resolved_nodes.setdefault(node.id, node)
        self._resolved_nodes.update(dict.fromkeys(skipped_ids, resolved_node))
        return resolved_node

    def _find_inherited_locations(self, node: LineageNode, partition: int) -> PreferredLocations:
        """Return the locations of the first narrow ancestor partition that has any, searching depth first."""
        pending: list[tuple[LineageNode, int]] = []
        visited: set[tuple[int, int]] = set()
        while True:
            for dependency in reversed(node.narrow_dependencies):
                parent = dependency.parent
                parent = self._resolved_nodes.get(parent.id) or self._skip_pass_through_nodes(parent)
                for parent_partition in reversed(dependency.get_parent_partitions(partition)):
                    if (parent.id, parent_partition) not in visited:
                        visited.add((parent.id, parent_partition))
                        pending.append((parent, parent_partition))
            if not pending:
                return NO_PREFERENCE
            node, partition = pending.pop()
            if locations := self._find_own_locations(node, partition):
                return locations

    def _find_own_locations(self, node: LineageNode, partition: int) -> PreferredLocations | None:
        """Return the locations from the node's cached block, source data or shuffle input, if it has any."""
        if node.cache_id is not None and (
            executor_id := self._cache_tracker.locate_block(node.cache_id, partition)
        ):
            return self._resolve_executor(executor_id)
        if node.has_preferred_locations and (names := node.get_preferred_locations(partition)):
            return self._resolve_names(tuple(names))
        if self._map_output_tracker and node.shuffle_dependencies:
            return self._find_reducer_locations(self._map_output_tracker, node, partition)
        return None

    def _resolve_executor(self, executor_id: str) -> PreferredLocations:
        if executor_id not in self._locations_by_executor:
            hosts = (self._cluster.executors[executor_id].host,)
            locations = PreferredLocations((executor_id,), hosts, self._get_racks(hosts))
            self._locations_by_executor[executor_id] = locations
        return self._locations_by_executor[executor_id]

    def _resolve_names(self, names: tuple[str, ...]) -> PreferredLocations:
        """Treat each of `names` as a host if the topology has such a host, and otherwise as a rack."""
        if names not in self._locations_by_names:
            known_hosts = self._cluster.rack_by_host
            # While the topology is empty, each name counts as both.
            hosts = tuple(dict.fromkeys(name for name in names if name in known_hosts or not known_hosts))
            named_racks = (name for name in names if name not in known_hosts)
            racks = tuple(dict.fromkeys((*self._get_racks(hosts), *named_racks)))
            self._locations_by_names[names] = PreferredLocations((), hosts, racks)
        return self._locations_by_names[names]

    def _get_racks(self, hosts: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rack for host in hosts if (rack := self._cluster.rack_by_host.get(host))))

    def _find_reducer_locations(
        self, tracker: MapOutputTracker, node: LineageNode, reducer: int
    ) -> PreferredLocations | None:
        """Return the host, or else the rack, with more than `REDUCER_LOCALITY_FRACTION` of the input."""
        executors, rack_by_host = self._cluster.executors, self._cluster.rack_by_host
        bytes_by_executor: dict[str, float] = {}
        for dependency in node.shuffle_dependencies:
            shuffle = tracker.get_or_create_shuffle(dependency)
            ranges = dependency.read_ranges
            if shuffle.missing_count or (ranges is not None and is_broadcast(ranges)):
                continue
            if ranges is None:
                shuffle.block_index.estimate_input_bytes(reducer, bytes_by_executor)
            else:
                shuffle.block_index.estimate_range_bytes(ranges[reducer], bytes_by_executor)
        bytes_by_host: dict[str, float] = {}
        for executor_id, byte_count in bytes_by_executor.items():
            host = executors[executor_id].host
            bytes_by_host[host] = bytes_by_host.get(host, 0) + byte_count
        total_bytes = sum(bytes_by_host.values())
        bytes_by_rack: dict[str | None, float] = {}
        for host, byte_count in bytes_by_host.items():
            rack = rack_by_host[host]
            bytes_by_rack[rack] = bytes_by_rack.get(rack, 0) + byte_count
            if byte_count > REDUCER_LOCALITY_FRACTION * total_bytes:
                return self._record_reducer((host,), rack, total_bytes)
        for rack, byte_count in bytes_by_rack.items():
            if rack and byte_count > REDUCER_LOCALITY_FRACTION * total_bytes:
                return self._record_reducer((), rack, total_bytes)
        return None

    def _record_reducer(
        self, hosts: tuple[str, ...], rack: str | None, input_bytes: float
    ) -> PreferredLocations:
        """Count a reducer toward `mean_input_bytes`, and return its locations."""
        self._reducer_count += 1
        self._reducer_input_bytes += input_bytes
        return PreferredLocations((), hosts, (rack,) if rack else ())
