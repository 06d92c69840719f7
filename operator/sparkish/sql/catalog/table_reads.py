"""Remembers which table each source reads, so that the cache can be searched by table."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from sparkish.sql.functions.casts.char_padding import find_padded_scan
from sparkish.sql.logical.plan import LogicalPlan, Scan
from sparkish.sql.logical.source import DataSource
from sparkish.sql.logical.traversal import walk_plans

if TYPE_CHECKING:
    from sparkish.sql.planner.cache import CacheManager
    from sparkish.sql.tables.table import Table


class _Read(NamedTuple):
    table_key: str
    # The full name. It is None if the source has options or a version of its own.
    name: tuple[str, ...] | None


class TableReads:
    """The sessions of a context share this, as they share `cache`."""

    def __init__(self, cache: CacheManager) -> None:
        self._cache = cache
        self._lock = threading.Lock()
        self._reads = WeakKeyDictionary[DataSource, _Read]()

    def add_source(self, source: DataSource, table: Table, name: tuple[str, ...] | None) -> None:
        with self._lock:
            self._reads[source] = _Read(_get_table_key(table), name)

    def find_cached_scan(self, table: Table, name: tuple[str, ...]) -> LogicalPlan | None:
        """Return the cached plan that reads all of `table` as `name`, with its present columns."""
        expected = _Read(_get_table_key(table), name)
        for plan in self._cache.list_plans():
            scan = find_padded_scan(plan)
            if scan and self._find_read(scan) == expected and scan.source.schema == table.definition.schema:
                return plan
        return None

    def list_cached_plans(self, table: Table) -> list[LogicalPlan]:
        """Return the cached plans that read `table`."""
        key = _get_table_key(table)
        return [
            plan
            for plan in self._cache.list_plans()
            if any(read and read.table_key == key for read in map(self._find_read, walk_plans(plan)))
        ]

    def _find_read(self, plan: LogicalPlan) -> _Read | None:
        with self._lock:
            return self._reads.get(plan.source) if isinstance(plan, Scan) else None


def _get_table_key(table: Table) -> str:
    """Return what is equal for the name and the path of one table."""
    return table.definition.location or table.name
