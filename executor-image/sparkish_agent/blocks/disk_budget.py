"""Decides how much of the scratch disk an executor's blocks may fill before cached ones are evicted."""

import math
import os
from collections.abc import Callable, Collection

from sparkish.usage.scratch import iterate_file_sizes

# Free fraction of the file system and of the executor's limit. The kubelet evicts pods below 10 to 15% free.
_HEADROOM_FRACTION = 0.2
# On a disk that other data has nearly filled, blocks may still take this fraction of what is left.
_MIN_USABLE_FRACTION = 0.5
# Measuring the other files blocks the agent, so it may take only this fraction of the time.
_MAX_SCAN_TIME_FRACTION = 0.02
_MIN_SCAN_INTERVAL_SECONDS = 1.0


class DiskBudget:
    """Compares disk usage with the free space of the file system at `root`, and with `limit_bytes`.

    The limit covers all files under `root`. The caller counts those in `managed_directories`, and this class
    scans the others periodically.
    """

    def __init__(
        self,
        root: str,
        managed_directories: Collection[str],
        limit_bytes: int | None,
        clock: Callable[[], float],
    ) -> None:
        self._root = root
        self._managed_directories = tuple(managed_directories)
        self._limit_bytes = limit_bytes
        self._clock = clock
        self._other_bytes = 0
        self._next_scan_time = -math.inf

    def compute_shortfall(self, used_bytes: int, unwritten_bytes: int, deleting_bytes: int) -> float:
        """Return how many bytes must be freed. The result is zero or negative if the usage fits.

        `used_bytes` includes `unwritten_bytes`, which are reserved. `deleting_bytes` will be free soon.
        """
        status = os.statvfs(self._root)
        # A file system without a size, such as ramfs, reports zero blocks.
        total_bytes = status.f_blocks * status.f_frsize or math.inf
        shortfall = -math.inf
        if status.f_blocks:
            free_bytes = status.f_bavail * status.f_frsize + deleting_bytes - unwritten_bytes
            headroom = min(
                _HEADROOM_FRACTION * total_bytes, (1 - _MIN_USABLE_FRACTION) * (free_bytes + used_bytes)
            )
            shortfall = headroom - free_bytes
        # A limit near the size of the file system, as a pod without a limit reports, is never reached first.
        if self._limit_bytes is not None and self._limit_bytes < (1 - _HEADROOM_FRACTION) * total_bytes:
            capacity = (1 - _HEADROOM_FRACTION) * self._limit_bytes - self._get_other_bytes()
            shortfall = max(shortfall, used_bytes - capacity)
        return shortfall

    def _get_other_bytes(self) -> int:
        """Return the size of added files, installed packages and the temporary files of user code."""
        if (start_time := self._clock()) >= self._next_scan_time:
            self._other_bytes = sum(iterate_file_sizes(self._root, self._managed_directories))
            now = self._clock()
            self._next_scan_time = now + max(
                _MIN_SCAN_INTERVAL_SECONDS, (now - start_time) / _MAX_SCAN_TIME_FRACTION
            )
        return self._other_bytes
