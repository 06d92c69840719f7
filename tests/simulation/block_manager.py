"""The block manager of a simulated executor. It follows the real protocol, with lists of rows as blocks."""


class SimulatedBlockManager:
    """Stores one executor's blocks, and calls `report_evictions` with the cached blocks that it drops."""

    def __init__(self, report_evictions):
        self._report_evictions = report_evictions
        # By (shuffle id, task id).
        self.map_outputs = {}
        # By (cache id, partition).
        self.cached_blocks = {}
        # By ticket: the cached blocks that the driver has not yet accepted or rejected.
        self.pending_blocks = {}
        self._pinned_cache_ids = set()

    def find_rows(self, block):
        """Return the rows of a cached `block`, or None. A pending block counts, since real readers retry."""
        return next((blocks[block] for blocks in self._list_cache_stores() if block in blocks), None)

    def has_cache(self, cache_id):
        return any(block[0] == cache_id for blocks in self._list_cache_stores() for block in blocks)

    def add_map_output(self, file, rows):
        self.map_outputs[file] = rows

    def add_pending_blocks(self, ticket, rows_by_block):
        self.pending_blocks[ticket] = rows_by_block

    def pin_cache(self, cache_id):
        self._pinned_cache_ids.add(cache_id)

    def resolve_ticket(self, ticket, accepted_blocks, pinned_cache_ids):
        """Publish the `accepted_blocks` among the pending blocks of `ticket`, and discard the rest."""
        self._pinned_cache_ids.update(pinned_cache_ids if accepted_blocks else ())
        blocks = self.pending_blocks.pop(ticket, {})
        self.cached_blocks |= {block: rows for block, rows in blocks.items() if block in accepted_blocks}
        self._report_absent_blocks({*accepted_blocks, *blocks})

    def evict_random_blocks(self, rng):
        evicted_blocks = [
            block
            for block in self.cached_blocks
            if block[0] not in self._pinned_cache_ids and rng.random() < 0.6
        ]
        self.delete_blocks("cache", evicted_blocks)
        self._report_absent_blocks(evicted_blocks)

    def delete_blocks(self, kind, blocks):
        for block in blocks:
            self._get_store(kind).pop(block, None)

    def delete_storage(self, kind, storage_id):
        self.delete_blocks(kind, [block for block in self._get_store(kind) if block[0] == storage_id])

    def _get_store(self, kind):
        return self.cached_blocks if kind == "cache" else self.map_outputs

    def _list_cache_stores(self):
        return [self.cached_blocks, *self.pending_blocks.values()]

    def _report_absent_blocks(self, blocks):
        if absent_blocks := sorted(block for block in blocks if self.find_rows(block) is None):
            self._report_evictions(absent_blocks)
