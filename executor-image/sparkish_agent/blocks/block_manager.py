"""The owner of an executor's blocks: files in its scratch directory, which the page cache keeps in memory."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct, field

from sparkish.model.blocks import CacheBlock
from sparkish.wire.agent_config import AgentConfig
from sparkish.wire.block_protocol import format_group_name, parse_block_name
from sparkish_agent.blocks.disk_budget import DiskBudget

# Runs the first function on another thread, and then the second on the caller's.
RunInBackground = Callable[[Callable[[], object], Callable[[], None]], None]


class _BlockGroup(Struct):
    """The blocks of one cache, shuffle or blob."""

    # By block name, oldest first.
    sizes: dict[str, int] = field(default_factory=dict)
    total_bytes: int = 0


class _PendingBlock(Struct):
    """A complete temporary file that awaits the driver's decision."""

    temp_name: str
    size: int


class _Reservation(NamedTuple):
    """The space of one owner: what it has written, and what it may still write."""

    used_bytes: int
    unwritten_bytes: int


class BlockManager:
    """Publishes, counts, evicts and deletes blocks. It runs on the agent's event loop.

    Workers and download threads write temporary files named `{owner}.{suffix}`, and reserve space under
    that owner. They read published blocks directly: an open file survives its eviction.

    Invariants:

    - Only this class changes the blocks directory, and only complete files enter it.
    - A cached block is published only after the driver has accepted it. Each accepted block that is
      evicted or cannot be published is reported to the driver.
    - Only blocks of unpinned caches are evicted, from the least recently used cache first. A cache never
      evicts its own blocks, or a repeated scan of a cache larger than the disk would find none of them.
    """

    def __init__(
        self,
        config: AgentConfig,
        budget: DiskBudget,
        report_evictions: Callable[[list[CacheBlock]], None],
        run_in_background: RunInBackground,
    ) -> None:
        self._directory = config.blocks_directory
        self._temp_directory = config.temp_directory
        self._budget = budget
        self._report_evictions = report_evictions
        self._run_in_background = run_in_background
        self._groups: dict[str, _BlockGroup] = {}
        # The groups of unpinned caches, least recently used first.
        self._evictable_groups: dict[str, _BlockGroup] = {}
        # Cached blocks that wait for the driver's decision, by ticket and block name.
        self._pending_blocks: defaultdict[str, dict[str, _PendingBlock]] = defaultdict(dict)
        # By owner.
        self.reservations: dict[str, _Reservation] = {}
        # The size of the published and pending blocks.
        self.stored_bytes = 0
        # The size of the groups that are being deleted in the background.
        self._deleting_bytes = 0
        self._trash_ids = itertools.count()
        self._peak_disk_bytes = 0

    def pop_peak_disk_bytes(self) -> int:
        """Return the peak size of blocks and temporary files since the last call, on any thread."""
        peak_bytes, self._peak_disk_bytes = self._peak_disk_bytes, 0
        return max(peak_bytes, self._get_disk_bytes())

    def _get_disk_bytes(self) -> int:
        written_bytes = sum(reservation.used_bytes for reservation in list(self.reservations.values()))
        return self.stored_bytes + self._deleting_bytes + written_bytes

    def has_block(self, name: str) -> bool:
        group = self._groups.get(_get_group_name(name))
        return group is not None and name in group.sizes

    def reserve_space(
        self, owner: str, used_bytes: int, requested_bytes: int, cache_id: int | None = None
    ) -> bool:
        """Record that `owner` has written `used_bytes` and will write `requested_bytes`, and evict to fit.

        Return False if there is no space. That happens only for an evictable block, which passes `cache_id`.
        """
        self.reservations[owner] = _Reservation(used_bytes, requested_bytes)
        if self.evict_to_fit(cache_id):
            return True
        self.reservations[owner] = _Reservation(used_bytes, 0)
        return False

    def release_space(self, owner: str) -> None:
        self.reservations.pop(owner, None)

    def delete_temp_files(self, owner: str) -> None:
        """Delete the files and reservation of `owner`, except blocks that await the driver's decision."""
        self.release_space(owner)
        pending_names = {
            block.temp_name for blocks in self._pending_blocks.values() for block in blocks.values()
        }
        with suppress(FileNotFoundError):  # The scratch directory was removed, which tasks will report.
            for temp_name in os.listdir(self._temp_directory):
                if temp_name.startswith(f"{owner}.") and temp_name not in pending_names:
                    _delete_file(f"{self._temp_directory}/{temp_name}")

    def publish_block(self, name: str, temp_name: str) -> None:
        """Publish `temp_name` as the shuffle file or blob `name`. Being immutable, they need no decision."""
        self._move_into_group(name, temp_name, self._claim_temp_file(temp_name), is_evictable=False)
        self.evict_to_fit()

    def stage_cached_block(self, ticket: str, name: str, temp_name: str) -> None:
        """Hold `temp_name` as the pending block `name`, until `resolve_ticket` is called for `ticket`."""
        block = _PendingBlock(temp_name, self._claim_temp_file(temp_name))
        self._pending_blocks[ticket][name] = block
        self.stored_bytes += block.size

    def resolve_ticket(
        self, ticket: str, accepted_names: Collection[str], pinned_cache_ids: Collection[int] = ()
    ) -> None:
        """Publish the ticket's blocks that are in `accepted_names`, and discard the others."""
        blocks, accepted_set = self._pending_blocks.pop(ticket, {}), set(accepted_names)
        for name, block in blocks.items():
            self.stored_bytes -= block.size
            if name in accepted_set:
                is_pinned = parse_block_name(name)[0] in pinned_cache_ids
                with suppress(OSError):  # The block is then absent, and is reported below.
                    self._move_into_group(name, block.temp_name, block.size, is_evictable=not is_pinned)
                    continue
            _delete_file(f"{self._temp_directory}/{block.temp_name}")
        self._report_absent_blocks(sorted(accepted_set.union(blocks)))
        self.evict_to_fit()

    def pin_cache(self, cache_id: int) -> None:
        """Exempt the published blocks of `cache_id` from eviction."""
        self._evictable_groups.pop(format_group_name("cache", cache_id), None)

    def record_cache_use(self, cache_ids: Iterable[int]) -> None:
        """Mark `cache_ids` as the most recently used caches."""
        for cache_id in cache_ids:
            group_name = format_group_name("cache", cache_id)
            if group_name in self._evictable_groups:
                self._evictable_groups[group_name] = self._evictable_groups.pop(group_name)

    def evict_to_fit(self, cache_id: int | None = None) -> bool:
        """Evict until the usage fits the budget, or nothing evictable is left.

        With `cache_id`, exclude that cache. If the others are not enough, evict nothing and return False.
        """
        # Every growth is followed by this call.
        self._peak_disk_bytes = max(self._peak_disk_bytes, self._get_disk_bytes())
        if cache_id is None and not self._evictable_groups:
            return True
        unwritten_bytes = sum(reservation.unwritten_bytes for reservation in self.reservations.values())
        used_bytes = self.stored_bytes + sum(map(sum, self.reservations.values()))
        shortfall = self._budget.compute_shortfall(used_bytes, unwritten_bytes, self._deleting_bytes)
        if shortfall <= 0:
            return True
        excluded_group_name = None if cache_id is None else format_group_name("cache", cache_id)
        groups = [group for name, group in self._evictable_groups.items() if name != excluded_group_name]
        if cache_id is not None and sum(group.total_bytes for group in groups) < shortfall:
            return False
        evicted_names = []
        for name, size in itertools.chain.from_iterable(group.sizes.items() for group in groups):
            evicted_names.append(name)
            shortfall -= size
            if shortfall <= 0:
                break
        self.delete_blocks(evicted_names)
        self._report_absent_blocks(evicted_names)
        return True

    def delete_blocks(self, names: Iterable[str]) -> None:
        for name in names:
            if self.has_block(name):
                group_name = _get_group_name(name)
                group = self._groups[group_name]
                size = group.sizes.pop(name)
                group.total_bytes -= size
                self.stored_bytes -= size
                _delete_file(f"{self._directory}/{name}")
                if not group.sizes:
                    self.delete_group(group_name)

    def delete_group(self, group_name: str) -> None:
        """Hide the group's blocks at once, and delete their files in the background."""
        group = self._groups.pop(group_name, None)
        if group is None:
            return
        self._evictable_groups.pop(group_name, None)
        self.stored_bytes -= group.total_bytes
        trash_path = f"{self._temp_directory}/trash-{next(self._trash_ids)}"
        try:
            os.rename(f"{self._directory}/{group_name}", trash_path)
        except FileNotFoundError:
            return

        def finish_deletion() -> None:
            self._deleting_bytes -= group.total_bytes

        self._deleting_bytes += group.total_bytes
        self._run_in_background(partial(_delete_directory, trash_path), finish_deletion)

    def _claim_temp_file(self, temp_name: str) -> int:
        """Return the file's size on disk, and remove that from its owner's reservation."""
        status = os.lstat(f"{self._temp_directory}/{temp_name}")
        owner = temp_name.rpartition(".")[0]
        if reservation := self.reservations.get(owner):
            remaining_bytes = max(0, sum(reservation) - status.st_size)
            unwritten_bytes = min(reservation.unwritten_bytes, remaining_bytes)
            self.reservations[owner] = _Reservation(remaining_bytes - unwritten_bytes, unwritten_bytes)
        return max(status.st_size, status.st_blocks * 512)

    def _move_into_group(self, name: str, temp_name: str, size: int, *, is_evictable: bool) -> None:
        group_name = _get_group_name(name)
        source, target = f"{self._temp_directory}/{temp_name}", f"{self._directory}/{name}"
        try:
            os.rename(source, target)
        except FileNotFoundError:
            os.mkdir(f"{self._directory}/{group_name}")
            os.rename(source, target)
        group = self._groups.setdefault(group_name, _BlockGroup())
        added_bytes = size - group.sizes.get(name, 0)
        group.sizes[name] = size
        group.total_bytes += added_bytes
        self.stored_bytes += added_bytes
        if is_evictable:
            self._evictable_groups[group_name] = group

    def _report_absent_blocks(self, names: Iterable[str]) -> None:
        """Report those of `names` that are neither published nor pending as evicted.

        A block with a pending copy is reported when that is resolved. A report sent now would reach the
        driver after the copy's commit, and unregister that copy.
        """
        tickets: Collection[Mapping[str, _PendingBlock]] = self._pending_blocks.values()
        absent_blocks = [
            parse_block_name(name)
            for name in names
            if not self.has_block(name) and not any(name in blocks for blocks in tickets)
        ]
        if absent_blocks:
            self._report_evictions(absent_blocks)


def _get_group_name(block_name: str) -> str:
    return block_name.partition("/")[0]


def _delete_directory(path: str) -> None:
    # Imported late: it loads compression libraries, which would slow each executor's start.
    import shutil

    shutil.rmtree(path, ignore_errors=True)


def _delete_file(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
