"""Iceberg's JDBC catalog: two tables in a database, with the layout and the rules of Java's `JdbcCatalog`.

A commit replaces a table's `metadata_location` if it still has the loaded value.
"""

import dataclasses
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from pyiceberg.table.update import TableUpdate

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError, SqlError
from sparkish.sql.iceberg.manifests import ManifestReader
from sparkish.sql.iceberg.metastores import metadata_files
from sparkish.sql.iceberg.metastores.interface import (
    CommitRejectedError,
    NewTable,
    StaleMetadataError,
    TableState,
    build_existing_table_error,
    build_missing_table_error,
)
from sparkish.sql.iceberg.storage import TableStorage
from sparkish.sql.iceberg.table_properties import get_boolean, require_garbage_collection
from sparkish.sql.tables.catalog import Identifier, Namespace
from sparkish.sql.tables.jdbc_url import parse_jdbc_url

_TABLE_DEFINITIONS = {
    "iceberg_tables": """catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name)""",
    "iceberg_namespace_properties": """catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key)""",
}
_TABLE_KEY = "catalog_name = ? AND table_namespace = ? AND table_name = ?"
_NAMESPACE_KEY = "catalog_name = ? AND namespace = ?"
# The property that keeps a namespace without other properties in the database.
_EXISTENCE_KEY = "exists"
# The `jdbc.*` properties that are not the driver's.
_CATALOG_PROPERTIES = ("schema-version", "strict-mode", "init-catalog-tables")


class _Transaction:
    """Runs statements whose parameters are `?`."""

    def __init__(self, connection: Any, placeholder: str) -> None:
        self._connection = connection
        self._placeholder = placeholder

    def execute(self, sql: str, *parameters: str | None) -> Any:
        cursor = self._connection.cursor()
        cursor.execute(sql.replace("?", self._placeholder), parameters)
        return cursor


