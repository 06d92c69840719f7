"""Decides which queries may use DuckDB's cache of Parquet footers, which saves 0.1 s per megabyte of them.

DuckDB underestimates the size of that cache several times, has no way to clear it, and takes a file that was
overwritten for the old one if it has the same size and modification time.
"""

import os
import time
from collections.abc import Mapping

# Below this total, the footers of a query are parsed too quickly to be worth the cache's capacity.
_MIN_QUERY_BYTES = 64 << 10
# A parsed footer is about eight times as large as it is in its file.
_CAPACITY_FRACTION = 1 / 256
# On a file system with coarse timestamps, a younger file could change again without a new change time.
_MIN_FILE_AGE_SECONDS = 2


class FooterCachePolicy:
    """Records the version of each file that the cache of one database may contain."""

    def __init__(self) -> None:
        self._versions: dict[str, tuple[int, int]] = {}
        self._byte_count = 0

    def admit_footers(self, bytes_by_path: Mapping[str | None, int], memory_budget: int) -> bool:
        """Return whether a query that reads the footers with the sizes `bytes_by_path` may use the cache."""
        new_bytes = sum(size for path, size in bytes_by_path.items() if path not in self._versions)
        if (
            sum(bytes_by_path.values()) < _MIN_QUERY_BYTES
            or self._byte_count + new_bytes > memory_budget * _CAPACITY_FRACTION
        ):
            return False
        versions = {}
        for path in bytes_by_path:
            if path is None:
                # DuckDB's path for such a file is valid for one task.
                return False
            try:
                status = os.stat(path)
            except OSError:
                return False
            version = versions[path] = status.st_ino, status.st_ctime_ns
            is_young = time.time() - status.st_ctime < _MIN_FILE_AGE_SECONDS
            if is_young or self._versions.get(path, version) != version:
                return False
        self._versions |= versions
        self._byte_count += new_bytes
        return True
