"""Reads manifests, and lists the data files of a snapshot with the delete files that apply to them."""

from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

from pyiceberg.avro.decoder import StreamingBinaryDecoder
from pyiceberg.avro.file import SYNC_SIZE, AvroFile, Block
from pyiceberg.manifest import (
    MANIFEST_ENTRY_SCHEMAS,
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    read_manifest_list,
)
from pyiceberg.schema import index_by_id
from pyiceberg.table.delete_file_index import PATH_FIELD_ID
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import DoubleType

from sparkish.sql.iceberg.metastores.interface import TableState
from sparkish.sql.iceberg.partition_specs import list_active_fields
from sparkish.sql.iceberg.pruning import FilePruner

_MAX_CONCURRENT_READS = 8
_FILE_KINDS = {
    DataFileContent.DATA: "data_files",
    DataFileContent.POSITION_DELETES: "position_delete_files",
    DataFileContent.EQUALITY_DELETES: "equality_delete_files",
}
# Only the newest schema has the fields of deletion vectors, for which `DataFile` has no accessors.
_ENTRY_SCHEMA = MANIFEST_ENTRY_SCHEMAS[3]
_FIELD_INDEXES = {
    field.name: index
    for index, field in enumerate(_ENTRY_SCHEMA.find_type("data_file").fields)  # type: ignore[attr-defined]
}


class LiveFile(NamedTuple):
    """A data file or a delete file of a snapshot."""

    manifest: ManifestFile
    entry: ManifestEntry
    # The delete files that apply to this data file.
    deletes: Sequence["LiveFile"] = ()

    @property
    def file(self) -> DataFile:
        return self.entry.data_file

    @property
    def sequence_number(self) -> int:
        return self.entry.sequence_number or 0

    @property
    def key(self) -> tuple[str, int | None]:
        return get_file_key(self.file)


def get_file_field(file: DataFile, name: str) -> Any:
    """Return a field of a file that `ManifestReader` has read."""
    return file[_FIELD_INDEXES[name]]


def get_file_key(file: DataFile) -> tuple[str, int | None]:
    """Identify `file`. Several deletion vectors can share a path."""
    return file.file_path, get_file_field(file, "content_offset")


def get_partition_key(file: DataFile) -> Hashable:
    """Return a value that is equal for the files of one partition, even one of NaN."""
    values = (file.partition[index] for index in range(len(file.partition)))
    return file.spec_id, *(repr(value) if isinstance(value, float) else value for value in values)


class ManifestReader:
    """Caches the manifests of one table, which are immutable."""

    def __init__(self) -> None:
        self._entries: dict[str, list[ManifestEntry]] = {}

    def list_manifests(self, table: TableState, snapshot: Snapshot | None) -> list[ManifestFile]:
        return list(read_manifest_list(table.storage.new_input(snapshot.manifest_list))) if snapshot else []

    def read_manifests(self, table: TableState, manifests: Sequence[ManifestFile]) -> list[LiveFile]:
        """Return the files that `manifests` list as added or existing, without their `deletes`."""
        missing = [manifest for manifest in manifests if manifest.manifest_path not in self._entries]
        with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as pool:
            results = (pool.map if len(missing) > 1 else map)(
                lambda item: _read_entries(table, item), missing
            )
            self._entries.update(zip((manifest.manifest_path for manifest in missing), results, strict=True))
        return [LiveFile(item, entry) for item in manifests for entry in self._entries[item.manifest_path]]

    def list_data_files(
        self, table: TableState, snapshot: Snapshot | None, pruner: FilePruner | None = None
    ) -> list[LiveFile]:
        """Return the data files that `pruner` does not exclude, oldest first."""
        manifests = [
            manifest
            for manifest in self.list_manifests(table, snapshot)
            if has_live_files(manifest) and (pruner is None or pruner.may_match_manifest(manifest))
        ]
        files = self.read_manifests(table, manifests)
        deletes = _DeleteIndex(
            table, (file for file in files if file.manifest.content != ManifestContent.DATA)
        )
        data_files = [
            file._replace(deletes=deletes.find_deletes(file))
            for file in files
            if file.manifest.content == ManifestContent.DATA
            and (pruner is None or pruner.may_match_file(file.file))
        ]
        return sorted(data_files, key=lambda file: file.sequence_number)

    def list_reachable_files(self, table: TableState, snapshots: Sequence[Snapshot]) -> dict[str, str]:
        """Return the kind of each file that `snapshots` need, by its location."""
        manifests = list({item for snapshot in snapshots for item in self.list_manifests(table, snapshot)})
        return {
            **{snapshot.manifest_list: "manifest_lists" for snapshot in snapshots},
            **{manifest.manifest_path: "manifest_files" for manifest in manifests},
            **{f.file.file_path: _FILE_KINDS[f.file.content] for f in self.read_manifests(table, manifests)},
        }


