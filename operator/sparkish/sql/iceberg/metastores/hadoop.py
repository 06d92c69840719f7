"""Iceberg's Hadoop catalog: a table is a directory whose current metadata is its highest `vN.metadata.json`.

A commit creates the next file exclusively, so it needs a file system that can do so atomically.
"""

import dataclasses
import os
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from pyiceberg.table.update import TableUpdate

from sparkish.errors import UnsupportedError
from sparkish.sql.errors import AnalysisError
from sparkish.sql.iceberg.metastores import metadata_files
from sparkish.sql.iceberg.metastores.interface import (
    NewTable,
    StaleMetadataError,
    TableState,
    build_missing_table_error,
)
from sparkish.sql.iceberg.storage import TableStorage, walk_files
from sparkish.sql.tables.catalog import Identifier, Namespace
from sparkish.storage.filesystem import LocalFileSystem

_METADATA_NAME = re.compile(r"v(\d+)(?:\.gz)?\.metadata\.json")
_HINT_NAME = "version-hint.text"
# An object store has no empty directories.
_MARKER_NAME = ".namespace"


class HadoopMetastore:
    """The tables below `warehouse`. Without one, an identifier is a table's location."""

    def __init__(self, name: str, warehouse: str | None, create_storage: Callable[[], TableStorage]) -> None:
        self.name = name
        self._warehouse = warehouse
        self._create_storage = create_storage

    def create_storage(self) -> TableStorage:
        return self._create_storage()

    def list_namespaces(self, parent: Namespace) -> list[Namespace]:
        namespaces = ((*parent, name) for name in self._list_directories(parent))
        return [namespace for namespace in namespaces if self.find_namespace(namespace)]

    def find_namespace(self, namespace: Namespace) -> Mapping[str, str] | None:
        location = self._get_location(namespace)
        filesystem, path = self.create_storage().resolve_directory(location)
        is_local = isinstance(filesystem, LocalFileSystem)
        exists = os.path.isdir(path) if is_local else any(walk_files(filesystem, path))
        return {"location": location} if exists and not self._is_table(namespace) else None

    def create_namespace(self, namespace: Namespace, properties: Mapping[str, str]) -> None:
        self.alter_namespace(namespace, properties)
        self.create_storage().write_file(f"{self._get_location(namespace)}/{_MARKER_NAME}", b"")

    def alter_namespace(self, namespace: Namespace, properties: Mapping[str, str | None]) -> None:
        if properties:
            raise UnsupportedError(
                f"A namespace of the Hadoop catalog {self.name} cannot have {', '.join(properties)}."
            )

    def drop_namespace(self, namespace: Namespace) -> None:
        storage, location = self.create_storage(), self._get_location(namespace)
        filesystem, path = storage.resolve_directory(location)
        if any(file.path != f"{path}/{_MARKER_NAME}" for file in walk_files(filesystem, path)):
            raise AnalysisError("SCHEMA_NOT_EMPTY", f"The directory {location} is not empty.")
        storage.delete(f"{location}/{_MARKER_NAME}")
        filesystem.remove_if_empty(path)

    def list_tables(self, namespace: Namespace) -> list[str]:
        return [name for name in self._list_directories(namespace) if self._is_table((*namespace, name))]

    def find_table(self, identifier: Identifier) -> TableState | None:
        storage = self.create_storage()
        location: str | None = self._get_location(identifier)
        if not self._is_metadata_file(identifier):
            location = _find_current_file(storage, f"{location}/metadata")
        if location is None or not storage.new_input(location).exists():
            return None
        return TableState(
            self, identifier, metadata_files.read_metadata(storage, location), location, storage
        )

    def stage_table(self, identifier: Identifier, new_table: NewTable) -> TableState:
        location = self._get_location(identifier)
        if new_table.location not in (None, location) or "write.metadata.path" in new_table.properties:
            raise UnsupportedError(
                f"A Hadoop table cannot have another LOCATION or write.metadata.path: it is at {location}."
            )
        metadata = metadata_files.build_initial_metadata(new_table, location)
        return TableState(self, identifier, metadata, None, self.create_storage())

    def commit_table(self, table: TableState, updates: Sequence[TableUpdate]) -> TableState:
        if self._is_metadata_file(table.identifier):
            raise UnsupportedError(f"{table.name} is one version of a table, and cannot be changed.")
        metadata = metadata_files.build_next_metadata(table, updates)
        # Two writers must compete for one name, so a new codec applies from the next commit on.
        content, suffix = metadata_files.encode_metadata(metadata, table.metadata.properties)
        storage, directory = table.storage, f"{self._get_location(table.identifier)}/metadata"
        # The next file may be absent because it has expired, or because the table was dropped.
        latest = self.find_table(table.identifier)
        if _identify_version(latest) != _identify_version(table):
            raise StaleMetadataError
        version = _parse_version(table.metadata_location) + 1 if table.metadata_location else 1
        location = f"{directory}/v{version}{suffix}"
        filesystem, path = storage.resolve_file(location)
        filesystem.make_directory(os.path.dirname(path))
        if not filesystem.create_exclusive(path, content, must_be_atomic=True):
            raise StaleMetadataError
        with suppress(OSError):
            storage.write_file(f"{directory}/{_HINT_NAME}", str(version).encode())
        metadata_files.remove_expired_metadata(table, metadata)
        return dataclasses.replace(table, metadata=metadata, metadata_location=location)

    def drop_table(self, identifier: Identifier, purges: bool) -> None:
        """Delete the table's directory even unless `purges`: nothing else records the table."""
        if not self._is_table(identifier):
            raise build_missing_table_error(".".join((self.name, *identifier)))
        filesystem, path = self.create_storage().resolve_directory(self._get_location(identifier))
        filesystem.remove_tree(path, trash_path=f"{os.path.dirname(path)}/.dropped-{uuid.uuid4()}")

    def rename_table(self, identifier: Identifier, new_identifier: Identifier) -> None:
        raise UnsupportedError(f"The Hadoop catalog {self.name} cannot rename a table.")

    def _get_location(self, names: Sequence[str]) -> str:
        return names[0] if self._warehouse is None else metadata_files.join_location(self._warehouse, names)

    def _is_metadata_file(self, identifier: Identifier) -> bool:
        return self._warehouse is None and identifier[0].endswith(".metadata.json")

    def _list_directories(self, namespace: Namespace) -> list[str]:
        filesystem, path = self.create_storage().resolve_directory(self._get_location(namespace))
        entries = filesystem.list_directory(path)
        return [entry.name for entry in entries if entry.is_directory and not entry.name.startswith(".")]

    def _is_table(self, names: Sequence[str]) -> bool:
        return _find_current_file(self.create_storage(), f"{self._get_location(names)}/metadata") is not None


def _identify_version(table: TableState | None) -> tuple[uuid.UUID, str] | None:
    if table is None or table.metadata_location is None:
        return None
    return table.metadata.table_uuid, table.metadata_location


def _parse_version(location: str) -> int:
    match = _METADATA_NAME.fullmatch(location.rpartition("/")[2])
    return int(match[1]) if match else 0


def _find_current_file(storage: TableStorage, directory: str) -> str | None:
    """Return the location of the highest version. The hint may be behind it, incomplete or missing."""

    def find_file(version: int) -> str | None:
        locations = (f"{directory}/v{version}{infix}.metadata.json" for infix in ("", ".gz"))
        return next((location for location in locations if storage.new_input(location).exists()), None)

    try:
        current = find_file(int(storage.read_file(f"{directory}/{_HINT_NAME}")))
    except (OSError, ValueError):
        # Reading an object also fails if a writer replaces it meanwhile.
        current = None
    if current is None:
        filesystem, path = storage.resolve_directory(directory)
        locations = (f"{directory}/{entry.name}" for entry in filesystem.list_directory(path))
        current = max(filter(_parse_version, locations), key=_parse_version, default=None)
    while current and (following := find_file(_parse_version(current) + 1)):
        current = following
    return current
