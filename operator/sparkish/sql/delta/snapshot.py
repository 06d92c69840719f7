"""One version of a Delta table, and its active files."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import deltalake
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import StructField, StructType

from sparkish.errors import UnsupportedError
from sparkish.sql.delta import features, pruning, schemas
from sparkish.sql.delta.actions import DeletionVector, Metadata, Protocol
from sparkish.sql.delta.deletion_vectors import DeletionVectorReader, get_relative_path
from sparkish.sql.delta.log import DeltaLog
from sparkish.sql.delta.metadata import TableMetadata
from sparkish.sql.delta.partition_values import apply_time_zone, convert_partition_values
from sparkish.sql.errors import AnalysisError
from sparkish.sql.sources.file_index import FileIndex
from sparkish.sql.sources.filters import SourceFilter
from sparkish.sql.tables.snapshot import DataFile, SnapshotFiles
from sparkish.sql.types.arrow import convert_to_engine
from sparkish.sql.types.constants import TIMESTAMP
from sparkish.sql.types.engine import build_engine_arrow_type
from sparkish.storage.input_file import InputFile

# `deltalake` keeps the credentials that it was opened with, and temporary ones expire.
_MAX_CREDENTIAL_AGE_SECONDS = 60
_MAX_CACHED_BYTES = 128 << 20
_MAX_CACHED_TABLE_COUNT = 64


class _AddActionCache:
    """The `add` actions of the last replayed version of each table. The oldest entry is evicted first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[Hashable, pa.Table]] = {}

    def find_actions(self, url: str, version_key: Hashable) -> pa.Table | None:
        entry = self._entries.get(url)
        return entry[1] if entry and entry[0] == version_key else None

    def store_actions(self, url: str, version_key: Hashable, actions: pa.Table) -> None:
        with self._lock:
            entries = self._entries
            entries.pop(url, None)
            entries[url] = version_key, actions
            while (
                len(entries) > _MAX_CACHED_TABLE_COUNT
                or sum(table.get_total_buffer_size() for _, table in entries.values()) > _MAX_CACHED_BYTES
            ):
                del entries[next(iter(entries))]


_add_action_cache = _AddActionCache()


class FileEntry(NamedTuple):
    """The `entry` of a `DataFile`: the fields that identify an `add` action."""

    path: str
    deletion_vector: DeletionVector | None