def has_live_files(manifest: ManifestFile) -> bool:
    return manifest.has_added_files() or manifest.has_existing_files()


class _ManifestAvroFile(AvroFile[ManifestEntry]):
    """Avoids `pyiceberg`'s compiled decoder if a partition value is a double, which it rounds to a float."""

    def _read_block(self) -> int:
        if not self._has_doubles:
            return super()._read_block()
        if self.block:
            self.decoder.skip(SYNC_SIZE)
        row_count, content = self.decoder.read_int(), self.decoder.read_bytes()
        if codec := self.header.compression_codec():
            content = codec.decompress(content)
        self.block = Block(self.reader, row_count, StreamingBinaryDecoder(content))
        return row_count

    @cached_property
    def _has_doubles(self) -> bool:
        return any(isinstance(field.field_type, DoubleType) for field in index_by_id(self.schema).values())


def _read_entries(table: TableState, manifest: ManifestFile) -> list[ManifestEntry]:
    with _ManifestAvroFile(
        table.storage.new_input(manifest.manifest_path),
        _ENTRY_SCHEMA,
        read_types={-1: ManifestEntry, 2: DataFile},
        read_enums={0: ManifestEntryStatus, 101: FileFormat, 134: DataFileContent},
    ) as reader:
        entries = [entry for entry in reader if entry.status != ManifestEntryStatus.DELETED]
    for entry in entries:
        # A manifest is written before its commit, so its new entries inherit what the commit assigns.
        entry.data_file.spec_id = manifest.partition_spec_id
        if entry.snapshot_id is None and manifest.added_snapshot_id is not None:
            entry.snapshot_id = manifest.added_snapshot_id
        if entry.sequence_number is None:
            entry.sequence_number = manifest.sequence_number
        if entry.file_sequence_number is None and entry.status == ManifestEntryStatus.ADDED:
            entry.file_sequence_number = manifest.sequence_number
    return entries


class _DeleteIndex:
    """Finds the delete files of a data file, by the rules of scan planning in Iceberg's specification."""

    def __init__(self, table: TableState, deletes: Iterable[LiveFile]) -> None:
        specs = table.metadata.specs()
        # By a data file's location, by a partition key, or by None for the whole table.
        self._deletes: dict[Hashable, list[LiveFile]] = {}
        for delete in deletes:
            file, scope = delete.file, None
            if file.content == DataFileContent.POSITION_DELETES:
                lower, upper = _get_location_bounds(file)
                scope = get_file_field(file, "referenced_data_file") or (
                    lower.decode() if lower and lower == upper else get_partition_key(file)
                )
            elif list_active_fields(specs[file.spec_id]):
                scope = get_partition_key(file)
            self._deletes.setdefault(scope, []).append(delete)

    def find_deletes(self, data: LiveFile) -> Sequence[LiveFile]:
        if not self._deletes:
            return ()
        deletes = [
            delete
            for scope in (data.file.file_path, get_partition_key(data.file), None)
            for delete in self._deletes.get(scope, ())
            if _applies_to_file(delete, data)
        ]
        if any(delete.file.file_format == FileFormat.PUFFIN for delete in deletes):
            # A deletion vector includes the rows of the position delete files before it.
            return [
                delete
                for delete in deletes
                if delete.file.file_format == FileFormat.PUFFIN
                or delete.file.content == DataFileContent.EQUALITY_DELETES
            ]
        return deletes


def _get_location_bounds(delete_file: DataFile) -> tuple[bytes | None, bytes | None]:
    return (delete_file.lower_bounds or {}).get(PATH_FIELD_ID), (delete_file.upper_bounds or {}).get(
        PATH_FIELD_ID
    )


def _applies_to_file(delete: LiveFile, data: LiveFile) -> bool:
    if delete.file.content == DataFileContent.EQUALITY_DELETES:
        return data.sequence_number < delete.sequence_number
    lower, upper = _get_location_bounds(delete.file)
    is_in_bounds = not (lower and upper) or lower <= data.file.file_path.encode() <= upper
    return is_in_bounds and data.sequence_number <= delete.sequence_number
