"""The location of each cached partition."""

from sparkish.model.blocks import CacheBlock


class CacheTracker:
    """Maps cached blocks to executors, and executors to their cached blocks.

    A block has at most one location, so that all tasks read the same rows from it. The two maps are inverses
    of each other and have no empty entries. Only `BlockManagerMaster` calls the methods that change them.
    """

    def __init__(self) -> None:
        # Executor ids by cache id and partition.
        self._locations: dict[int, dict[int, str]] = {}
        self.blocks_by_executor: dict[str, set[CacheBlock]] = {}

    def locate_block(self, cache_id: int, partition: int) -> str | None:
        """Return the id of the executor that stores the block, or None if it is not cached."""
        locations = self._locations.get(cache_id)
        return locations.get(partition) if locations else None

    def count_blocks(self, cache_id: int) -> int:
        return len(self._locations.get(cache_id, ()))

    def list_locations(self, cache_id: int) -> list[str]:
        """Return the sorted ids of the executors that store a block of the cache."""
        return sorted(set(self._locations.get(cache_id, {}).values()))

    def add_block(self, cache_id: int, partition: int, executor_id: str) -> None:
        """Set the block's location to `executor_id`, replacing any previous one."""
        self.remove_block(cache_id, partition)
        self._locations.setdefault(cache_id, {})[partition] = executor_id
        self.blocks_by_executor.setdefault(executor_id, set()).add((cache_id, partition))

    def remove_block(self, cache_id: int, partition: int) -> None:
        executor_id = self.locate_block(cache_id, partition)
        if executor_id is None:
            return
        del self._locations[cache_id][partition]
        if not self._locations[cache_id]:
            del self._locations[cache_id]
        self.blocks_by_executor[executor_id].remove((cache_id, partition))
        if not self.blocks_by_executor[executor_id]:
            del self.blocks_by_executor[executor_id]

    def remove_executor(self, executor_id: str) -> None:
        for block in list(self.blocks_by_executor.get(executor_id, ())):
            self.remove_block(*block)

    def remove_cache(self, cache_id: int) -> None:
        for partition in list(self._locations.get(cache_id, ())):
            self.remove_block(cache_id, partition)
