"""`spark_catalog`: databases, tables and views that last as long as the context."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sparkish.errors import UnsupportedError
from sparkish.settings import sql as sql_keys
from sparkish.sql.catalog import errors
from sparkish.sql.catalog.configured_catalogs import find_hive_metastore_key, is_hive_enabled
from sparkish.sql.catalog.metastore import (
    CATALOG_NAME,
    DEFAULT_DATABASE,
    GLOBAL_DATABASE,
    Database,
    Metastore,
    TableRecord,
    ViewRecord,
)
from sparkish.sql.catalog.provider_tables import build_missing_location_error, create_provider_table
from sparkish.sql.catalog.providers import find_provider, normalize_format_name
from sparkish.sql.catalog.warehouse import TableDirectory, qualify_location
from sparkish.sql.errors import AnalysisError
from sparkish.sql.syntax.table_definition import TableDefinition
from sparkish.sql.tables.catalog import Identifier, Namespace
from sparkish.sql.tables.table import Table, TableWrite
from sparkish.storage.urls import is_inside, redact_url

if TYPE_CHECKING:
    from sparkish.sql.session_state import SessionState

# A name is also a directory's name, so it has no separator and no dot.
_VALID_NAME = re.compile(r"\w+", re.ASCII)
_REPLACEMENT_ADVICE = 'To replace them, use mode("overwrite") or CREATE OR REPLACE TABLE.'


class MemoryCatalog:
    """The `TableCatalog` through which one session uses the shared `Metastore`."""

    def __init__(self, session: SessionState, metastore: Metastore) -> None:
        self._session = session
        self._metastore = metastore

    # Databases

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        if parent:
            self._get_database(parent)
            return []
        return [(name,) for name in list(self._metastore.databases)]

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None:
        database = self._find_database(namespace)
        return {"location": self._get_warehouse_location(), **database.properties} if database else None

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        name, _ = self._normalize_identifier((*namespace, ""))
        _check_name(name)
        if name.lower() == GLOBAL_DATABASE:
            raise AnalysisError(
                "RESERVED_DATABASE_NAME", f"The name {name} is reserved for global temporary views."
            )
        location = self._qualify_database_location(properties.get("location", f"{name}.db"))
        with self._metastore.lock:
            if name in self._metastore.databases:
                raise AnalysisError("SCHEMA_ALREADY_EXISTS", f"The database `{name}` already exists.")
            self._metastore.databases[name] = Database({**properties, "location": location})

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None:
        if (location := properties.get("location")) is not None:
            properties = {**properties, "location": self._qualify_database_location(location)}
        with self._metastore.lock:
            database = self._get_database(namespace)
            merged = {**database.properties, **properties}
            database.properties = {key: value for key, value in merged.items() if value is not None}

    def drop_namespace(self, namespace: Namespace) -> None:
        """Unlike in Spark, the directory remains if it has files, which belong to no table of the catalog."""
        with self._metastore.lock:
            database = self._get_database(namespace)
            self.check_droppable(namespace)
            if database.records:
                raise AnalysisError(
                    "SCHEMA_NOT_EMPTY",
                    f"The database `{namespace[0]}` has tables. Use DROP DATABASE ... CASCADE.",
                )
            del self._metastore.databases[self._session.catalog.normalize_name(namespace[0])]
        TableDirectory(database.properties["location"], self._session.context).remove_if_empty()

    def has_database(self, name: str) -> bool:
        return self._find_database((name,)) is not None

    def check_droppable(self, namespace: Namespace) -> None:
        if self._find_database(namespace) is self._metastore.databases[DEFAULT_DATABASE]:
            raise AnalysisError(
                "UNSUPPORTED_FEATURE.DROP_DATABASE", "The default database cannot be dropped."
            )

    # Records

    def list_tables(self, namespace: Namespace) -> list[str]:
        """Return the names of tables and views."""
        return list(self._get_database(namespace).records)

    def find_record(self, identifier: Identifier) -> TableRecord | ViewRecord | None:
        database_name, name = self._normalize_identifier(identifier)
        database = self._metastore.databases.get(database_name)
        return database.records.get(name) if database else None

    def update_record(self, identifier: Identifier, update: Callable[[TableRecord], TableRecord]) -> None:
        with self._metastore.lock:
            record = self.find_record(identifier)
            if not isinstance(record, TableRecord):
                raise errors.build_missing_table_error((CATALOG_NAME, *identifier))
            self._put_record(identifier, update(record))

    def put_view(self, identifier: Identifier, record: ViewRecord) -> None:
        with self._reserve_name(identifier) as previous:
            if isinstance(previous, TableRecord):
                raise errors.build_existing_table_error((CATALOG_NAME, *identifier))
            self._put_record(identifier, record)

    # Tables

    def find_table(self, identifier: Identifier) -> Table | None:
        record = self.find_record(identifier)
        if not isinstance(record, TableRecord):
            return None
        definition = record.definition
        assert definition.provider
        if (provider := find_provider(definition.provider)) is None:
            # Imported here: many queries read no files.
            from sparkish.sql.catalog.file_table import FileTable

            return FileTable(self._session, self._normalize_identifier(identifier), record)
        if table := provider.find_table(self._session, definition.location, definition.options):
            return table
        raise build_missing_location_error(definition.provider, definition.location)

    def create_table(
        self, identifier: Identifier, definition: TableDefinition, write: TableWrite | None, replaces: bool
    ) -> None:
        identifier = self._normalize_identifier(identifier)
        with self._reserve_name(identifier) as previous:
            if isinstance(previous, ViewRecord) or (previous and not replaces):
                raise errors.build_existing_table_error((CATALOG_NAME, *identifier))
            record = self._build_record(identifier, definition, previous)
            if record.is_managed:
                replaces = self._claim_directory(identifier, record.definition, replaces)
            elif replaces and is_hive_enabled(self._session.conf.values):
                self._reject_missed_files(identifier, record.definition)
            self._put_record(identifier, self._create_storage(identifier, record, write, replaces))
            if previous and previous.is_managed:
                self._remove_directory(previous)
        if not previous and is_hive_enabled(self._session.conf.values):
            logging.getLogger("sparkish").warning(
                "There is no Hive metastore, so the name %s ends with this app. Its data remains in %s.",
                ".".join(identifier),
                redact_url(record.definition.location or "the database"),
            )

    def drop_table(self, identifier: Identifier, purges: bool) -> None:
        """Drop a table or a view. `purges` has no effect: there is no trash directory to bypass."""
        with self._metastore.lock:
            record = self._get_record(identifier)
            self._put_record(identifier, None)
        if isinstance(record, TableRecord) and record.is_managed:
            self._remove_directory(record)

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None:
        identifier, new_identifier = map(self._normalize_identifier, (identifier, new_identifier))
        record = self._get_record(identifier)
        if identifier[0] != new_identifier[0]:
            raise AnalysisError(
                "RENAME_TABLE_SOURCE_DESTINATION_DATABASE_MISMATCH",
                "RENAME TO cannot change a table's database.",
            )
        with self._reserve_name(new_identifier) as previous:
            if previous:
                raise errors.build_existing_table_error((CATALOG_NAME, *new_identifier))
            if isinstance(record, ViewRecord):
                record.view.name = new_identifier[1]
            elif record.is_managed:
                record = self._move_directory(record, new_identifier)
            self._put_record(new_identifier, record)
            self._put_record(identifier, None)

    def set_location(self, identifier: Identifier, location: str) -> None:
        """Point a table at other files. It becomes external, so that dropping it cannot delete them."""
        if not location:
            raise AnalysisError("INVALID_EMPTY_LOCATION", "The location of a table cannot be empty.")
        url = self.resolve_location(identifier, location)

        def move_record(record: TableRecord) -> TableRecord:
            # As in Spark, the existing partitions keep their locations.
            old_url = record.definition.location
            if url == old_url:
                return record
            partitions = {name: own_url or f"{old_url}/{name}" for name, own_url in record.partitions.items()}
            definition = replace(record.definition, location=url)
            return replace(
                record, definition=definition, is_managed=False, partitions=partitions, statistics=None
            )

        self.update_record(identifier, move_record)

    def resolve_location(self, identifier: Identifier, location: str | None) -> str:
        """Return the URL of a table with this `LOCATION`, or of a managed table if it is None."""
        identifier = self._normalize_identifier(identifier)
        database_location = self._get_database_location(identifier)
        if location is None:
            return f"{database_location}/{identifier[1]}"
        return qualify_location(location, self._session.context, database_location)

    def _build_record(
        self, identifier: Identifier, definition: TableDefinition, previous: TableRecord | None
    ) -> TableRecord:
        """Choose the provider and the location. A replaced Delta table keeps both, and its history."""
        old = previous.definition if previous and previous.definition.provider == "delta" else None
        default_provider = "delta" if old else sql_keys.DEFAULT_SOURCE.read(self._session.conf.values)
        provider = normalize_format_name(definition.provider or default_provider)
        if provider in ("iceberg", "hive"):
            raise UnsupportedError(
                f"{CATALOG_NAME} cannot hold a table USING {provider}: the Hive metastore is not supported. "
                "For Iceberg, name a catalog that spark.sql.catalog.NAME configures, as in NAME.db.table."
            )
        location = definition.location and self.resolve_location(identifier, definition.location)
        is_managed = not location and provider != "jdbc"
        if previous and old and provider == "delta":
            if location not in (None, old.location):
                raise AnalysisError(
                    "DELTA_TABLE_LOCATION_MISMATCH",
                    f"The Delta table {errors.format_name(identifier)} has another LOCATION. Drop it first.",
                )
            location, is_managed = old.location, previous.is_managed
        elif is_managed:
            location = self.resolve_location(identifier, None)
        return TableRecord(
            definition=replace(definition, provider=provider, location=location), is_managed=is_managed
        )

    def _create_storage(
        self, identifier: Identifier, record: TableRecord, write: TableWrite | None, replaces: bool
    ) -> TableRecord:
        definition = record.definition
        if find_provider(definition.provider or "") is None:
            # Imported here: many queries read no files.
            from sparkish.sql.catalog.table_creation import create_file_table

            return create_file_table(self._session, identifier, record, write, replaces)
        with self._replace_plain_files(definition.location) if record.is_managed else nullcontext():
            create_provider_table(self._session, definition, write, replaces)
        return replace(record, definition=replace(definition, schema=None, partitioning=(), properties={}))

    # Managed directories

    def _claim_directory(self, identifier: Identifier, definition: TableDefinition, replaces: bool) -> bool:
        """Check that a managed table may use its directory. Return whether it replaces files there."""
        assert definition.location
        directory = TableDirectory(definition.location, self._session.context)
        directory.require_shared_storage()
        if user := self._find_directory_user(directory.url, excluded=self.find_record(identifier)):
            raise AnalysisError(
                "LOCATION_ALREADY_EXISTS", f"{redact_url(directory.url)} has the files of {user}."
            )
        has_data = directory.has_data()
        if has_data and not directory.is_from_earlier_attempt():
            self._reject_missed_files(identifier, definition)
            if not replaces and not (
                self._metastore.history.is_dropped(identifier) and directory.has_owner()
            ):
                raise _build_leftover_error(identifier, definition, _REPLACEMENT_ADVICE)
        directory.write_owner()
        return has_data or replaces

    def _reject_missed_files(self, identifier: Identifier, definition: TableDefinition) -> None:
        """Raise if the app has been told that the table does not exist, although its location has files.

        A job that overwrites a missing table, and adds to an existing one, would lose its rows in each run.
        """
        is_missed = self._metastore.history.is_missed(identifier)
        if (
            is_missed
            and definition.location
            and TableDirectory(definition.location, self._session.context).has_data()
        ):
            advice = (
                "This app has looked for the table and has not found it, so to replace them, first run "
                f"DROP TABLE IF EXISTS {'.'.join(identifier)}."
            )
            raise _build_leftover_error(identifier, definition, advice)

    @contextmanager
    def _replace_plain_files(self, location: str | None) -> Iterator[None]:
        """Delete the files of an earlier table of plain files, once a Delta table has taken its directory."""
        directory = TableDirectory(location or "", self._session.context)
        paths = [] if directory.has_delta_log() else directory.list_files()
        yield
        directory.remove_files(paths)

    def _move_directory(self, record: TableRecord, new_identifier: Identifier) -> TableRecord:
        old_location = record.definition.location or ""
        location = f"{old_location.rpartition('/')[0]}/{new_identifier[1]}"
        definition = replace(record.definition, location=location)
        self._claim_directory(new_identifier, definition, replaces=False)
        directory = TableDirectory(old_location, self._session.context)
        directory.move_to(TableDirectory(location, self._session.context))
        directory.remove_owner()
        partitions = {
            name: location + url.removeprefix(old_location) if url and is_inside(url, old_location) else url
            for name, url in record.partitions.items()
        }
        return replace(record, definition=definition, partitions=partitions)

    def _remove_directory(self, record: TableRecord) -> None:
        """Delete the files of a table that is no longer in the catalog, unless another table has them too."""
        directory = TableDirectory(record.definition.location or "", self._session.context)
        if not self._find_directory_user(directory.url):
            directory.remove()
            directory.remove_owner()

    def _find_directory_user(self, url: str, excluded: object = None) -> str | None:
        """Return the name of a table whose location is at or below `url`."""
        with self._metastore.lock:
            for database_name, database in self._metastore.databases.items():
                for name, record in database.records.items():
                    location = record.definition.location if isinstance(record, TableRecord) else None
                    if location and record is not excluded and is_inside(location, url):
                        return f"{database_name}.{name}"
        return None

    # Names

    @contextmanager
    def _reserve_name(self, identifier: Identifier) -> Iterator[TableRecord | ViewRecord | None]:
        """Exclude other threads from creating `identifier`, and yield its present record."""
        identifier = self._normalize_identifier(identifier)
        if key := find_hive_metastore_key(self._session.conf.values):
            raise UnsupportedError(
                f"Cannot create {errors.format_name(identifier)}: the Hive metastore that {key} configures "
                "is not supported. For a name that lasts until this app ends, remove that setting. For a "
                "table that other apps find, use a path or an Iceberg catalog."
            )
        with self._metastore.lock:
            self._get_database(identifier[:1])
            _check_name(identifier[1])
            if identifier in self._metastore.pending_names:
                raise errors.build_existing_table_error((CATALOG_NAME, *identifier))
            self._metastore.pending_names.add(identifier)
        try:
            yield self.find_record(identifier)
        finally:
            self._metastore.pending_names.remove(identifier)

    def _get_record(self, identifier: Identifier) -> TableRecord | ViewRecord:
        if record := self.find_record(identifier):
            return record
        raise errors.build_missing_table_error((CATALOG_NAME, *identifier))

    def _put_record(self, identifier: Identifier, record: TableRecord | ViewRecord | None) -> None:
        database_name, name = self._normalize_identifier(identifier)
        with self._metastore.lock:
            records = self._get_database((database_name,)).records
            if record is None:
                del records[name]
            else:
                records[name] = record
                self._metastore.history.created.add((database_name, name))

    def _normalize_identifier(self, identifier: Identifier) -> Identifier:
        if len(identifier) != 2:
            raise AnalysisError(
                "REQUIRES_SINGLE_PART_NAMESPACE",
                f"{errors.format_name(identifier[:-1])} is not the name of a database of {CATALOG_NAME}, and "
                f"spark.sql.catalog.{identifier[0]} configures no catalog.",
            )
        return tuple(map(self._session.catalog.normalize_name, identifier))

    def _find_database(self, namespace: Namespace) -> Database | None:
        if len(namespace) != 1:
            return None
        return self._metastore.databases.get(self._session.catalog.normalize_name(namespace[0]))

    def _get_database(self, namespace: Namespace) -> Database:
        if database := self._find_database(namespace):
            return database
        raise errors.build_missing_database_error((CATALOG_NAME, *namespace))

    def _get_database_location(self, identifier: Identifier) -> str:
        return self._get_database(identifier[:1]).properties.get("location") or self._get_warehouse_location()

    def _get_warehouse_location(self) -> str:
        return qualify_location(
            sql_keys.WAREHOUSE_DIRECTORY.read(self._session.conf.values), self._session.context
        )

    def _qualify_database_location(self, location: str) -> str:
        if not location:
            raise AnalysisError("INVALID_EMPTY_LOCATION", "The location of a database cannot be empty.")
        return qualify_location(location, self._session.context, self._get_warehouse_location())


def _check_name(name: str) -> None:
    if not _VALID_NAME.fullmatch(name):
        raise AnalysisError(
            "INVALID_SCHEMA_OR_RELATION_NAME",
            f"{errors.format_name([name])} is not a valid name for a table or a database. "
            "Use only ASCII letters, digits and underscores.",
        )


def _build_leftover_error(identifier: Identifier, definition: TableDefinition, advice: str) -> AnalysisError:
    is_delta, location = definition.provider == "delta", redact_url(definition.location or "")
    return AnalysisError(
        "DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION" if is_delta else "LOCATION_ALREADY_EXISTS",
        f"Cannot create the table {errors.format_name(identifier)}: {location} has files, "
        "perhaps from an earlier run, whose catalog ended with it. To keep them, first run CREATE TABLE "
        f"{'.'.join(identifier)} USING {definition.provider} LOCATION '{location}'. {advice}",
    )