class JdbcMetastore:
    """Opens a connection per operation, so none is left to time out or to be inherited by a child process."""

    def __init__(
        self, name: str, properties: Mapping[str, str], create_storage: Callable[[], TableStorage]
    ) -> None:
        self.name = name
        self._properties = properties
        self._create_storage = create_storage
        jdbc_properties = {key[5:]: value for key, value in properties.items() if key.startswith("jdbc.")}
        self._database = parse_jdbc_url(
            properties["uri"], {k: v for k, v in jdbc_properties.items() if k not in _CATALOG_PROPERTIES}
        )
        self._driver = self._database.import_driver()
        if get_boolean(properties, "jdbc.init-catalog-tables", True):
            self._create_missing_tables()
        with self._begin() as transaction:
            columns = transaction.execute("SELECT * FROM iceberg_tables WHERE 1 = 0").description
        # The layout `V0` has no views, and lacks the column that tells them from tables.
        self._has_views = any(column[0].lower() == "iceberg_type" for column in columns)
        self._is_table = "(iceberg_type = 'TABLE' OR iceberg_type IS NULL)" if self._has_views else "1 = 1"

    def create_storage(self) -> TableStorage:
        return self._create_storage()

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        depth = len(parent) + 1
        return sorted({name[:depth] for name in self._list_descendants(parent) if len(name) >= depth})

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None:
        if not self._list_descendants(namespace):
            return None
        properties = (
            {"location": self._get_default_location(namespace)} if "warehouse" in self._properties else {}
        )
        return {**properties, **self._read_properties(namespace)}

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        self.alter_namespace(namespace, properties)

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None:
        prefix = self.name, _join_namespace(namespace)
        # An integrity error means that a concurrent transaction has inserted the same key.
        with self._begin(AnalysisError("SCHEMA_ALREADY_EXISTS", f"{'.'.join(prefix)} already exists.")) as tx:
            for key, value in {**properties, _EXISTENCE_KEY: "true"}.items():
                where = f"WHERE {_NAMESPACE_KEY} AND property_key = ?"
                tx.execute(f"DELETE FROM iceberg_namespace_properties {where}", *prefix, key)
                if value is not None:
                    tx.execute(
                        "INSERT INTO iceberg_namespace_properties VALUES (?, ?, ?, ?)", *prefix, key, value
                    )

    def drop_namespace(self, namespace: Namespace) -> None:
        with self._begin() as transaction:
            sql = f"DELETE FROM iceberg_namespace_properties WHERE {_NAMESPACE_KEY}"
            transaction.execute(sql, self.name, _join_namespace(namespace))

    def list_tables(self, namespace: Namespace) -> list[str]:
        where = f"catalog_name = ? AND table_namespace = ? AND {self._is_table}"
        rows = self._query(
            f"SELECT table_name FROM iceberg_tables WHERE {where}", self.name, _join_namespace(namespace)
        )
        return [name for (name,) in rows]

    def find_table(self, identifier: Identifier) -> TableState | None:
        sql = f"SELECT metadata_location FROM iceberg_tables WHERE {_TABLE_KEY} AND {self._is_table}"
        for (location,) in self._query(sql, *self._get_table_key(identifier)):
            storage = self.create_storage()
            return TableState(
                self, identifier, metadata_files.read_metadata(storage, location), location, storage
            )
        return None

    def stage_table(self, identifier: Identifier, new_table: NewTable) -> TableState:
        namespace, location = identifier[:-1], new_table.location
        if get_boolean(self._properties, "jdbc.strict-mode", False) and not self._list_descendants(namespace):
            raise AnalysisError("SCHEMA_NOT_FOUND", f"{'.'.join((self.name, *namespace))} does not exist.")
        if location is None:
            directory = self._read_properties(namespace).get("location") or self._get_default_location(
                namespace
            )
            location = metadata_files.join_location(directory, identifier[-1:])
        metadata = metadata_files.build_initial_metadata(new_table, location)
        return TableState(self, identifier, metadata, None, self.create_storage())

    def commit_table(self, table: TableState, updates: Sequence[TableUpdate]) -> TableState:
        metadata = metadata_files.build_next_metadata(table, updates)
        content, suffix = metadata_files.encode_metadata(metadata, metadata.properties)
        committed = dataclasses.replace(table, metadata=metadata)
        name = f"{_get_next_version(table.metadata_location):05}-{uuid.uuid4()}{suffix}"
        location = f"{committed.get_metadata_directory()}/{name}"
        try:
            table.storage.write_file(location, content)
        except OSError as error:
            raise CommitRejectedError("FAILED_WRITE_METADATA", f"Cannot write {location}: {error}") from error
        try:
            self._swap_location(table, location)
        except (StaleMetadataError, CommitRejectedError):
            table.storage.remove_unused_files([location])
            raise
        metadata_files.remove_expired_metadata(table, metadata)
        return dataclasses.replace(committed, metadata_location=location)

    def drop_table(self, identifier: Identifier, purges: bool) -> None:
        table, locations = self.find_table(identifier) if purges else None, set()
        if table:
            require_garbage_collection(table.metadata.properties, "PURGE")
            locations = {
                *ManifestReader().list_reachable_files(table, table.metadata.snapshots),
                *table.list_metadata_files(),
            }
        sql = f"DELETE FROM iceberg_tables WHERE {_TABLE_KEY} AND {self._is_table}"
        self._change_row(identifier, sql)
        if table:
            table.storage.remove_unused_files(locations)

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None:
        where = f"{_TABLE_KEY} AND {self._is_table}"
        sql = f"UPDATE iceberg_tables SET table_namespace = ?, table_name = ? WHERE {where}"
        conflict = build_existing_table_error(".".join((self.name, *new_identifier)))
        self._change_row(identifier, sql, self._get_table_key(new_identifier)[1:], conflict)

    def _change_row(
        self, identifier: Identifier, sql: str, values: Sequence[str] = (), conflict: Exception | None = None
    ) -> None:
        with self._begin(conflict) as transaction:
            if transaction.execute(sql, *values, *self._get_table_key(identifier)).rowcount != 1:
                raise build_missing_table_error(".".join((self.name, *identifier)))

    def _swap_location(self, table: TableState, location: str) -> None:
        key, old_location = self._get_table_key(table.identifier), table.metadata_location
        with self._begin(StaleMetadataError(), CommitRejectedError) as transaction:
            if old_location is None:
                columns = "catalog_name, table_namespace, table_name, metadata_location"
                type_column, type_value = (", iceberg_type", ", 'TABLE'") if self._has_views else ("", "")
                sql = f"INSERT INTO iceberg_tables ({columns}{type_column}) VALUES (?, ?, ?, ?{type_value})"
                transaction.execute(sql, *key, location)
                return
            sql = (
                "UPDATE iceberg_tables SET metadata_location = ?, previous_metadata_location = ? "
                f"WHERE {_TABLE_KEY} AND metadata_location = ?"
            )
            if transaction.execute(sql, location, old_location, *key, old_location).rowcount != 1:
                raise StaleMetadataError

    def _create_missing_tables(self) -> None:
        for name, columns in _TABLE_DEFINITIONS.items():
            # A user of existing tables may lack the privilege to create any.
            with suppress(SqlError):
                self._query(f"SELECT 1 FROM {name} WHERE 1 = 0")
                continue
            try:
                with self._begin() as transaction:
                    transaction.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
            except SqlError as error:
                # In PostgreSQL, one of two concurrent statements fails despite `IF NOT EXISTS`.
                try:
                    self._query(f"SELECT 1 FROM {name} WHERE 1 = 0")
                except SqlError:
                    raise error from None

    def _list_descendants(self, namespace: Namespace) -> list[Namespace]:
        """Return the namespaces at or below `namespace` that have properties or tables."""
        rows = self._query(
            "SELECT table_namespace FROM iceberg_tables WHERE catalog_name = ? "
            "UNION SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = ?",
            *(self.name, self.name),
        )
        names = (tuple(name.split(".")) for (name,) in rows if name)
        return [name for name in names if name[: len(namespace)] == namespace]

    def _read_properties(self, namespace: Namespace) -> dict[str, str]:
        sql = f"SELECT property_key, property_value FROM iceberg_namespace_properties WHERE {_NAMESPACE_KEY}"
        rows = self._query(sql, self.name, _join_namespace(namespace))
        return {key: value for key, value in rows if key != _EXISTENCE_KEY}

    def _get_default_location(self, namespace: Namespace) -> str:
        if "warehouse" not in self._properties:
            raise UnsupportedError(
                f"Set spark.sql.catalog.{self.name}.warehouse, or give the table a LOCATION."
            )
        return metadata_files.join_location(self._properties["warehouse"], namespace)

    def _get_table_key(self, identifier: Identifier) -> tuple[str, str, str]:
        return self.name, _join_namespace(identifier[:-1]), identifier[-1]

    def _query(self, sql: str, *parameters: str) -> list[Any]:
        with self._begin() as transaction:
            return list(transaction.execute(sql, *parameters).fetchall())

    @contextmanager
    def _begin(
        self, conflict: Exception | None = None, rejection_class: type[SqlError] = SqlError
    ) -> Iterator[_Transaction]:
        """Commit if the block succeeds.

        Raise `conflict` for a duplicate key, and `rejection_class` for another failure before the commit.
        """
        error_class = rejection_class
        try:
            with closing(self._connect()) as connection:
                yield _Transaction(connection, "?" if self._database.dialect == "sqlite" else "%s")
                error_class = SqlError
                connection.commit()
        except (self._driver.Error, OSError) as error:
            if conflict and isinstance(error, self._driver.IntegrityError):
                raise conflict from None
            message = f"The Iceberg catalog {self.name} at {self._database.display_url} failed: {error}"
            raise error_class("FAILED_JDBC.UNCLASSIFIED", self._database.redact_secrets(message)) from None

    def _connect(self) -> Any:
        """Return a connection whose changes need a commit, whatever the URL's properties say."""
        if self._database.dialect == "sqlite":
            return self._database.connect(isolation_level="IMMEDIATE")
        return self._database.connect(autocommit=False)


def _join_namespace(namespace: Namespace) -> str:
    if any("." in part for part in namespace):
        raise UnsupportedError(
            f"A namespace of a JDBC catalog cannot have a dot in a name: {list(namespace)}."
        )
    return ".".join(namespace)


def _get_next_version(metadata_location: str | None) -> int:
    match = re.match(r"(\d+)-", (metadata_location or "").rpartition("/")[2])
    return int(match[1]) + 1 if match else 0
