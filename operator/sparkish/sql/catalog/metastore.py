"""The records of the session catalog, which the sessions of a context share and keep in memory."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from sparkish.sql.syntax.table_definition import TableDefinition

if TYPE_CHECKING:
    from sparkish.sql.catalog.views import View

CATALOG_NAME = "spark_catalog"
DEFAULT_DATABASE = "default"
GLOBAL_DATABASE = "global_temp"


class TableRecord(msgspec.Struct, frozen=True, kw_only=True):
    """Of a table with a provider, `definition` has only the provider, the location and the options."""

    definition: TableDefinition
    is_managed: bool
    # By name, such as `day=1/hour=2`. A value is the location, unless that is the name in the table's.
    partitions: Mapping[str, str | None] = {}
    # The result of `ANALYZE TABLE`, as `DESCRIBE` shows it.
    statistics: str | None = None
    creation_time: float = msgspec.field(default_factory=time.time)


class ViewRecord(msgspec.Struct, frozen=True, kw_only=True):
    view: View
    query_text: str
    # The catalog and the namespace that were current, and the query's own names for the columns.
    namespace: tuple[str, ...]
    query_column_names: tuple[str, ...]
    comment: str | None = None
    properties: Mapping[str, str] = {}
    creation_time: float = msgspec.field(default_factory=time.time)


class Database:
    """`properties` includes `location`, except in the default database, which is the warehouse itself."""

    def __init__(self, properties: Mapping[str, str]) -> None:
        self.properties = properties
        self.records: dict[str, TableRecord | ViewRecord] = {}


class NameHistory:
    """What the app has done with names, which tells whether it means to replace the files of an earlier run.

    A key is a table's identifier, or `(database,)` for all the tables of a database.
    """

    def __init__(self) -> None:
        # The app has dropped these with `IF EXISTS`, while the catalog lacked them.
        self.dropped: set[tuple[str, ...]] = set()
        # The app has looked for these, and has not found them.
        self.missed: set[tuple[str, ...]] = set()
        self.created: set[tuple[str, ...]] = set()

    def is_dropped(self, identifier: tuple[str, ...]) -> bool:
        return self._contains(self.dropped, identifier)

    def is_missed(self, identifier: tuple[str, ...]) -> bool:
        return self._contains(self.missed, identifier) and not self.is_dropped(identifier)

    def _contains(self, keys: set[tuple[str, ...]], identifier: tuple[str, ...]) -> bool:
        return identifier not in self.created and (identifier in keys or identifier[:1] in keys)


class Metastore:
    """Keys are in lower case, unless names are case-sensitive. No job runs under `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.databases = {DEFAULT_DATABASE: Database({"comment": "default database"})}
        self.global_views: dict[str, View] = {}
        self.history = NameHistory()
        # The tables that are being created, so that two threads do not write to one directory.
        self.pending_names: set[tuple[str, ...]] = set()
