"""Commits a version that has the files and the metadata of an earlier one."""

import json
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from sparkish.sql.delta.actions import AddFile
from sparkish.sql.delta.history import ENABLEMENT_TIMESTAMP_KEY, ENABLEMENT_VERSION_KEY
from sparkish.sql.delta.maintenance.vacuum import list_uris
from sparkish.sql.delta.metadata import TableMetadata
from sparkish.sql.delta.partition_values import format_partition_texts
from sparkish.sql.delta.properties import MAX_COLUMN_ID
from sparkish.sql.delta.snapshot import DeltaSnapshot, FileEntry
from sparkish.sql.delta.table import read_matching_files
from sparkish.sql.delta.transaction import Commit, Transaction, get_time_millis
from sparkish.sql.delta.writer import build_remove_actions
from sparkish.sql.errors import AnalysisError
from sparkish.sql.tables.snapshot import SnapshotFiles

# These describe the log, which a restore does not rewind.
_KEPT_KEYS = (
    MAX_COLUMN_ID,
    "delta.enableInCommitTimestamps",
    ENABLEMENT_VERSION_KEY,
    ENABLEMENT_TIMESTAMP_KEY,
)


def restore_version(current: DeltaSnapshot, past: DeltaSnapshot) -> Mapping[str, int]:
    """Make `past` the latest version, and return the commit's metrics."""
    read_set, past_files = read_matching_files(current, ()), past.list_files(())
    restored, removed = (
        _subtract_files(past_files, read_set.files),
        _subtract_files(read_set.files, past_files),
    )
    _require_files(past, restored)
    metrics = {
        "tableSizeAfterRestore": _sum_sizes(past_files),
        "numOfFilesAfterRestore": len(past_files.data_files),
        "numRemovedFiles": len(removed.data_files),
        "numRestoredFiles": len(restored.data_files),
        "removedFilesSize": _sum_sizes(removed),
        "restoredFilesSize": _sum_sizes(restored),
    }
    commit = Commit(
        operation="RESTORE",
        parameters={"version": str(past.version)},
        metrics=metrics,
        metadata=_build_metadata(current.metadata, past.metadata),
        added_files=list(_build_add_actions(past, restored)),
        removed_files=build_remove_actions(current, removed, changes_data=True),
        read_set=read_set,
    )
    Transaction(current.log, current, commit).run()
    return metrics


def _require_files(past: DeltaSnapshot, files: SnapshotFiles) -> None:
    """Raise unless `files` and their deletion vectors exist. `VACUUM` may delete only a vector."""

    def require_file(uri: str) -> None:
        filesystem, path = past.log.resolve_uri(uri)
        if filesystem.get_status(path) is None:
            raise AnalysisError(
                "DELTA_MISSING_FILES_IN_TABLE_VERSION",
                f"Version {past.version} cannot be restored: its file {filesystem.get_url(path)} was "
                "deleted, as by VACUUM.",
            )

    uris = [uri for file in files.data_files for uri in list_uris(file.entry)]
    past.log.filesystem.run_requests(require_file, uris)


def _subtract_files(files: SnapshotFiles, others: SnapshotFiles) -> SnapshotFiles:
    entries = {file.entry for file in others.data_files}
    return files.select_files([i for i, file in enumerate(files.data_files) if file.entry not in entries])


def _sum_sizes(files: SnapshotFiles) -> int:
    return sum(file.size for file in files.file_index.files)


def _build_metadata(current: TableMetadata, past: TableMetadata) -> TableMetadata:
    properties = {key: value for key, value in past.properties.items() if key not in _KEPT_KEYS}
    properties |= {key: value for key, value in current.properties.items() if key in _KEPT_KEYS}
    # A protocol is never downgraded.
    return TableMetadata(current.protocol, replace(past.action, configuration=properties), past.schema)


def _build_add_actions(past: DeltaSnapshot, files: SnapshotFiles) -> Iterator[AddFile]:
    statistics = _read_statistics(past, {file.entry for file in files.data_files})
    names, timestamp = past.metadata.physical_partition_names, get_time_millis()
    partitions = format_partition_texts(files.file_index)
    for file, data_file, texts in zip(files.file_index.files, files.data_files, partitions, strict=True):
        path, vector = data_file.entry
        stats = statistics.get(data_file.entry)
        if stats is None and data_file.row_count is not None:
            stats = json.dumps({"numRecords": data_file.row_count + (vector.cardinality if vector else 0)})
        yield AddFile(path, dict(zip(names, texts, strict=True)), file.size, timestamp, True, stats, vector)


def _read_statistics(past: DeltaSnapshot, entries: set[FileEntry]) -> dict[FileEntry, str | None]:
    """Return the statistics of those of `entries` whose commit has not expired."""
    statistics: dict[FileEntry, str | None] = {}
    for version in range(past.version, -1, -1):
        if len(statistics) == len(entries) or (actions := past.log.read_commit(version)) is None:
            break
        for file in (action.add for action in actions if action.add):
            if (entry := FileEntry(file.path, file.deletion_vector)) in entries:
                statistics.setdefault(entry, file.stats)
    return statistics
