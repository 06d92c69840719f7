"""The interface of a metastore, and the state of a table that it returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import TableUpdate, update_table_metadata

from sparkish.sql.errors import AnalysisError, SqlError
from sparkish.sql.iceberg.storage import TableStorage
from sparkish.sql.tables.catalog import Identifier, Namespace


class CommitRejectedError(SqlError):
    """A commit has certainly not been applied, and a retry would fail too."""


class StaleMetadataError(Exception):
    """A commit has not been applied, because another one came first."""


class NewTable(NamedTuple):
    schema: Schema
    spec: PartitionSpec
    # None lets the metastore choose.
    location: str | None
    properties: Mapping[str, str]


@dataclasses.dataclass(frozen=True, repr=False)
class TableState:
    """One version of a table's metadata."""

    metastore: Metastore
    identifier: Identifier
    metadata: TableMetadata
    # None if the table is staged, so that its first commit creates it.
    metadata_location: str | None
    storage: TableStorage

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.metastore.name, *self.identifier)))

    def load_latest(self) -> TableState:
        if table := self.metastore.find_table(self.identifier):
            return table
        raise build_missing_table_error(self.name)

    def apply_updates(self, updates: Sequence[TableUpdate]) -> TableState:
        """Return the state that a commit of `updates` would produce."""
        if not updates:
            return self
        return dataclasses.replace(self, metadata=update_table_metadata(self.metadata, tuple(updates)))

    def list_metadata_files(self) -> list[str]:
        """Return the locations of the current and the logged metadata files, and of statistics files."""
        statistics = (*self.metadata.statistics, *self.metadata.partition_statistics)
        return [
            *filter(None, [self.metadata_location]),
            *(entry.metadata_file for entry in self.metadata.metadata_log),
            *(file.statistics_path for file in statistics),
        ]

    def get_metadata_directory(self) -> str:
        return self._get_directory("write.metadata.path", "metadata")

    def get_data_directory(self) -> str:
        return self._get_directory("write.data.path", "data")

    def _get_directory(self, key: str, default_name: str) -> str:
        location = self.metadata.properties.get(key) or f"{self.metadata.location.rstrip('/')}/{default_name}"
        return str(location).rstrip("/")


class Metastore(Protocol):
    """A catalog's service. Callers check whether namespaces and tables exist, except in a commit."""

    # The catalog's name, or an empty string for tables that are named by their location.
    name: str

    def create_storage(self) -> TableStorage:
        """Return the storage that the catalog's own properties configure."""

    def list_namespaces(self, parent: Namespace) -> list[Namespace]: ...

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None: ...

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None: ...

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None: ...

    def drop_namespace(self, namespace: Namespace) -> None: ...

    def list_tables(self, namespace: Namespace) -> list[str]: ...

    def find_table(self, identifier: Identifier) -> TableState | None: ...

    def stage_table(self, identifier: Identifier, new_table: NewTable) -> TableState:
        """Return a table that no reader sees before its first commit. Its field ids are assigned anew."""

    def commit_table(self, table: TableState, updates: Sequence[TableUpdate]) -> TableState:
        """Apply `updates` atomically, unless the state in `table` that they depend on has changed.

        Only `StaleMetadataError`, `CommitRejectedError` and `UnsupportedError` rule out a commit.
        """

    def drop_table(self, identifier: Identifier, purges: bool) -> None: ...

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None: ...


def build_missing_table_error(name: str) -> AnalysisError:
    return AnalysisError("TABLE_OR_VIEW_NOT_FOUND", f"The Iceberg table {name} does not exist.")


def build_existing_table_error(name: str) -> AnalysisError:
    return AnalysisError("TABLE_OR_VIEW_ALREADY_EXISTS", f"The Iceberg table {name} already exists.")