class DeltaSnapshot:
    """A `Snapshot`. Its files are read from the log on first use, which a blind append never needs."""

    def __init__(self, log: DeltaLog, state: deltalake.DeltaTable) -> None:
        self.log = log
        self.url = log.url
        self.name = f"delta {log.url}"
        self.version = state.version()
        self._state = state
        self._opened_at = time.monotonic()
        self._commit_status = log.get_commit_status(self.version)
        with log.convert_errors():
            self.metadata = _read_metadata(state)
        features.check_readable(self.url, self.metadata.protocol, self.metadata.schema)
        mode = self.metadata.mapping_mode
        self.schema = schemas.remove_metadata(self.metadata.schema)
        self.stored_schema = schemas.build_stored_schema(
            self.metadata.schema, mode, has_field_ids=mode == "id"
        )

    def is_in_log(self) -> bool:
        """Return false if this version has expired, or if the table was deleted since it was loaded."""
        return self.log.get_commit_status(self.version) == self._commit_status

    def load_latest(self) -> DeltaSnapshot:
        """Return the current version, which is this object if nothing was committed since."""
        if self.log.get_commit_status(self.version + 1) is None and self.is_in_log():
            return self
        return load_snapshot(self.log)

    def find_app_version(self, app_id: str) -> int | None:
        """Return the last `txnVersion` that was committed with the `txnAppId` `app_id`."""
        with self.log.convert_errors():
            return self._state.transaction_version(app_id)

    def list_files(self, filters: Sequence[SourceFilter]) -> SnapshotFiles:
        indexes = pruning.select_matching_files(filters, len(self._add_actions), self._build_bounds)
        # The order of the log's replay depends on its checkpoints. This one is the same for every reader.
        keys = self._add_actions.select(["modification_time", "path"]).take(indexes)
        indexes = indexes.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
        files, data_files = [], []
        names = ("path", "size_bytes", "num_records", "deletion_vector")
        columns = [self._get_column(name).take(indexes).to_pylist() for name in names]
        for uri, size, row_count, vector in zip(*columns, strict=True):
            files.append(InputFile(*self.log.resolve_uri(uri), size))
            data_files.append(self._build_data_file(uri, row_count, vector))
        partition_schema = StructType([self.schema[name] for name in self._partition_values])
        values = [array.take(indexes) for array in self._partition_values.values()]
        return SnapshotFiles(FileIndex(self.url, files, partition_schema, values), data_files, filters)

    @cached_property
    def _add_actions(self) -> pa.Table:
        # The id and the status distinguish a table that was deleted and created again at the same URL.
        version_key = self.metadata.action.id, self.version, self._commit_status
        actions = _add_action_cache.find_actions(self.url, version_key)
        if actions is None:
            actions = self._replay_log()
            _add_action_cache.store_actions(self.url, version_key, actions)
        return actions

    def _replay_log(self) -> pa.Table:
        is_fresh = time.monotonic() - self._opened_at < _MAX_CREDENTIAL_AGE_SECONDS
        state = self._state if is_fresh else load_snapshot(self.log, self.version)._state
        with self.log.convert_errors():
            return pa.table(state.get_add_actions())

    @cached_property
    def _partition_values(self) -> dict[str, pa.Array]:
        return {field.name: self._read_partition_values(field) for field in self.metadata.partition_fields}

    def _read_partition_values(self, field: StructField) -> pa.Array:
        values = convert_partition_values(self._get_column("partition", field.name), field.dataType)
        if field.dataType != TIMESTAMP or self.log.time_zone in ("UTC", "Etc/UTC") or not len(values):
            return values
        name = schemas.get_physical_name(field, self.metadata.mapping_mode)
        uris, texts = self._get_column("path").to_pylist(), self.log.read_partition_texts(self.version)
        return apply_time_zone(values, [texts[uri].get(name) for uri in uris], uris, self.log.time_zone)

    def _get_column(self, name: str, field_name: str | None = None) -> pa.Array:
        """Return a column of the `add` actions, or a field of it. One that does not exist has only nulls."""
        actions = self._add_actions
        if name in actions.column_names:
            if field_name is None:
                return actions[name].combine_chunks()
            if (index := actions[name].type.get_field_index(field_name)) >= 0:
                return pc.struct_field(actions[name], [index]).combine_chunks()
        return pa.nulls(len(actions))

    def _build_bounds(self, column_name: str) -> pruning.ColumnBounds:
        if column_name in self._partition_values:
            return pruning.build_partition_bounds(self._partition_values[column_name])
        field = self.metadata.schema[column_name]
        name = schemas.get_physical_name(field, self.metadata.mapping_mode)
        if schemas.TYPE_CHANGES_KEY in field.metadata:
            # A bound that was written for FLOAT, for one, is another number as a DOUBLE.
            minimums = maximums = pa.nulls(len(self._add_actions), build_engine_arrow_type(field.dataType))
        else:
            minimums, maximums = (
                convert_to_engine(self._get_column(k, name), field.dataType) for k in ("min", "max")
            )
        null_counts = self._get_column("null_count", name).cast(pa.int64())
        return pruning.build_statistics_bounds(
            minimums, maximums, null_counts, self._get_column("num_records")
        )

    def _build_data_file(
        self, uri: str, row_count: int | None, descriptor: dict[str, Any] | None
    ) -> DataFile:
        if descriptor is None:
            return DataFile(FileEntry(uri, None), row_count)
        vector = msgspec.convert(descriptor, DeletionVector)
        reader = build_vector_reader(self.log, vector)
        return DataFile(FileEntry(uri, vector), row_count and row_count - vector.cardinality, reader)


def build_vector_reader(log: DeltaLog, vector: DeletionVector) -> DeletionVectorReader:
    match vector.storage_type:
        case "i":
            return DeletionVectorReader(vector)
        case "u":
            return DeletionVectorReader(
                vector, log.filesystem, f"{log.directory}/{get_relative_path(vector)}"
            )
        case "p":
            return DeletionVectorReader(vector, *log.resolve_uri(vector.path_or_inline_dv))
    raise UnsupportedError(f"Deletion vectors of the storage type {vector.storage_type} are not supported.")


def find_snapshot(log: DeltaLog, version: int | None = None) -> DeltaSnapshot | None:
    """Return `version`, or the latest one. Return None if there is no table."""
    state = log.open_version(version)
    return None if state is None else DeltaSnapshot(log, state)


def load_snapshot(log: DeltaLog, version: int | None = None) -> DeltaSnapshot:
    if snapshot := find_snapshot(log, version):
        return snapshot
    raise AnalysisError("DELTA_PATH_DOES_NOT_EXIST", f"The Delta table {log.url} does not exist.")


def _read_metadata(state: deltalake.DeltaTable) -> TableMetadata:
    versions, metadata, schema_string = state.protocol(), state.metadata(), state.schema().to_json()
    protocol = Protocol(versions.min_reader_version, versions.min_writer_version)
    # `deltalake` returns None for an empty list, which the protocol requires from these versions on.
    if protocol.min_reader_version >= features.READER_VERSION_WITH_FEATURES:
        protocol = msgspec.structs.replace(protocol, reader_features=sorted(versions.reader_features or ()))
    if protocol.min_writer_version >= features.WRITER_VERSION_WITH_FEATURES:
        protocol = msgspec.structs.replace(protocol, writer_features=sorted(versions.writer_features or ()))
    schema = StructType.fromJson(json.loads(schema_string))
    action = Metadata(
        str(metadata.id),
        {"provider": "parquet", "options": metadata.format_options},
        schema.json(),
        metadata.partition_columns,
        metadata.configuration,
        metadata.name,
        metadata.description,
        metadata.created_time,
    )
    return TableMetadata(protocol, action, schema)
